//! From commit to consumer: under load, after a silence, and for a long time.

use anyhow::Result;
use tokio::time::sleep;

use crate::{
    Bench,
    drain::Contender::{self, Outboxd},
    options::Family,
    outbox::config,
    results::Sample,
    rivals::debezium::{Debezium, Goal},
    steady::{BUSY, Steady},
    support::Kind::{self, Kafka},
};

pub async fn under_load(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&Kind::ALL) {
        for _ in 0..bench.options.runs {
            if bench.options.includes(Family::Outboxd) {
                bench.warm_up(Outboxd, broker).await?;
                let (mut database, topic) = (bench.outbox.empty().await?, broker.new_topic().await?);
                let relays = bench.outbox.start(&database, &config(&topic), 1, &[]);
                let steady = Steady::begin(&mut database, &topic, relays.pids()).await?;
                at_both_rates(bench, steady, broker, Outboxd).await?;
                relays.stop().await;
                database.remove().await?;
            }
            if bench.options.includes(Family::Debezium) {
                bench.warm_up(Contender::Debezium, broker).await?;
                let (mut database, topic) = (Debezium::database().await?, broker.new_topic().await?);
                let jvm = bench.debezium.start(&database, &topic, Goal::Latency).await?;
                let steady = Steady::begin(&mut database, &topic, vec![jvm]).await?;
                at_both_rates(bench, steady, broker, Contender::Debezium).await?;
                bench.debezium.stop(&database, &topic).await?;
                database.remove().await?;
            }
        }
    }
    Ok(())
}

async fn at_both_rates(bench: &mut Bench, mut steady: Steady, broker: Kind, who: Contender) -> Result<()> {
    // A JVM compiles the paths of tiny batches only once it has taken them many times.
    steady.measure(BUSY, bench.options.window / 4).await?;
    for rate in [BUSY, 100] {
        let sample = steady.measure(rate, bench.options.window).await?;
        bench.record([&format!("{rate}/s"), broker.title(), who.name()], sample)?;
    }
    Ok(())
}

pub async fn after_silence(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&[Kafka]) {
        let (mut database, topic) = (bench.outbox.empty().await?, broker.new_topic().await?);
        let relays = bench.outbox.start(&database, &config(&topic), 1, &[]);
        let mut steady = Steady::begin(&mut database, &topic, relays.pids()).await?;
        database.checkpoint().await?;
        for _ in 0..bench.options.runs {
            let start = steady.meter.read()?;
            sleep(bench.options.silence).await;
            let idle = steady.meter.read()?.load_since(start);
            // At some moment within a second, so at any phase of the relay's polling.
            let first = steady.send(1, 1).await?[0];
            let figures = [("seconds", bench.options.silence.as_secs_f64()), ("first_ms", first)];
            bench.record(["idle", broker.title(), Outboxd.name()], idle.and(figures))?;
        }
        relays.stop().await;
        database.remove().await?;
    }
    Ok(())
}

/// One long run. Each quarter is a row of the results, and the median of five measurements.
pub async fn soak(bench: &mut Bench) -> Result<()> {
    const SIZE: &str = "SELECT sum(pg_total_relation_size(oid))::float8 / 1e6 FROM pg_class
                        WHERE relnamespace = 'outbox'::regnamespace AND relkind = 'r'";
    let step = bench.options.soak / 20;
    for broker in bench.options.brokers_or(&[Kafka]) {
        bench.warm_up(Outboxd, broker).await?;
        let (mut database, topic) = (bench.outbox.empty().await?, broker.new_topic().await?);
        let config = format!("{}[retention]\nprocessed = '{}ms'", config(&topic), step.as_millis());
        let relays = bench.outbox.start(&database, &config, 1, &[]);
        let mut steady = Steady::begin(&mut database, &topic, relays.pids()).await?;
        for quarter in (1..=4).flat_map(|quarter| [quarter; 5]) {
            let sample = steady.measure(BUSY, step).await?.and(Sample::from([
                ("seconds", step.as_secs_f64()),
                ("rows", database.count("true").await? as f64),
                ("tables_mb", database.value(SIZE).await?),
                ("resident_mb", steady.meter.resident_megabytes()?),
            ]));
            bench.record(["soak", broker.title(), &format!("quarter {quarter}")], sample)?;
        }
        relays.stop().await;
        database.remove().await?;
    }
    Ok(())
}
