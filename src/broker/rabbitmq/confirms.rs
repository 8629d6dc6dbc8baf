//! The messages under way on one channel, and what the broker has said about each.
//!
//! A message that no queue takes is returned, and then confirmed like any other. lapin hands each return to whichever
//! message is confirmed next, so a confirm with no return does not by itself mean that a queue took the message.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use foldhash::HashSet;
use futures_util::{FutureExt, future::BoxFuture};
use lapin::{BasicProperties, Channel, PublisherConfirm, options::BasicPublishOptions, types::ShortString};

use super::connect::reply_code;
use crate::{Event, broker::Message};

/// What the broker has said about a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Taken,
    Unroutable,
    Refused,
}

pub(super) struct Confirms {
    pub channel: Arc<Channel>,
    publishes: Vec<Publish>,
    /// The ID and the routing key of each returned message.
    returned: HashSet<(String, String)>,
}

struct Publish {
    id: String,
    routing_key: Arc<str>,
    state: State,
}

enum State {
    Sending(BoxFuture<'static, lapin::Result<PublisherConfirm>>),
    Sent(PublisherConfirm),
    Confirmed { is_ack: bool },
    Failed(lapin::Error),
}

impl Confirms {
    /// `channel` is in confirm mode, with nothing under way.
    pub fn on(channel: Arc<Channel>) -> Self {
        Self { channel, publishes: Vec::new(), returned: HashSet::default() }
    }

    /// Starts to send a message.
    pub fn publish(&mut self, message: &Message, exchange: ShortString, key: ShortString, properties: BasicProperties) {
        let (channel, event): (_, Arc<Event>) = (self.channel.clone(), message.event.clone());
        let sending = async move {
            // Without `mandatory`, a message that no queue takes is not returned.
            let options = BasicPublishOptions { mandatory: true, immediate: false };
            channel
                .basic_publish(exchange, key, options, event.payload.as_deref().unwrap_or_default(), properties)
                .await
        };
        let (id, routing_key) = (message.event.id.to_string(), message.topic.clone());
        let mut publish = Publish { id, routing_key, state: State::Sending(sending.boxed()) };
        let _ = publish.poll(&mut Context::from_waker(Waker::noop()), &mut self.returned);
        self.publishes.push(publish);
    }

    /// Waits until every message is confirmed or has failed. It may be cancelled.
    pub async fn finish(&mut self) {
        for publish in &mut self.publishes {
            poll_fn(|cx| publish.poll(cx, &mut self.returned)).await;
        }
    }

    /// Takes in what has arrived, without waiting, and gives the verdicts that are certain, by position.
    pub fn verdicts(&mut self) -> Vec<Option<Verdict>> {
        // Confirms arrive on another thread. Only a pass that finds nothing new has missed none before those it has.
        let mut open = usize::MAX;
        while std::mem::replace(&mut open, self.take_in()) != open {}

        let is_returned = |it: &Publish| {
            !self.returned.is_empty() && self.returned.contains(&(it.id.clone(), it.routing_key.to_string()))
        };
        // lapin hands out returns in order, and never holds more than there are returned messages still to be
        // confirmed. So it can hold a confirmed message's return only if it has shown that of an unconfirmed one.
        let are_certain =
            !self.publishes.iter().any(|it| !matches!(it.state, State::Confirmed { .. }) && is_returned(it));
        let verdict = |publish: &Publish| match publish.state {
            State::Confirmed { is_ack: false } => Some(Verdict::Refused),
            State::Confirmed { .. } if is_returned(publish) => Some(Verdict::Unroutable),
            State::Confirmed { .. } if are_certain => Some(Verdict::Taken),
            _ => None,
        };
        self.publishes.iter().map(verdict).collect()
    }

    /// Returns how many messages are still under way.
    fn take_in(&mut self) -> usize {
        let mut cx = Context::from_waker(Waker::noop());
        self.publishes.iter_mut().map(|it| usize::from(it.poll(&mut cx, &mut self.returned).is_pending())).sum()
    }

    /// Whether every message has been written to the socket.
    pub fn are_sent(&self) -> bool {
        !self.publishes.iter().any(|publish| matches!(publish.state, State::Sending(_)))
    }

    pub fn are_finished(&self) -> bool {
        self.publishes.iter().all(|publish| matches!(publish.state, State::Confirmed { .. } | State::Failed(_)))
    }

    /// Why the channel has closed, in the broker's own words if there are any.
    pub fn failure(&self) -> Option<&lapin::Error> {
        let errors = self.publishes.iter().filter_map(|publish| match &publish.state {
            State::Failed(error) => Some(error),
            _ => None,
        });
        errors.min_by_key(|error| reply_code(error).is_none())
    }
}

impl Publish {
    fn poll(&mut self, cx: &mut Context<'_>, returned: &mut HashSet<(String, String)>) -> Poll<()> {
        loop {
            self.state = match &mut self.state {
                State::Sending(sending) => ready!(sending.poll_unpin(cx)).map_or_else(State::Failed, State::Sent),
                State::Sent(confirm) => ready!(confirm.poll_unpin(cx)).map_or_else(State::Failed, |confirm| {
                    let is_ack = confirm.is_ack();
                    returned.extend(confirm.take_message().map(|message| {
                        let id = message.delivery.properties.message_id().as_ref().map(ToString::to_string);
                        (id.unwrap_or_default(), message.delivery.routing_key.to_string())
                    }));
                    State::Confirmed { is_ack }
                }),
                State::Confirmed { .. } | State::Failed(_) => return Poll::Ready(()),
            };
        }
    }
}
