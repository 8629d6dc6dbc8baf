//! Debezium's outbox router: on Kafka Connect for Kafka, on its engine for the other brokers. Each JVM lasts for the
//! whole benchmark, so that it stays warm, and gets a new connector for each measurement.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::{
    broker::Topic,
    database::Database,
    process::{Rival, output, scratch},
    support::{Kind, Stack, eventually},
    workload::Shape,
};

const SCRIPT: &str = "scripts/debezium";
const JVM: &str = "-Xmx2g -XX:+UseParallelGC -Dorg.slf4j.simpleLogger.defaultLogLevel=error";

/// The router's own `id` header stands for `idempotency-key`.
const CONNECTOR: &str = "
table.include.list=outbox.events
publication.autocreate.mode=disabled
extended.headers.enabled=false
max.batch.size=8192
max.queue.size=32768
poll.interval.ms=5
transforms.outbox.route.by.field=aggregate_type
transforms.outbox.table.field.event.key=aggregate_id
transforms.outbox.table.fields.additional.placement=event_type:header:event-type,\
aggregate_type:header:aggregate-type,aggregate_id:header:aggregate-id,schema_version:header:schema-version,\
seq:header:sequence,content_type:header:content-type,created_at:header:created-at
producer.override.batch.size=262144
producer.override.enable.idempotence=true
producer.override.max.in.flight.requests.per.connection=5";

/// What it is tuned for.
#[derive(Clone, Copy)]
pub enum Goal {
    Throughput(Shape),
    Latency,
}

pub struct Debezium {
    overrides: Vec<String>,
    connect: Option<Rival>,
    engine: Option<Rival>,
}

impl Debezium {
    pub fn new(overrides: &[String]) -> Self {
        Self { overrides: overrides.to_vec(), connect: None, engine: None }
    }

    /// A table of its own with no index and no trigger, and a slot that sees all that is written from now on.
    pub async fn database() -> Result<Database> {
        let mut database = Database::with_plain_table("").await?;
        database.execute("ALTER TABLE outbox.events SET (autovacuum_enabled = false)").await?;
        database.execute("CREATE PUBLICATION dbz_publication FOR TABLE outbox.events").await?;
        database.execute("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')").await?;
        Ok(database)
    }

    /// Starts a connector, and returns the process ID of its JVM.
    pub async fn start(&mut self, database: &Database, topic: &Topic, goal: Goal) -> Result<u32> {
        let lines = self.properties(database, topic, goal).await?;
        if topic.broker == Kind::Kafka {
            let pid = self.worker().await?;
            let config: BTreeMap<_, _> = lines.lines().filter_map(|line| line.split_once('=')).collect();
            ureq::put(format!("{}/{}/config", connectors_url(), database.name)).send_json(config)?;
            return Ok(pid);
        }
        let file = scratch("engine.properties");
        fs::write(&file, lines)?;
        let engine = match &mut self.engine {
            Some(engine) => engine,
            none => none.insert(spawn("engine", &["engine", "benches/compare/rivals/EngineSink.java"])?),
        };
        engine.tell(&format!("{} {}", topic.server.address(), file.display())).await?;
        engine.done().await?;
        Ok(engine.pid)
    }

    pub async fn stop(&mut self, database: &Database, topic: &Topic) -> Result<()> {
        if topic.broker == Kind::Kafka {
            ureq::delete(format!("{}/{}", connectors_url(), database.name)).call()?;
            return Ok(());
        }
        let engine = self.engine.as_mut().context("the engine was never started")?;
        engine.tell("stop").await?;
        engine.done().await
    }

    async fn properties(&self, database: &Database, topic: &Topic, goal: Goal) -> Result<String> {
        let (defaults, name) = (output(Command::new(SCRIPT).arg("defaults")).await?, &database.name);
        let tuning = match goal {
            Goal::Latency => "poll.interval.ms=1\nproducer.override.linger.ms=0",
            Goal::Throughput(Shape { bytes: ..=4096, .. }) => "producer.override.linger.ms=5",
            // A full queue of these would not fit the heap. Counting bytes has a cost, so small events go without.
            Goal::Throughput(_) => "producer.override.linger.ms=5\nmax.queue.size.in.bytes=134217728",
        };
        Ok(format!(
            "{defaults}{CONNECTOR}\n{tuning}\nname={name}\ntopic.prefix={name}\ndatabase.dbname={name}\n\
             slot.name={name}\ntransforms.outbox.route.topic.replacement={}\n{}\n",
            topic.name,
            self.overrides.join("\n")
        ))
    }

    async fn worker(&mut self) -> Result<u32> {
        if let Some(worker) = &self.connect {
            return Ok(worker.pid);
        }
        output(Command::new(SCRIPT).arg("install")).await?;
        let (folder, url) = (scratch("connect").display().to_string(), connectors_url());
        let settings = [
            &format!("listeners={}", url.trim_end_matches("/connectors")),
            "header.converter=org.apache.kafka.connect.storage.StringConverter",
            "connector.client.config.override.policy=All",
            "offset.flush.interval.ms=60000",
        ];
        let worker = spawn("connect", &[&["worker", &folder], &settings[..]].concat())?;
        eventually("Kafka Connect answers", async || ureq::get(&url).call().is_ok()).await;
        Ok(self.connect.insert(worker).pid)
    }
}

fn spawn(name: &str, args: &[&str]) -> Result<Rival> {
    Rival::spawn(&format!("debezium-{name}"), Command::new(SCRIPT).args(args).env("DEBEZIUM_JVM_OPTS", JVM))
}

fn connectors_url() -> String {
    format!("http://127.0.0.1:{}/connectors", Stack::shared().port("connect"))
}
