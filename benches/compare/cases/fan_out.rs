//! One backlog for two destinations, of which the second is healthy, slow or down.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::adverse::drain_plain;
use crate::{
    Bench,
    broker::Topic,
    database::Database,
    drain::{Contender::Outboxd, Stopwatch},
    meter::Meter,
    outbox::{Relays, route},
    results::Sample,
    support::{
        Kind::{self, Kafka, Redis},
        Proxy,
    },
    workload::{Expected, Shape, drop_repeats},
};

pub const HEALTHY: &str = "the healthy one";
pub const CATCHING_UP: &str = "catching up";
/// In bytes per second.
pub const SLOW_LINK: u64 = 100_000;
/// How long the healthy destination is watched. A relay that needs longer is judged by what it has sent until then.
const LIMIT: Duration = Duration::from_secs(30);

struct Run {
    database: Database,
    main: Topic,
    other: Topic,
    events: u64,
}

impl Run {
    async fn new(bench: &mut Bench, broker: Kind) -> Result<Self> {
        let second = if broker == Redis { Kafka } else { Redis };
        bench.warm_up(Outboxd, broker).await?;
        bench.warm_up(Outboxd, second).await?;
        let (main, events) = (broker.new_topic().await?, bench.options.backlog(broker, 1_000_000));
        let other = second.create_topic(&main.name, &[]).await?;
        Ok(Self { database: bench.outbox.backlog(Shape::PLAIN, events).await?, main, other, events })
    }

    fn expected(&self) -> Expected {
        Expected::all(Shape::PLAIN, 0..self.events)
    }

    /// `other` is the second destination's table.
    fn config(&self, other: &str) -> String {
        self.main.server.destination("main") + other + &route("*", &["main", "other"], &self.main.name)
    }

    /// Times the healthy destination to its last message, since no event is finished until the other has it too.
    async fn time_healthy(&mut self, bench: &Bench, link: &Proxy) -> Result<(Sample, Relays)> {
        let (meter, config) =
            (Meter::new(self.main.broker), self.config(&self.other.server.destination_via("other", link)));
        self.database.checkpoint().await?;
        let relays = bench.outbox.start(&self.database, &config, 1, &[]);
        let meter = meter.watching(relays.pids());
        let stopwatch = Stopwatch::until_arrived_within(LIMIT, &self.main, self.events, &meter).await?;
        Ok((stopwatch.stop(meter.read()?, &meter)?, relays))
    }

    /// Drains with both destinations in reach, to the last mark, and checks both. The clock starts at `timed`.
    async fn finish(mut self, bench: &Bench, timed: Kind) -> Result<Sample> {
        let (config, expected) = (self.config(&self.other.server.destination("other")), self.expected());
        let watched = if timed == self.main.broker { &self.main } else { &self.other };
        let sample = bench.drain_outbox(&mut self.database, watched, &config, &expected).await?;
        self.database.remove().await?;
        bench.check_and_delete(self.main, &expected).await?;
        bench.check_and_delete(self.other, &expected).await?;
        Ok(sample)
    }
}

/// Each chosen broker, as often as there are runs.
fn turns(bench: &Bench) -> Vec<Kind> {
    let brokers = bench.options.brokers_or(&[Kafka]);
    brokers.into_iter().flat_map(|broker| vec![broker; bench.options.runs as usize]).collect()
}

pub async fn healthy(bench: &mut Bench) -> Result<()> {
    const CASE: &str = "both healthy";
    for broker in turns(bench) {
        let run = Run::new(bench, broker).await?;
        let (second, events) = (run.other.broker, run.events);
        let sample = run.finish(bench, broker).await?;
        bench.record([CASE, broker.title(), &format!("together with {}", second.title())], sample)?;
        for alone in [broker, second] {
            drain_plain(bench, CASE, alone, events, Sample::default()).await?;
        }
    }
    Ok(())
}

pub async fn slow_link(bench: &mut Bench) -> Result<()> {
    const CASE: &str = "one slow";
    for broker in turns(bench) {
        let mut run = Run::new(bench, broker).await?;
        let link = run.other.server.proxy().await;
        link.throttle(SLOW_LINK);
        let (sample, relays) = run.time_healthy(bench, &link).await?;
        // The slow one would need an hour for the rest, but it must be getting some.
        Stopwatch::until_arrived(&run.other, 1, &Meter::new(broker).watching(relays.pids())).await?;
        drop((relays, link));

        run.expected().check_part(&run.main.read().await?)?;
        let mut slow = run.other.read().await?;
        let repeats = drop_repeats(&mut slow);
        run.expected().check_part(&slow)?;
        run.database.remove().await?;
        bench.record([CASE, broker.title(), HEALTHY], sample)?;
        let figures = [("events", slow.len() as f64), ("repeats", repeats)];
        bench.record([CASE, run.other.broker.title(), "the slow one"], figures.into())?;
        drop((run.main, run.other));
        drain_plain(bench, CASE, broker, run.events, Sample::default()).await?;
    }
    Ok(())
}

pub async fn outage(bench: &mut Bench) -> Result<()> {
    const CASE: &str = "one down";
    for broker in turns(bench) {
        let mut run = Run::new(bench, broker).await?;
        let (second, events, link) = (run.other.broker, run.events, run.other.server.proxy().await);
        link.refuse();
        let (during, relays) = run.time_healthy(bench, &link).await?;
        // The catch-up gets a new relay with no proxy in its way, whose CPU time would slow it.
        relays.stop().await;
        ensure!(run.other.client.count().await? == 0, "the second destination was not down");
        run.database.vacuum().await?;
        let after = run.finish(bench, second).await?;
        bench.record([CASE, broker.title(), HEALTHY], during)?;
        bench.record([CASE, second.title(), CATCHING_UP], after)?;
        for alone in [broker, second] {
            drain_plain(bench, CASE, alone, events, Sample::default()).await?;
        }
    }
    Ok(())
}
