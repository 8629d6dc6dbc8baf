//! Timing one contender on one backlog.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::{
    Bench,
    broker::Topic,
    database::Database,
    meter::{Meter, Reading},
    options::Family,
    outbox::{config, last_mark},
    results::Sample,
    rivals::{
        debezium::{Debezium, Goal},
        simple::{self, Job},
    },
    support::{Kind, PATIENCE},
    workload::{Expected, Shape},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Outboxd,
    NoHistory,
    Unordered,
    Debezium,
    Textbook,
    Limit,
}

impl Contender {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Outboxd => "outboxd",
            Self::NoHistory => "outboxd, no history",
            Self::Unordered => "outboxd, unordered",
            Self::Debezium => "Debezium",
            Self::Textbook => "textbook",
            Self::Limit => "broker's limit",
        }
    }

    pub fn family(self) -> Family {
        match self {
            Self::Outboxd | Self::NoHistory | Self::Unordered => Family::Outboxd,
            Self::Debezium => Family::Debezium,
            Self::Textbook => Family::Textbook,
            Self::Limit => Family::Limit,
        }
    }
}

/// Starts when the first message reaches the broker, so that nobody's start-up counts.
pub struct Stopwatch {
    began: Instant,
    start: Reading,
    events: u64,
}

impl Stopwatch {
    /// Returns when `events` messages have arrived. It asks the broker seldom, except near the start and the end.
    pub async fn until_arrived(topic: &Topic, events: u64, meter: &Meter) -> Result<Self> {
        Self::until_arrived_within(Duration::MAX, topic, events, meter).await
    }

    /// The same, but gives up after `limit`. The figures are then those of the messages that did arrive.
    pub async fn until_arrived_within(limit: Duration, topic: &Topic, events: u64, meter: &Meter) -> Result<Self> {
        const SHORTEST: Duration = Duration::from_millis(5);
        let called = Instant::now();
        let (mut began, mut progressed) = (called, called);
        let (mut start, mut arrived) = (None, 0);
        loop {
            let (asked, count) = (Instant::now(), topic.client.count().await?);
            if count > arrived {
                (arrived, progressed) = (count, asked);
            }
            let mut pause = SHORTEST;
            if count == 0 {
                began = asked;
            } else {
                let start = match start {
                    Some(start) => start,
                    None => *start.insert(meter.read()?),
                };
                if count >= events {
                    return Ok(Self { began, start, events });
                }
                let remaining = began.elapsed().mul_f64((events - count) as f64 / count as f64);
                pause = (remaining / 3).min(began.elapsed()).clamp(SHORTEST, Duration::from_millis(250));
            }
            if called.elapsed() > limit {
                return Ok(Self { began, start: start.map_or_else(|| meter.read(), Ok)?, events: count });
            }
            meter.check_alive()?;
            ensure!(progressed.elapsed() < PATIENCE, "only {arrived} of {events} events arrived");
            sleep(pause).await;
        }
    }

    pub fn stop(self, end: Reading, meter: &Meter) -> Result<Sample> {
        let events = self.events as f64;
        let rate = events / (end.at - self.began).as_secs_f64();
        let figures = [("events", events), ("rate", rate), ("peak_mb", meter.peak_megabytes()?)];
        Ok(end.per_event_since(self.start, self.events).and(figures))
    }
}

impl Bench {
    pub async fn drain(&mut self, who: Contender, broker: Kind, shape: Shape, events: u64) -> Result<Sample> {
        let topic = broker.new_topic().await?;
        let mut expected = Expected::all(shape, 0..events);
        expected.ordered = !matches!(who, Contender::Unordered | Contender::Limit);
        let sample = match who {
            Contender::Debezium => self.drain_debezium(&topic, shape, events).await?,
            Contender::Limit => drain_simply(&Job::Limit { shape, events }, &topic, events).await?,
            Contender::Textbook => {
                let database = simple::textbook_database(shape, events).await?;
                let sample =
                    drain_simply(&Job::Textbook { database_url: database.url.clone() }, &topic, events).await?;
                database.remove().await?;
                sample
            }
            Contender::Outboxd | Contender::NoHistory | Contender::Unordered => {
                let settings = match who {
                    Contender::NoHistory => "[retention]\nprocessed = '0s'",
                    Contender::Unordered => "ordered = false",
                    _ => "",
                };
                let mut database = self.outbox.backlog(shape, events).await?;
                let sample = self.drain_outbox(&mut database, &topic, &(config(&topic) + settings), &expected).await?;
                let kept = database.count("status = 'PROCESSED'").await?;
                ensure!(kept == if who == Contender::NoHistory { 0 } else { events }, "{kept} events are PROCESSED");
                database.remove().await?;
                sample
            }
        };
        if who == Contender::Limit {
            // It has seen every acknowledgement itself, and the stopwatch has counted the messages.
            drop(topic);
        } else {
            self.check_and_delete(topic, &expected).await?;
        }
        Ok(sample)
    }

    /// Times one relay on the events that wait in `database`, to the last mark.
    pub async fn drain_outbox(
        &self,
        database: &mut Database,
        topic: &Topic,
        config: &str,
        expected: &Expected,
    ) -> Result<Sample> {
        let meter = Meter::new(topic.broker);
        database.checkpoint().await?;
        let relays = self.outbox.start(database, config, 1, &[]);
        let meter = meter.watching(relays.pids());
        let stopwatch = Stopwatch::until_arrived(topic, expected.count, &meter).await?;
        let sample = stopwatch.stop(last_mark(database, &meter, expected.numbers.start).await?, &meter)?;
        relays.stop().await;
        Ok(sample)
    }

    async fn drain_debezium(&mut self, topic: &Topic, shape: Shape, events: u64) -> Result<Sample> {
        // Loaded anew each time. With a copied slot it would also have to decode the other contenders' WAL.
        let (mut database, meter) = (Debezium::database().await?, Meter::new(topic.broker));
        database.load(shape, events).await?;
        database.checkpoint().await?;
        let meter = meter.watching(vec![self.debezium.start(&database, topic, Goal::Throughput(shape)).await?]);
        let sample = Stopwatch::until_arrived(topic, events, &meter).await?.stop(meter.read()?, &meter)?;
        self.debezium.stop(&database, topic).await?;
        database.remove().await?;
        Ok(sample)
    }

    /// Gets the JVMs that a measurement depends on up to speed, once each.
    pub async fn warm_up(&mut self, who: Contender, broker: Kind) -> Result<()> {
        let kafka = (broker == Kind::Kafka).then_some((Contender::Limit, 2_000_000));
        let debezium = (who == Contender::Debezium).then_some((Contender::Debezium, 1_000_000));
        for (who, events) in kafka.into_iter().chain(debezium) {
            // RabbitMQ takes too few events to warm the engine, which Redis shares with it.
            let shared = (broker == Kind::RabbitMq).then_some(Kind::Redis);
            for broker in shared.into_iter().chain([broker]) {
                if !self.warm.contains(&(who, broker)) {
                    self.say(&format!("warming up: {}, {}", broker.title(), who.name()));
                    let count_only = std::mem::replace(&mut self.options.count_only, true);
                    let drained = self.drain(who, broker, Shape::PLAIN, self.options.backlog(broker, events)).await;
                    self.options.count_only = count_only;
                    drained?;
                    self.warm.push((who, broker));
                }
            }
        }
        Ok(())
    }

    pub async fn check_and_delete(&self, topic: Topic, expected: &Expected) -> Result<()> {
        let count = topic.client.count().await?;
        ensure!(count == expected.count, "{count} messages arrived for {} events", expected.count);
        if !self.options.count_only {
            expected.check(&topic.consumer().take(count).await?)?;
        }
        Ok(())
    }
}

async fn drain_simply(job: &Job, topic: &Topic, events: u64) -> Result<Sample> {
    let meter = Meter::new(topic.broker);
    Database::server().await?.checkpoint().await?;
    let mut process = simple::start(job, topic)?;
    let meter = meter.watching(vec![process.pid]);
    let stopwatch = Stopwatch::until_arrived(topic, events, &meter).await?;
    process.done().await?;
    stopwatch.stop(meter.read()?, &meter)
}
