//! What operators run. A command's time is that of its whole process.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{
    Bench,
    database::Database,
    drain::Stopwatch,
    meter::Meter,
    outbox::config,
    process::output,
    results::Sample,
    support::{
        self,
        Kind::{self, Redis},
        Stack, eventually,
    },
    workload::{Expected, Shape},
};

/// A scrape and the operator page's requests, each with what its answer must hold. The page's status is the scrape's.
const PAGES: [(&str, &str); 3] = [("/metrics", "outbox_status_up 1"), ("/", "<html"), ("/api/events", "order.placed")];

fn since(began: Instant) -> Sample {
    Sample::from([("ms", began.elapsed().as_secs_f64() * 1000.0)])
}

async fn time(bench: &Bench, database: &Database, line: &str) -> Result<Sample> {
    let (args, began): (Vec<_>, _) = (line.split(' ').collect(), Instant::now());
    output(&mut bench.outbox.command(database, &args)).await?;
    Ok(since(began))
}

/// Times the commands and pages that somebody waits for. It changes no event.
pub async fn interactive(bench: &mut Bench, database: &mut Database, table: &str) -> Result<()> {
    let id: String = database.value("SELECT id::text FROM outbox.events LIMIT 1").await?;
    let lines = [
        "status",
        "events list",
        "events list --status DEAD",
        "events list --aggregate-id 4711",
        "events list --aggregate-id none",
        "events show ID",
    ];
    for line in (0..bench.options.runs).flat_map(|_| lines) {
        let sample = time(bench, database, &line.replace("ID", &id)).await?;
        bench.record(["commands", table, line], sample)?;
    }

    let address = format!("127.0.0.1:{}", Stack::shared().port("outboxd"));
    let get =
        |path: &str| anyhow::Ok(ureq::get(format!("http://{address}{path}")).call()?.body_mut().read_to_string()?);
    // With no broker to reach, the relay leaves the table as it is.
    let nowhere = format!("redis://127.0.0.1:{}", Stack::shared().port("unused"));
    let config = support::Broker::new(Redis).destination_at("main", &nowhere);
    for _ in 0..bench.options.runs {
        // A new relay for each run, so that no answer comes from a cache that the run before filled.
        let relays = bench.outbox.start(database, &config, 1, &["--listen", &address]);
        eventually("the relay listens", async || std::net::TcpStream::connect(&address).is_ok()).await;
        for (path, expected) in PAGES {
            let began = Instant::now();
            let answer = get(path).with_context(|| format!("GET {path}"))?;
            ensure!(answer.contains(expected), "the answer to GET {path} lacks `{expected}`");
            bench.record(["commands", table, &format!("GET {path}")], since(began))?;
        }
        relays.stop().await;
    }
    Ok(())
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let small = 1000;
    let mut database = bench.outbox.backlog(Shape::PLAIN, small).await?;
    interactive(bench, &mut database, "small").await?;
    database.remove().await?;
    for broker in bench.options.brokers_or(&Kind::ALL) {
        for _ in 0..bench.options.runs {
            start_up(bench, broker).await?;
        }
    }
    for events in [small, bench.options.events] {
        replay_and_purge(bench, events).await?;
    }
    Ok(())
}

async fn start_up(bench: &mut Bench, broker: Kind) -> Result<()> {
    let (database, topic) = (bench.outbox.backlog(Shape::PLAIN, 1).await?, broker.new_topic().await?);
    let (meter, began) = (Meter::new(broker), Instant::now());
    let relays = bench.outbox.start(&database, &config(&topic), 1, &[]);
    Stopwatch::until_arrived(&topic, 1, &meter.watching(relays.pids())).await?;
    bench.record(["commands", "small", &format!("run, to the first event on {}", broker.title())], since(began))?;
    relays.stop().await;
    database.remove().await?;
    Ok(())
}

async fn replay_and_purge(bench: &mut Bench, events: u64) -> Result<()> {
    let (mut delivered, topic) = (bench.outbox.backlog(Shape::PLAIN, events).await?, Redis.new_topic().await?);
    bench.drain_outbox(&mut delivered, &topic, &config(&topic), &Expected::all(Shape::PLAIN, 0..events)).await?;
    drop(topic);
    delivered.vacuum().await?;
    let template = format!("{}_delivered", delivered.name);
    delivered.keep_as(&template).await?;
    for _ in 0..bench.options.runs {
        let mut database = Database::copy_of(&template).await?;
        for line in ["replay --status PROCESSED", "purge --older-than 0s"] {
            let sample = time(bench, &database, line).await?;
            bench.record(["bulk", &format!("{events} events"), line], sample)?;
        }
        let (waiting, all) = (database.count("status = 'PENDING'").await?, database.count("true").await?);
        ensure!((waiting, all) == (events, events), "after replay and purge, {waiting} of {all} events wait");
        database.remove().await?;
    }
    Database::remove_named(&template).await
}

/// Adopts a table in Debezium's layout, and copies all its rows.
pub async fn adopt(bench: &mut Bench, events: u64) -> Result<()> {
    const TABLE: &str = "
        CREATE TABLE public.outbox AS SELECT id, aggregate_type AS aggregatetype, aggregate_id AS aggregateid,
            event_type AS type, payload::jsonb, created_at AS timestamp FROM outbox.events;
        ALTER TABLE public.outbox ADD PRIMARY KEY (id);
        TRUNCATE outbox.events";
    for _ in 0..bench.options.runs {
        let mut database = bench.outbox.backlog(Shape::PLAIN, events).await?;
        database.execute(TABLE).await?;
        database.vacuum().await?;
        let sample = time(bench, &database, "adopt public.outbox --backfill").await?;
        ensure!(database.count("true").await? == events, "not every row was adopted");
        database.remove().await?;
        bench.record(["bulk", &format!("{events} events"), "adopt"], sample)?;
    }
    Ok(())
}
