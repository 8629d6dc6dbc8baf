//! Conditions that slow a careless relay down. Each takes turns with a plain outbox, so that a drift of the machine
//! falls on both.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::commands;
use crate::{
    Bench,
    database::Database,
    drain::{Contender::Outboxd, Stopwatch},
    meter::Meter,
    outbox::{config, last_mark, last_parking},
    results::Sample,
    steady::{BUSY, Steady},
    support::Kind::{self, Kafka, Redis},
    workload::{Expected, Shape},
};

/// The row of each case that the others are compared with.
pub const PLAIN: &str = "a plain outbox";
pub const NO_SNAPSHOT: &str = "no snapshot";
pub const OLD_SNAPSHOT: &str = "an old snapshot";
const OPEN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
const PENDING: &str = "status = 'PENDING'";
const PROCESSED: &str = "status = 'PROCESSED'";

/// One latency for each run, after `lead_in` of load.
async fn latencies(bench: &Bench, database: &mut Database, broker: Kind, lead_in: Duration) -> Result<Vec<Sample>> {
    let topic = broker.new_topic().await?;
    database.checkpoint().await?;
    let relays = bench.outbox.start(database, &config(&topic), 1, &[]);
    let mut steady = Steady::begin(database, &topic, relays.pids()).await?;
    steady.measure(BUSY, lead_in).await?;
    let mut latencies = Vec::new();
    for _ in 0..bench.options.runs {
        let mut latency = steady.measure(BUSY, bench.options.window).await?;
        latency.0.retain(|name, _| name.ends_with("_ms"));
        latencies.push(latency);
    }
    relays.stop().await;
    drop(topic);
    Ok(latencies)
}

pub async fn drain_plain(bench: &mut Bench, case: &str, broker: Kind, events: u64, latency: Sample) -> Result<()> {
    let drained = bench.drain(Outboxd, broker, Shape::PLAIN, events).await?;
    bench.record([case, broker.title(), PLAIN], drained.and(latency))
}

/// Measures latency after `lead_in` of load, and then drains, in a database as it is.
async fn probe(bench: &mut Bench, case: &str, database: &mut Database, broker: Kind, lead_in: Duration) -> Result<()> {
    bench.warm_up(Outboxd, broker).await?;
    let adverse = latencies(bench, database, broker, lead_in).await?;
    let mut empty = bench.outbox.empty().await?;
    let plain = latencies(bench, &mut empty, broker, Duration::ZERO).await?;
    empty.remove().await?;

    let events = bench.options.backlog(broker, 1_000_000);
    for (latency, plain_latency) in adverse.into_iter().zip(plain) {
        let topic = broker.new_topic().await?;
        let numbers = database.load(Shape::PLAIN, events).await?;
        let expected = Expected::all(Shape::PLAIN, numbers);
        database.vacuum().await?;
        let drained = bench.drain_outbox(database, &topic, &config(&topic), &expected).await?;
        bench.check_and_delete(topic, &expected).await?;
        bench.record([case, broker.title(), Outboxd.name()], drained.and(latency))?;
        drain_plain(bench, case, broker, events, plain_latency).await?;
    }
    Ok(())
}

pub async fn snapshot(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&[Kafka]) {
        let mut database = bench.outbox.empty().await?;
        let mut holder = Database::open(&database.name).await?;
        holder.execute(OPEN_SNAPSHOT).await?;
        let hold = bench.options.hold;
        probe(bench, "snapshot", &mut database, broker, hold).await?;
        ensure!(holder.count("true").await? == 0, "the snapshot was not held");
        database.remove().await?;
    }
    Ok(())
}

pub async fn held(bench: &mut Bench) -> Result<()> {
    const TOO_LARGE: &str = "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload_bytes)
                             VALUES ('order.placed', 'hot', '0', repeat('x', 17000000)::bytea)";
    let events = bench.options.events;
    for broker in bench.options.brokers_or(&[Kafka]) {
        let (mut database, topic) = (bench.outbox.empty().await?, broker.new_topic().await?);
        database.execute(TOO_LARGE).await?;
        database.load(Shape::HOT, events).await?;
        database.vacuum().await?;
        let meter = Meter::new(broker);
        let relays = bench.outbox.start(&database, &(config(&topic) + "[retry]\nmax_attempts = 1"), 1, &[]);
        let meter = meter.watching(relays.pids());
        let (start, end) = (meter.read()?, last_parking(&mut database, &meter).await?);
        let rate = events as f64 / (end.at - start.at).as_secs_f64();
        let parking = Sample::from([("events", events as f64), ("rate", rate), ("peak_mb", meter.peak_megabytes()?)]);
        relays.stop().await;
        ensure!(database.count("status = 'DEAD'").await? == 1, "the oversized event is not DEAD");
        bench.check_and_delete(topic, &Expected::all(Shape::HOT, 0..0)).await?;
        bench.record(["held", broker.title(), "setting them aside"], parking)?;

        database.vacuum().await?;
        probe(bench, "held", &mut database, broker, Duration::ZERO).await?;
        ensure!(database.count(PENDING).await? == events, "the events behind the DEAD one were not all held");
        commands::interactive(bench, &mut database, "held").await?;
        database.remove().await?;
    }
    Ok(())
}

/// The cost of light load once many holds have come and gone, with and without a snapshot that still sees them.
pub async fn released_holds(bench: &mut Bench) -> Result<()> {
    const LOAD: u64 = 30;
    let aggregates = bench.options.up_to(75_000);
    let shape = Shape { aggregates, ..Shape::PLAIN };
    for row in (0..bench.options.runs).flat_map(|_| [NO_SNAPSHOT, OLD_SNAPSHOT]) {
        let (mut database, topic) = (bench.outbox.empty().await?, Redis.new_topic().await?);
        let mut holder = Database::open(&database.name).await?;
        if row == OLD_SNAPSHOT {
            holder.execute(OPEN_SNAPSHOT).await?;
        }
        // While its name is taken by a string, the stream is unavailable.
        topic.server.redis::<()>(&["SET", &topic.name, "taken"]).await;
        let numbers = database.load(shape, aggregates).await?;
        let relays = bench.outbox.start(&database, &config(&topic), 1, &[]);
        let meter = Meter::new(Redis).watching(relays.pids());
        last_parking(&mut database, &meter).await?;
        let holds: i64 = database.value("SELECT count(*) FROM outbox.holds").await?;
        ensure!(holds as u64 == aggregates, "{holds} of {aggregates} aggregates were held");

        topic.server.redis::<()>(&["DEL", &topic.name]).await;
        last_mark(&mut database, &meter, 0).await?;
        Expected::all(shape, numbers).check(&topic.read().await?)?;
        topic.server.redis::<()>(&["DEL", &topic.name]).await;
        database.vacuum().await?;
        database.checkpoint().await?;

        let mut steady = Steady::begin(&mut database, &topic, relays.pids()).await?;
        let sample = steady.measure(LOAD, bench.options.window).await?;
        relays.stop().await;
        ensure!((holder.count("true").await? == 0) == (row == OLD_SNAPSHOT), "the snapshot was not held");
        database.remove().await?;
        bench.record(["released-holds", Redis.title(), row], sample.and([("events", aggregates as f64)]))?;
    }
    Ok(())
}

/// Each run starts with the large table full, and is stopped after the plain number of events.
pub async fn waiting(bench: &mut Bench) -> Result<()> {
    let mut database = bench.outbox.large().await?;
    for broker in bench.options.brokers_or(&[Kafka]) {
        bench.warm_up(Outboxd, broker).await?;
        for run in 0..bench.options.runs {
            let missing = bench.options.rows.saturating_sub(database.count(PENDING).await?);
            let numbers = 0..database.load(Shape::PLAIN, missing).await?.end;
            database.vacuum().await?;
            if run == 0 {
                commands::interactive(bench, &mut database, "large, waiting").await?;
            }
            let (topic, meter) = (broker.new_topic().await?, Meter::new(broker));
            let before = database.count(PROCESSED).await?;
            database.checkpoint().await?;
            let relays = bench.outbox.start(&database, &config(&topic), 1, &[]);
            let meter = meter.watching(relays.pids());
            let events = bench.options.backlog(broker, 1_000_000).min(bench.options.rows);
            let sample = Stopwatch::until_arrived(&topic, events, &meter).await?.stop(meter.read()?, &meter)?;
            relays.stop().await;
            let count = database.count(PROCESSED).await? - before;
            bench.check_and_delete(topic, &Expected { count, ..Expected::all(Shape::PLAIN, numbers) }).await?;
            bench.record(
                ["waiting", broker.title(), Outboxd.name()],
                sample.and([("rows", bench.options.rows as f64)]),
            )?;
            drain_plain(bench, "waiting", broker, events, Sample::from([])).await?;
        }
    }
    Ok(())
}

pub async fn history(bench: &mut Bench) -> Result<()> {
    let mut database = bench.outbox.large().await?;
    // The relay itself writes the history, from what `waiting` left and whatever is missing.
    let missing = bench.options.rows.saturating_sub(database.count("true").await?);
    let numbers = 0..database.load(Shape::PLAIN, missing).await?.end;
    let expected = Expected { count: database.count(PENDING).await?, ..Expected::all(Shape::PLAIN, numbers) };
    if expected.count > 0 {
        bench.warm_up(Outboxd, Kafka).await?;
        let topic = Kafka.new_topic().await?;
        database.vacuum().await?;
        let sample = bench.drain_outbox(&mut database, &topic, &config(&topic), &expected).await?;
        bench.check_and_delete(topic, &expected).await?;
        bench.record(["waiting", Kafka.title(), "outboxd, to the end"], sample)?;
        database.vacuum().await?;
    }
    commands::interactive(bench, &mut database, "large, history").await?;
    for broker in bench.options.brokers_or(&[Kafka]) {
        probe(bench, "history", &mut database, broker, Duration::ZERO).await?;
    }
    Ok(())
}
