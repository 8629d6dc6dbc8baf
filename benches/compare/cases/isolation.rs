//! How long one healthy event waits when it is written right behind trouble, with the relay already running.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use outboxd::Event;
use sqlx::PgConnection;
use tokio::time::sleep;

use super::fan_out::SLOW_LINK;
use crate::{
    Bench,
    broker::{Consumer, Topic},
    database::{Database, INSERT, write},
    drain::{Contender::Outboxd, Stopwatch},
    meter::Meter,
    outbox::{Relays, route},
    results::Sample,
    support::{
        Broker,
        Kind::{self, Kafka, RabbitMq, Redis},
        PATIENCE, clean_up, unique,
    },
    workload::{Arrival, Expected, Shape, drop_repeats},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Nothing,
    Slow,
    Silent,
    Hot,
    Unrouted,
    TooLarge,
    Unavailable,
    Poison,
}
use Trouble::{Hot, Nothing, Poison, Silent, Slow, TooLarge, Unavailable, Unrouted};

/// Each with the broker that the healthy event goes to.
pub const TROUBLES: [(Trouble, Kind); 9] = [
    (Nothing, Kafka),
    (Slow, Kafka),
    (Silent, Kafka),
    (Hot, Kafka),
    (Unrouted, Kafka),
    (TooLarge, Kafka),
    (Hot, RabbitMq),
    (Unavailable, RabbitMq),
    (Poison, Redis),
];

impl Trouble {
    pub fn name(self) -> &'static str {
        match self {
            Nothing => "nothing",
            Slow => "a slow destination",
            Silent => "a destination that keeps falling silent",
            Hot => "a backlog on 10 aggregates",
            Unrouted => "unrouted events",
            TooLarge => "events too large for their topic",
            Unavailable => "unavailable topics",
            Poison => "a poison event",
        }
    }

    pub fn target_ms(self) -> f64 {
        match self {
            Nothing | Slow | Silent => 1000.0,
            Hot | Unrouted | TooLarge | Unavailable => 3000.0,
            Poison => 15_000.0,
        }
    }

    /// When the wait is given up.
    fn limit(self) -> Duration {
        Duration::from_secs(if self == Poison { 20 } else { 10 })
    }
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let brokers = bench.options.brokers_or(&Kind::ALL);
    for (trouble, broker) in TROUBLES.into_iter().filter(|(_, broker)| brokers.contains(broker)) {
        bench.warm_up(Outboxd, broker).await?;
        for _ in 0..bench.options.runs {
            let topic = broker.new_topic().await?;
            let sample = match trouble {
                Nothing => nothing(bench, &topic).await,
                Slow | Silent => other_destination(bench, &topic, trouble).await,
                Hot => hot_aggregates(bench, &topic).await,
                Unrouted | TooLarge | Unavailable => pile(bench, &topic, trouble).await,
                Poison => poison(bench, &topic).await,
            };
            bench.record(["isolation", broker.title(), trouble.name()], sample.context(trouble.name())?)?;
        }
    }
    Ok(())
}

async fn nothing(bench: &Bench, topic: &Topic) -> Result<Sample> {
    let mut run = Run::begin(bench, topic, Nothing, &topic.server.destination("main")).await?;
    run.time_healthy_event().await?;
    run.end(Expected::all(Shape::PLAIN, 0..0)).await
}

/// Three rounds, each with more load for a Redis that is slow throughout, or falls silent anew.
async fn other_destination(bench: &Bench, topic: &Topic, trouble: Trouble) -> Result<Sample> {
    let (other, mut events) = (Redis.new_topic().await?, 0);
    let link = other.server.proxy().await;
    let destinations = topic.server.destination("main") + &other.server.destination_via("other", &link);
    let config = destinations + &route(TROUBLE, &["other"], &other.name);
    let mut run = Run::begin(bench, topic, trouble, &config).await?;
    for _ in 0..3 {
        if trouble == Slow {
            link.throttle(SLOW_LINK)
        } else {
            link.stall()
        }
        events += run.commit(Shape::PLAIN, bench.options.up_to(30_000)).await?.count() as u64;
        run.time_healthy_event().await?;
        // By now the relay has sent all that it will into the link.
        sleep(Duration::from_millis(500)).await;
        run.time_healthy_event().await?;
        if trouble == Silent && run.longest.is_some() {
            link.resume();
            Stopwatch::until_arrived_within(trouble.limit(), &other, events, &run.meter).await?;
        }
    }
    Stopwatch::until_arrived_within(trouble.limit(), &other, 1, &run.meter).await?;
    let numbers = 0..run.database.next_number().await?;
    let sample = run.end(Expected::all(Shape::PLAIN, 0..0)).await?;
    drop(link);
    let mut arrivals = other.read().await?;
    drop_repeats(&mut arrivals);
    Expected::all(Shape::PLAIN, numbers).check_part(&arrivals)?;
    Ok(sample.and([("events", events as f64)]))
}

/// The backlog goes to the healthy event's own topic, over a link with a round trip of 10 ms.
async fn hot_aggregates(bench: &Bench, topic: &Topic) -> Result<Sample> {
    let (shape, events) = (Shape { aggregates: 10, ..Shape::PLAIN }, bench.options.up_to(50_000));
    let link = topic.server.proxy().await;
    link.lag(Duration::from_millis(5));
    let config = topic.server.destination_via("main", &link) + &route(TROUBLE, &["main"], &topic.name);
    let mut run = Run::begin(bench, topic, Hot, &config).await?;
    let numbers = run.commit(shape, events).await?;
    run.time_healthy_event().await?;
    Ok(run.end(Expected::all(shape, numbers)).await?.and([("events", events as f64)]))
}

/// Events that cannot go, and what they cost afterwards.
async fn pile(bench: &Bench, topic: &Topic, trouble: Trouble) -> Result<Sample> {
    let (name, mut _narrow_topic) = (unique("bench"), None);
    let (size, routes) = match trouble {
        Unrouted => (100_000, String::new()),
        TooLarge => {
            _narrow_topic = Some(Kafka.create_topic(&name, &[("max.message.bytes", "1000")]).await?);
            (6000, route(TROUBLE, &["main"], &name))
        }
        _ => (3000, route(TROUBLE, &["main"], &format!("{name}.{{aggregate_type}}"))),
    };
    let events = bench.options.up_to(size);
    let mut run = Run::begin(bench, topic, trouble, &(topic.server.destination("main") + &routes)).await?;
    if trouble == Unavailable {
        run.database
            .execute(&format!("{INSERT_TROUBLE} n::text, '0', 'x' FROM generate_series(1, {events}) n"))
            .await?;
    } else {
        let bytes = if trouble == TooLarge { 4096 } else { Shape::PLAIN.bytes };
        run.commit(Shape { bytes, ..Shape::PLAIN }, events).await?;
    }
    run.time_healthy_event().await?;
    let cost = cost_of_waiting(&run.meter, bench.options.window).await?;
    run.check_undelivered(events).await?;
    Ok(run.end(Expected::all(Shape::PLAIN, 0..0)).await?.and(cost).and([("events", events as f64)]))
}

/// The mean includes the first attempts and retries. They come in bursts, so the median shows the waiting between them.
async fn cost_of_waiting(meter: &Meter, window: Duration) -> Result<Sample> {
    const SLICES: u32 = 11;
    let (start, mut loads, mut threads) = (meter.read()?, Vec::new(), meter.threads());
    let mut end = start;
    for _ in 0..SLICES {
        sleep(window / SLICES).await;
        let before = std::mem::replace(&mut end, meter.read()?);
        loads.push(end.load_since(before).0["database_cpu"]);
        threads = threads.max(meter.threads());
    }
    loads.sort_by(f64::total_cmp);
    Ok(end.load_since(start).and([("waiting_cpu", loads[loads.len() / 2]), ("threads", threads.into())]))
}

/// An event on which Redis hangs up without an answer.
async fn poison(bench: &Bench, topic: &Topic) -> Result<Sample> {
    let _limit = QueryLimit::lower(&topic.server).await;
    let config = topic.server.destination("main") + &route(TROUBLE, &["main"], &topic.name);
    let mut run = Run::begin(bench, topic, Poison, &config).await?;
    run.database.execute(&format!("{INSERT_TROUBLE} 'order', '0', repeat('x', 3000000)::bytea")).await?;
    run.time_healthy_event().await?;
    run.check_undelivered(1).await?;
    Ok(run.end(Expected::all(Shape::PLAIN, 0..0)).await?.and([("events", 1.0)]))
}

/// Keeps Redis from taking a command of over 1 MB, until this is dropped.
struct QueryLimit<'a> {
    server: &'a Broker,
    before: String,
}

impl<'a> QueryLimit<'a> {
    const SETTING: &'static str = "client-query-buffer-limit";

    async fn lower(server: &'a Broker) -> Self {
        let (_, before): (String, String) = server.redis(&["CONFIG", "GET", Self::SETTING]).await;
        server.redis::<()>(&["CONFIG", "SET", Self::SETTING, "1mb"]).await;
        Self { server, before }
    }
}

impl Drop for QueryLimit<'_> {
    fn drop(&mut self) {
        clean_up(self.server.redis::<()>(&["CONFIG", "SET", Self::SETTING, &self.before]));
    }
}

/// The type of the events that make trouble. The healthy ones have another, so that they can be routed apart.
const TROUBLE: &str = "order.placed";
const HEALTHY: &str = "healthy";
const INSERT_TROUBLE: &str =
    "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload_bytes) SELECT 'order.placed',";

/// A running relay, and a consumer of the healthy events' topic.
struct Run {
    database: Database,
    writer: PgConnection,
    relays: Relays,
    meter: Meter,
    consumer: Consumer,
    arrivals: Vec<Arrival>,
    /// The numbers of the healthy events.
    healthy: Vec<u64>,
    limit: Duration,
    /// The longest wait so far, or `None` once one was given up.
    longest: Option<Duration>,
}

impl Run {
    /// `config` has a destination `main`. This returns once a first healthy event has gone through it.
    async fn begin(bench: &Bench, topic: &Topic, trouble: Trouble, config: &str) -> Result<Self> {
        let (database, config) =
            (bench.outbox.empty().await?, config.to_owned() + &route(HEALTHY, &["main"], &topic.name));
        let relays = bench.outbox.start(&database, &config, 1, &[]);
        let mut run = Self {
            writer: database.connect().await?,
            database,
            meter: Meter::new(topic.broker).watching(relays.pids()),
            relays,
            consumer: topic.consumer(),
            arrivals: Vec::new(),
            healthy: Vec::new(),
            limit: trouble.limit(),
            longest: Some(Duration::ZERO),
        };
        run.send(PATIENCE / 2).await?.context("the first event never arrived")?;
        Ok(run)
    }

    /// In one transaction, so that the relay cannot work on them before the healthy event is about to be written.
    async fn commit(&mut self, shape: Shape, events: u64) -> Result<Range<u64>> {
        self.database.execute("BEGIN").await?;
        let numbers = self.database.load(shape, events).await?;
        self.database.execute("COMMIT").await?;
        Ok(numbers)
    }

    async fn time_healthy_event(&mut self) -> Result<()> {
        if let Some(longest) = self.longest {
            self.longest = self.send(self.limit).await?.map(|wait| wait.max(longest));
        }
        Ok(())
    }

    /// Commits an event of an aggregate of its own, and returns the time until the consumer had it.
    async fn send(&mut self, limit: Duration) -> Result<Option<Duration>> {
        let number = self.database.next_number().await?;
        let event = Event { event_type: HEALTHY.into(), aggregate_type: unique(HEALTHY), ..Shape::PLAIN.event(number) };
        write(&mut self.writer, INSERT, &event).await?;
        let committed = Instant::now();
        self.healthy.push(number);
        while let Some(arrival) = self.consumer.next_by(committed + limit).await? {
            let wait = (arrival.number == number).then(|| arrival.at.duration_since(committed));
            self.arrivals.push(arrival);
            if wait.is_some() {
                return Ok(wait);
            }
        }
        self.meter.check_alive()?;
        Ok(None)
    }

    async fn check_undelivered(&mut self, events: u64) -> Result<()> {
        let left = self.database.count(&format!("event_type = '{TROUBLE}' AND status IN ('PENDING', 'DEAD')")).await?;
        ensure!(left == events, "{left} of the {events} events that cannot go are undelivered");
        Ok(())
    }

    /// Kills the relay. Beside the healthy events, only some of `others` may have reached their topic.
    async fn end(mut self, others: Expected) -> Result<Sample> {
        drop(self.relays);
        self.database.remove().await?;
        let repeats = drop_repeats(&mut self.arrivals);
        self.arrivals.retain(|arrival| !self.healthy.contains(&arrival.number));
        others.check_part(&self.arrivals)?;
        Ok(Sample::time("wait_ms", self.longest, self.limit).and([("repeats", repeats)]))
    }
}
