//! Backlogs on a healthy database.

use anyhow::Result;
use tokio::time::sleep;

use crate::{
    Bench,
    drain::{
        Contender::{self, Debezium, Limit, NoHistory, Outboxd, Textbook, Unordered},
        Stopwatch,
    },
    meter::Meter,
    outbox::{config, last_mark},
    support::Kind::{self, Kafka, Redis},
    workload::{Expected, Shape},
};

/// Lets the contenders take turns, each on its number of events, so that a drift of the machine falls on all.
async fn race(bench: &mut Bench, case: &str, broker: Kind, shape: Shape, field: &[(Contender, u64)]) -> Result<()> {
    let field: Vec<_> = field.iter().filter(|(who, _)| bench.options.includes(who.family())).collect();
    for &&(who, _) in &field {
        bench.warm_up(who, broker).await?;
    }
    for _ in 0..bench.options.runs {
        for &&(who, events) in &field {
            let sample = bench.drain(who, broker, shape, events).await?;
            bench.record([case, broker.title(), who.name()], sample)?;
        }
    }
    Ok(())
}

pub async fn plain(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&Kind::ALL) {
        let events = bench.options.backlog(broker, 1_000_000);
        // Its rate is steady, and it would take minutes over the whole backlog.
        let few = bench.options.backlog(broker, 100_000);
        let mut field = vec![(Outboxd, events), (Debezium, events), (Textbook, few), (Limit, events)];
        if broker == Kafka {
            field.insert(1, (NoHistory, events));
        }
        race(bench, "drain", broker, Shape::PLAIN, &field).await?;
    }
    Ok(())
}

pub async fn textbook(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&[Kafka, Redis]) {
        let events = bench.options.backlog(broker, 300_000);
        race(bench, "textbook", broker, Shape::PLAIN, &[(Outboxd, events), (Textbook, events)]).await?;
    }
    Ok(())
}

pub async fn payloads(bench: &mut Bench) -> Result<()> {
    for (kilobytes, events) in [(1, 200_000), (16, 20_000), (512, 600)] {
        for broker in bench.options.brokers_or(&[Kafka, Redis]) {
            let shape = Shape { bytes: kilobytes * 1024, ..Shape::PLAIN };
            let events = bench.options.backlog(broker, events);
            race(bench, &format!("{kilobytes} KB"), broker, shape, &[(Outboxd, events), (Debezium, events)]).await?;
        }
    }
    Ok(())
}

pub async fn hot(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&Kind::ALL) {
        let events = bench.options.backlog(broker, 200_000);
        // In order, each event waits for the acknowledgement of the one before.
        let few = bench.options.scaled(2000);
        let field: &[_] = match broker {
            Redis => &[(Outboxd, events), (Debezium, events)],
            _ => &[(Outboxd, few), (Unordered, events), (Debezium, events)],
        };
        race(bench, "hot", broker, Shape::HOT, field).await?;
    }
    Ok(())
}

pub async fn replicas(bench: &mut Bench) -> Result<()> {
    for broker in bench.options.brokers_or(&[Kafka]) {
        bench.warm_up(Outboxd, broker).await?;
        let events = bench.options.backlog(broker, 1_000_000);
        for replicas in (0..bench.options.runs).flat_map(|_| [1, 3, 20]) {
            let (topic, meter) = (broker.new_topic().await?, Meter::new(broker));
            let mut database = bench.outbox.backlog(Shape::PLAIN, events).await?;
            database.checkpoint().await?;
            let relays = bench.outbox.start(&database, &config(&topic), replicas, &[]);
            let meter = meter.watching(relays.pids());
            let stopwatch = Stopwatch::until_arrived(&topic, events, &meter).await?;
            let busy = stopwatch.stop(last_mark(&mut database, &meter, 0).await?, &meter)?;
            relays.stop().await;
            database.remove().await?;

            // On another database, or vacuuming after the drain would count as idle load.
            let database = bench.outbox.empty().await?;
            let relays = bench.outbox.start(&database, &config(&topic), replicas, &[]);
            let meter = meter.watching(relays.pids());
            bench.check_and_delete(topic, &Expected::all(Shape::PLAIN, 0..events)).await?;
            sleep(bench.options.window / 4).await;
            let start = meter.read()?;
            sleep(bench.options.window / 2).await;
            let idle = meter.read()?.load_since(start);
            relays.stop().await;
            database.remove().await?;
            bench.record(["replicas", broker.title(), &replicas.to_string()], busy.and(idle))?;
        }
    }
    Ok(())
}
