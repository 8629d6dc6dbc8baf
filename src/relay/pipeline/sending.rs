//! What a pipeline sends next, and what it makes of each answer.

use std::time::Instant;

use super::Pipeline;
use crate::{
    Error,
    broker::{Message, Ticket},
    outcome::Outcome,
    relay::{
        breaker::{CircuitBreaker, Passage},
        queues::{Origin, Sent, Turn},
        turns::Kind,
    },
};

/// A batch stops growing here, so that its first answers do not wait for all of a large one to cross a slow link.
const BATCH_BYTES: usize = 1 << 20;
/// How many messages may be under way alone. Each takes a request of its own, and a broker answers those in turn.
const MOST_ALONE: usize = 16;

impl Pipeline {
    /// The next batch, if the destination has room for one.
    pub fn next_batch(&mut self, now: Instant) -> Option<Vec<Message>> {
        let limits = self.limits.filter(|limits| self.disconnected.is_none() && self.batches < limits.batches)?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.parked_first = !self.parked_first;
        while let Some((kind, Turn { queue, slot: first, .. })) = self.next_turn(batch.is_empty(), now) {
            self.turns.pop(kind);
            let topic = self.queues.deliveries[first].topic.clone();
            let passage = self.topics.passage(&topic, now);
            if let Passage::Barred(reason) = passage {
                self.queues.deliveries[first].outcome = Some(Outcome::TopicUnavailable(reason));
                self.advance(queue);
                continue;
            }
            let sent = Sent {
                at: now,
                probes_destination: self.breaker.is_some() || kind == Kind::Isolated,
                probes_topic: passage == Passage::Probe,
                uses_window: kind != Kind::Scout,
            };
            let is_single = sent.probes_destination || self.queues.deliveries[first].alone;
            let may_chain = limits.chains && sent.uses_window && !sent.probes_topic;
            let is_full =
                |batch: &Vec<Message>, bytes| is_single || batch.len() >= limits.batch || bytes >= BATCH_BYTES;
            self.queues.start(queue, |slot, delivery| {
                let follows = slot != first;
                let fits = may_chain && !is_full(&batch, bytes) && self.send_window.has_room();
                let is_alike = delivery.topic == topic && !delivery.alone && !self.failed_probes.contains(delivery.seq);
                if follows && !(fits && is_alike) {
                    return false;
                }
                delivery.sent = Some(sent);
                bytes += delivery.size;
                self.under_way_alone += usize::from(delivery.alone);
                if sent.uses_window {
                    self.send_window.sent(delivery.size);
                }
                batch.push(Message {
                    ticket: Ticket { destination: self.position, slot },
                    event: delivery.event.clone(),
                    topic: delivery.topic.clone(),
                    envelope: delivery.route.as_ref().map_or(&self.default_envelope, |route| &route.envelope).clone(),
                    alone: delivery.alone,
                    follows,
                });
                true
            });
            self.is_probing |= sent.probes_destination;
            if sent.probes_topic {
                self.topics.start_probe(&topic);
            }
            if is_full(&batch, bytes) {
                break;
            }
        }
        if batch.is_empty() {
            return None;
        }
        if self.under_way == 0 {
            self.last_answer_at = now;
        }
        self.under_way += batch.len();
        self.batches += 1;
        Some(batch)
    }

    fn next_turn(&mut self, starts_batch: bool, now: Instant) -> Option<(Kind, Turn)> {
        const READY: Kind = Kind::Ordinary(Origin::Ready);
        const PARKED: Kind = Kind::Ordinary(Origin::Parked);
        let mut first_of =
            |kinds: &[Kind]| kinds.iter().find_map(|&kind| Some((kind, self.turns.peek(kind, &self.queues)?)));
        let is_quiet = self.under_way == 0 && starts_batch;
        match &self.breaker {
            _ if self.is_probing => None,
            Some(breaker) if !is_quiet || now < breaker.probe_at => None,
            // An event that has failed as the probe is tried again only when there is no other.
            Some(_) => first_of(&[Kind::Scout, READY, PARKED, Kind::Alone])
                .or_else(|| first_of(&[Kind::Isolated]).filter(|_| self.has_read_all)),
            None => {
                if let Some(isolated) = first_of(&[Kind::Isolated]).filter(|_| self.isolate_at <= now) {
                    return is_quiet.then_some(isolated);
                }
                if !self.send_window.has_room() {
                    return first_of(&[Kind::Scout]);
                }
                let alone = (starts_batch && self.under_way_alone < MOST_ALONE).then(|| first_of(&[Kind::Alone]));
                let ordinary = if self.parked_first { [PARKED, READY] } else { [READY, PARKED] };
                alone.flatten().or_else(|| first_of(&[Kind::Scout])).or_else(|| first_of(&ordinary))
            }
        }
    }

    /// Notes that a batch has had all its answers.
    pub fn batch_ended(&mut self) {
        self.batches -= 1;
    }

    pub fn answer(&mut self, slot: usize, outcome: Outcome, now: Instant) {
        let delivery = &mut self.queues.deliveries[slot];
        let Some(sent) = delivery.sent else { return };
        let (queue, seq, was_alone) = (delivery.queue, delivery.seq, delivery.alone);
        delivery.alone |= matches!(outcome, Outcome::Suspect(_));
        self.under_way -= 1;
        self.under_way_alone -= usize::from(was_alone);
        self.last_answer_at = now;
        if sent.uses_window {
            let usual_delay = self.limits.map(|limits| limits.delay).unwrap_or_default();
            let acked_after = (outcome == Outcome::Acked).then(|| (now - sent.at).saturating_sub(usual_delay));
            self.send_window.answered(delivery.size, acked_after);
        }
        if outcome == Outcome::Acked || self.topics.reasons().len() == 0 {
            self.last_progress_at = now;
        }
        self.topics.observe(&delivery.topic, &outcome, sent.probes_topic, now);
        if sent.probes_destination {
            // The others get at least as much time as isolated events take from them.
            (self.is_probing, self.isolate_at) = (false, now + (now - sent.at));
        }

        let trips = matches!(outcome, Outcome::Unavailable(_) | Outcome::Disconnected(_))
            && (sent.probes_destination || self.breaker.is_none());
        let outcome = match outcome {
            // Nobody is blamed for a failure that they shared.
            Outcome::Suspect(_) if !was_alone => None,
            Outcome::Suspect(reason) => Some(Outcome::Rejected(reason)),
            outcome => Some(self.judge_destination(seq, outcome, sent.probes_destination, now)),
        };
        self.queues.answer(slot, outcome);
        self.advance(queue);
        if trips {
            self.unload();
        }
    }

    /// Trips or resets the destination's breaker, and returns what the outcome comes to for the event.
    fn judge_destination(&mut self, seq: i64, outcome: Outcome, is_probe: bool, now: Instant) -> Outcome {
        let (Outcome::Unavailable(reason) | Outcome::Disconnected(reason)) = &outcome else {
            if outcome == Outcome::Acked {
                self.failed_probes.acknowledged(seq);
            }
            // The other outcomes may have come about with no word from the broker.
            if is_probe && matches!(outcome, Outcome::Acked | Outcome::Dropped(_) | Outcome::TopicUnavailable(_)) {
                self.breaker = None;
            }
            return outcome;
        };
        self.send_window.restart();
        let is_to_blame = is_probe && self.failed_probes.failed(seq, matches!(outcome, Outcome::Disconnected(_)));
        self.is_explained = is_to_blame;
        match &mut self.breaker {
            Some(breaker) if is_probe && !is_to_blame => breaker.probe_failed(reason, now),
            Some(_) if !is_probe => {}
            _ => self.breaker = Some(CircuitBreaker::tripped(reason, now)),
        }
        if is_to_blame {
            let cause = "the connection fails whenever this event is sent, while others get through";
            let remedy = "see the broker's log for the limit that it is past, then raise that or correct the event, and replay it";
            Outcome::Rejected(Error::failed(cause).with_remedy(remedy))
        } else if is_probe {
            // Parking it makes another aggregate the next probe.
            Outcome::Later(reason.clone())
        } else {
            self.failed_probes.destination_failed();
            outcome
        }
    }
}
