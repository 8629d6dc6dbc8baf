//! Relays, the model database and model brokers, on a clock that jumps from one happening to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    database::{Database, Written},
    ms,
};
use crate::{
    Error, Event,
    broker::{Limits, Message, Ticket},
    config::Config,
    outcome::Outcome,
    relay::{
        plan::Plan,
        state::{Call, RelayState, Reply},
    },
    routing::Router,
};

/// The event types are `both`, `a` and `b`, by where they go. Any other has no route.
const ROUTES: &str = r#"routes = [
    { events = "both", to = ["a", "b"] }, { events = "a", to = ["a"] }, { events = "b", to = ["b"] },
]"#;
pub const NAMES: [&str; 2] = ["a", "b"];
/// An event of this size ends its connection, and one of the next size is refused together with its batch.
pub const POISON: usize = 666;
pub const TOO_LARGE: usize = 5000;
/// Topics that end like this do not exist, and a broker takes a second to say so.
pub const MISSING: &str = "missing";
const SILENCE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Up,
    /// It takes connections, and says that it is full.
    Refusing,
    Silent,
    Down,
}

pub struct Broker {
    pub health: Health,
    pub round_trip: Duration,
    /// What each message takes of a link that they all share.
    pub per_message: Duration,
    pub chains: bool,
    link_free_at: Instant,
    /// What has arrived, and when.
    pub log: Vec<(i64, Instant)>,
}

struct Relay {
    state: RelayState,
    wake_at: Instant,
    /// For each destination, the number of its present connection, if it has one.
    connections: [Option<u64>; 2],
}

type Happening = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Instant,
    pub random: fastrand::Rng,
    pub database: Database,
    pub database_round_trip: Duration,
    /// The share of calls that fail, half of them after they have had their effect.
    pub database_failures: f64,
    pub brokers: [Broker; 2],
    /// Each committed event, with the time of its commit and the highest number that had been drawn by then.
    pub committed: BTreeMap<i64, (Written, Instant, i64)>,
    /// How many messages the relays have sent.
    pub sent: usize,
    relays: BTreeMap<usize, Relay>,
    plan: Arc<Plan>,
    agenda: BTreeMap<(Instant, u64), Happening>,
    counter: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (now, config) = (Instant::now(), ROUTES.parse::<Config>().unwrap());
        let router = Router::new(&config.routes, &NAMES.map(String::from)).unwrap();
        let broker = |chains| Broker {
            health: Health::Up,
            round_trip: ms(2),
            per_message: Duration::ZERO,
            chains,
            link_free_at: now,
            log: Vec::new(),
        };
        Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            database: Database::default(),
            database_round_trip: ms(8),
            database_failures: 0.0,
            brokers: [broker(false), broker(true)],
            committed: BTreeMap::new(),
            sent: 0,
            relays: BTreeMap::new(),
            plan: Arc::new(Plan { names: NAMES.map(Arc::from).into(), router, retry: config.retry }),
            agenda: BTreeMap::new(),
            counter: 0,
        }
    }

    pub fn after(&mut self, delay: Duration, happening: impl FnOnce(&mut Self) + 'static) {
        let place = (self.now + delay, self.next_number());
        self.agenda.insert(place, Box::new(happening));
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Lets time pass until `is_done`, and returns whether that came within `limit`.
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        while !is_done(self) {
            let happening_at = self.agenda.keys().next().map(|(at, _)| *at);
            self.now = self.relays.values().map(|relay| relay.wake_at).chain(happening_at).fold(end, Instant::min);
            if self.now >= end {
                return false;
            }
            while let Some(due) = self.agenda.first_entry().filter(|due| due.key().0 <= self.now) {
                due.remove()(self);
            }
            let awake: Vec<_> =
                self.relays.iter().filter(|(_, relay)| relay.wake_at <= self.now).map(|(id, _)| *id).collect();
            awake.into_iter().for_each(|relay| self.step(relay));
        }
        true
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Writes an event in an open transaction, and returns its sequence number.
    pub fn insert(
        &mut self,
        transaction: u64,
        event_type: &str,
        (aggregate_type, aggregate): (&str, u64),
        size: usize,
    ) -> i64 {
        let event = Event {
            event_type: event_type.into(),
            aggregate_type: aggregate_type.into(),
            schema_version: size as i32,
            ..Event::default()
        };
        let aggregate_key = fastrand::Rng::with_seed(aggregate).i64(..);
        self.database.insert(transaction, Written { event: Arc::new(event), aggregate_key, size })
    }

    pub fn begin(&mut self) -> u64 {
        self.next_number()
    }

    pub fn end(&mut self, transaction: u64, commits: bool) {
        let (now, drawn) = (self.now, self.database.last_seq);
        self.committed.extend(
            self.database.end(transaction, commits).into_iter().map(|(seq, written)| (seq, (written, now, drawn))),
        );
    }

    /// Commits one event for each aggregate, and returns the last one's sequence number.
    pub fn write(&mut self, event_type: &str, aggregates: impl IntoIterator<Item = u64>, size: usize) -> i64 {
        let transaction = self.begin();
        aggregates
            .into_iter()
            .for_each(|aggregate| _ = self.insert(transaction, event_type, ("thing", aggregate), size));
        self.end(transaction, true);
        self.database.last_seq
    }

    pub fn start_relay(&mut self) -> usize {
        let id = self.next_number() as usize;
        self.relays.insert(
            id,
            Relay { state: RelayState::new(self.plan.clone(), self.now), wake_at: self.now, connections: [None; 2] },
        );
        (0..NAMES.len()).for_each(|destination| self.connect(id, destination));
        id
    }

    pub fn relays(&self) -> Vec<usize> {
        self.relays.keys().copied().collect()
    }

    pub fn state(&self, relay: usize) -> &RelayState {
        &self.relays[&relay].state
    }

    pub fn stop(&mut self, relay: usize) {
        self.tell(relay, |state, _| state.stop());
    }

    pub fn crash(&mut self, relay: usize) {
        self.relays.remove(&relay);
    }

    fn tell(&mut self, relay: usize, news: impl FnOnce(&mut RelayState, Instant)) {
        if let Some(relay) = self.relays.get_mut(&relay) {
            news(&mut relay.state, self.now);
            relay.wake_at = self.now;
        }
    }

    fn step(&mut self, id: usize) {
        let (mut calls, relay) = (Vec::new(), self.relays.get_mut(&id).unwrap());
        relay.wake_at = relay.state.step(&mut calls, self.now);
        if relay.state.is_stopped() {
            self.relays.remove(&id);
            // The real loop waits for a heartbeat under way, too.
            return self.after(2 * self.database_round_trip, move |world| world.database.leave(id));
        }
        for call in calls {
            if let Call::Publish(destination, messages) = call {
                assert!(self.database.has_lease(id, self.now), "a relay sends after its lease has run out");
                self.sent += messages.len();
                self.publish(id, destination, &messages);
            } else {
                // Calls go over several connections, so they overtake each other.
                let one_way = self.database_round_trip.mul_f64(0.2 + 0.6 * self.random.f64());
                self.after(one_way, move |world| {
                    let reply = world.execute(id, call);
                    world.after(one_way, move |world| world.tell(id, |state, now| state.handle(reply, now)));
                });
            }
        }
    }

    fn execute(&mut self, relay: usize, call: Call) -> Reply {
        let (fails, is_cut_off) = (self.random.f64() < self.database_failures, self.random.bool());
        let (database, now) = (&mut self.database, self.now);
        let result = if fails { Err(Error::failed("the database failed")) } else { Ok(()) };
        match call {
            Call::Heartbeat(beat) => Reply::Heartbeat(result.map(|()| database.heartbeat(relay, &beat, now))),
            Call::Horizon => Reply::Horizon(result.map(|()| database.horizon())),
            Call::ReadReady(query) => Reply::ReadReady(result.map(|()| database.read_ready(&query))),
            Call::FindOverlooked(query) => Reply::FindOverlooked(result.map(|()| database.find_overlooked(&query))),
            Call::ListParked(lanes) => Reply::ListParked(result.map(|()| database.parked_topics(&lanes, now))),
            Call::ReadParked(query) => Reply::ReadParked(result.map(|()| database.read_parked(&query, now))),
            Call::Record(record) => {
                database.record(&record, fails && is_cut_off, now);
                Reply::Record(result.map(|()| None))
            }
            Call::Publish(..) => unreachable!("that is for a broker"),
        }
    }

    fn connect(&mut self, relay: usize, destination: usize) {
        self.after(ms(100), move |world| {
            let (number, broker) = (world.next_number(), &world.brokers[destination]);
            let limits = Limits { batch: 1000, batches: 64, chains: broker.chains, ..Limits::ONE_AT_A_TIME };
            let is_up = matches!(broker.health, Health::Up | Health::Refusing);
            let Some(own) = world.relays.get_mut(&relay) else { return };
            own.connections[destination] = is_up.then_some(number);
            let connection = if is_up { Ok(limits) } else { Err(Error::failed("cannot connect")) };
            world.tell(relay, |state, now| state.connection_changed(destination, connection, now));
            if !is_up {
                world.after(ms(400), move |world| world.connect(relay, destination));
            }
        });
    }

    fn disconnect(&mut self, relay: usize, destination: usize, connection: Option<u64>) {
        let Some(own) = self.relays.get_mut(&relay) else { return };
        if own.connections[destination].take_if(|number| Some(*number) == connection).is_some() {
            self.tell(relay, |state, now| state.connection_changed(destination, Err(Error::failed("it hung up")), now));
            self.connect(relay, destination);
        }
    }

    fn publish(&mut self, relay: usize, destination: usize, messages: &[Message]) {
        let (now, broker) = (self.now, &mut self.brokers[destination]);
        let size = |message: &Message| message.event.schema_version as usize;
        let is_lost = matches!(broker.health, Health::Silent | Health::Down)
            || messages.iter().any(|message| size(message) == POISON);
        let is_refused = messages.iter().any(|message| size(message) == TOO_LARGE);
        let mut answers: BTreeMap<Duration, Vec<(Ticket, Outcome)>> = BTreeMap::new();
        let mut has_hung_up = broker.health == Health::Down;
        for message in messages {
            broker.link_free_at = broker.link_free_at.max(now) + broker.per_message;
            let mut delay = broker.link_free_at - now + broker.round_trip;
            has_hung_up |= size(message) == POISON;
            let outcome = if broker.health == Health::Refusing {
                Outcome::Unavailable(Error::failed("it is full"))
            } else if message.topic.ends_with(MISSING) && !is_lost {
                delay += ms(1000);
                Outcome::TopicUnavailable(Error::failed("no such topic"))
            } else if is_refused && !is_lost {
                Outcome::Suspect(Error::failed("too large"))
            } else {
                // What came before the end of a connection has arrived, though no answer says so.
                if !has_hung_up && !is_refused && !message.topic.ends_with(MISSING) {
                    broker.log.push((message.event.sequence.unwrap(), broker.link_free_at));
                }
                delay += if broker.health == Health::Silent { SILENCE } else { Duration::ZERO };
                if is_lost { Outcome::Disconnected(Error::failed("it hung up")) } else { Outcome::Acked }
            };
            answers.entry(delay).or_default().push((message.ticket, outcome));
        }
        let (connection, last) = (self.relays[&relay].connections[destination], *answers.keys().last().unwrap());
        for (delay, answers) in answers {
            let answer = |state: &mut RelayState, now| {
                answers.into_iter().for_each(|(ticket, outcome)| state.answer(ticket, outcome, now))
            };
            self.after(delay, move |world| world.tell(relay, answer));
        }
        self.after(last, move |world| {
            world.tell(relay, |state, now| state.handle(Reply::Publish(destination), now));
            if is_lost {
                world.disconnect(relay, destination, connection);
            }
        });
    }

    /// How long after its commit an event first arrived at a destination.
    pub fn lag(&self, seq: i64, destination: usize) -> Option<Duration> {
        let (_, at) = self.brokers[destination].log.iter().rev().find(|(arrived, _)| *arrived == seq)?;
        Some(*at - self.committed[&seq].1)
    }

    pub fn duplicates(&self, destination: usize) -> usize {
        let log = &self.brokers[destination].log;
        log.len() - log.iter().map(|(seq, _)| seq).collect::<BTreeSet<_>>().len()
    }
}
