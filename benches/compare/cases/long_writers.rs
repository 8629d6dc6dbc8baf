//! Commit to consumer when many transactions are always open, and the database is far from the relay.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use crate::{
    Bench,
    database::{INSERT, write},
    drain::Contender::Outboxd,
    meter::Meter,
    outbox::config,
    results::Sample,
    support::{Kind, Proxy, Stack, at_port},
    workload::{Expected, Shape},
};

pub const LONG: &str = "open for 2 to 4 s";
const SHORT: &str = "committed at once";
const WRITERS: u64 = 200;
/// Each writer has one aggregate, so that the order of its events is known.
const SHAPE: Shape = Shape { aggregates: WRITERS, ..Shape::PLAIN };
const ROUND_TRIP: Duration = Duration::from_millis(30);
/// How long after the last commit the wait for the rest is given up.
const LIMIT: Duration = Duration::from_secs(15);

pub async fn run(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&[Kind::Kafka]) {
        bench.warm_up(Outboxd, broker).await?;
        for transactions in (0..bench.options.runs).flat_map(|_| [SHORT, LONG]) {
            let sample = measure(bench, broker, transactions == LONG).await?;
            bench.record(["long-writers", broker.title(), transactions], sample)?;
        }
    }
    Ok(())
}

async fn measure(bench: &Bench, broker: Kind, long: bool) -> Result<Sample> {
    let (mut database, topic) = (bench.outbox.empty().await?, broker.new_topic().await?);
    let link = Proxy::to(Stack::shared().port("postgres"));
    link.lag(ROUND_TRIP / 2);
    let far = ["--database-url", &at_port(&database.url, link.port())];
    let relays = bench.outbox.start(&database, &config(&topic), 1, &far);
    let (meter, mut consumer) = (Meter::new(broker).watching(relays.pids()), topic.consumer());
    let connections = try_join_all((0..WRITERS).map(|_| database.connect())).await?;
    // The first event of each aggregate is not measured. It shows that the relay is running.
    Expected::all(SHAPE, database.load(SHAPE, WRITERS).await?).check(&consumer.take(WRITERS).await?)?;

    let start = meter.read()?;
    let until = start.at + bench.options.window * 2;
    let writers =
        connections.into_iter().zip(WRITERS..).map(|(connection, first)| writer(connection, first, long, until));
    let commits: HashMap<_, _> = try_join_all(writers).await?.into_iter().flatten().collect();
    let (end, mut arrivals) = (meter.read()?, Vec::new());
    while arrivals.len() < commits.len() {
        let Some(arrival) = consumer.next_by(end.at + LIMIT).await? else { break };
        arrivals.push(arrival);
    }
    meter.check_alive()?;
    drop(relays);
    database.remove().await?;
    Expected::all(SHAPE, WRITERS..commits.keys().max().map_or(WRITERS, |last| last + 1)).check_part(&arrivals)?;

    let mut waits: Vec<_> =
        arrivals.iter().map(|arrival| arrival.at.duration_since(commits[&arrival.number])).collect();
    waits.sort();
    // An event that has not arrived ranks last, and has waited for longer than the limit.
    let percentile = |name, percent| Sample::time(name, waits.get((commits.len() - 1) * percent / 100).copied(), LIMIT);
    let times = percentile("p50_ms", 50).and(percentile("p99_ms", 99)).and(percentile("wait_ms", 100));
    Ok(times.and(end.load_since(start)).and([("events", commits.len() as f64)]))
}

/// Writes an event every 2 to 4 s, and returns each one's number and time of commit. A long writer spends that time
/// between its insert and its commit.
async fn writer(mut connection: PgConnection, first: u64, long: bool, until: Instant) -> Result<Vec<(u64, Instant)>> {
    let (mut random, mut commits) = (fastrand::Rng::with_seed(first), Vec::new());
    sleep(Duration::from_millis(random.u64(..3000))).await;
    for number in (first..).step_by(WRITERS as usize) {
        let pause = Duration::from_millis(random.u64(2000..=4000));
        let (outside, inside) = if long { (Duration::ZERO, pause) } else { (pause, Duration::ZERO) };
        sleep(outside).await;
        let mut transaction = connection.begin().await?;
        write(&mut transaction, INSERT, &SHAPE.event(number)).await?;
        sleep(inside).await;
        transaction.commit().await?;
        commits.push((number, Instant::now()));
        if Instant::now() + Duration::from_secs(3) > until {
            break;
        }
    }
    Ok(commits)
}
