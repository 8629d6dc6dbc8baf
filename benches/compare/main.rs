//! The benchmark that `scripts/bench` runs. docs/benchmarks.md has its method.
//!
//! `cases` say what to measure; `drain` and `steady` are the two ways to measure; `outbox` and `rivals` are the
//! contenders; `report` turns `results` into tables. Servers, topics, relays and links come from the tests' `support`.

mod broker;
mod cases;
mod database;
mod drain;
mod meter;
mod options;
mod outbox;
mod process;
mod report;
mod results;
mod rivals;
mod steady;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workload;

use std::{fs, panic::AssertUnwindSafe, process::ExitCode, time::Instant};

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Parser, ValueEnum};
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cases::Case,
    database::Database,
    drain::Contender,
    options::Options,
    outbox::Outbox,
    results::{Key, Origin, Results, Sample},
    rivals::{debezium::Debezium, simple},
    support::Kind,
};

/// What the cases share.
struct Bench {
    options: Options,
    outbox: Outbox,
    debezium: Debezium,
    warm: Vec<(Contender, Kind)>,
    origin: Origin,
    results: Results,
    began: Instant,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run() -> Result<()> {
    if let Ok(job) = std::env::var(simple::JOB_VARIABLE) {
        return simple::work(&job).await;
    }
    let options = Options::parse();
    let results = Results::load(&options.results)?;
    if options.publish {
        return report::publish(&results);
    }
    if options.report {
        print!("{}", report::markdown(&results, None));
        return Ok(());
    }
    // Lets scripts/bench find a mistake in the arguments before it starts any server.
    if std::env::var_os("BENCH_CHECK_ARGUMENTS").is_some() {
        return Ok(());
    }
    fs::create_dir_all(process::LOGS)?;
    let origin = Origin {
        started: format!("{:.0}", jiff::Timestamp::now()),
        machine: describe_machine().await?,
        publishable: !options.count_only && !cfg!(debug_assertions),
    };
    let (outbox, debezium) = (Outbox::new(&options.binary).await?, Debezium::new(&options.debezium));
    let mut bench = Bench { options, outbox, debezium, warm: Vec::new(), origin, results, began: Instant::now() };

    // Returning, unlike dying of the signal, ends the processes that were started.
    let mut terminated = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = bench.run_cases() => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminated.recv() => bail!("terminated"),
    }
}

impl Bench {
    async fn run_cases(&mut self) -> Result<()> {
        let chosen = self.options.cases.clone();
        let mut failed = 0;
        // In the order of their definition, in which one case leaves the large table as the next needs it.
        for case in Case::value_variants().iter().filter(|case| chosen.is_empty() || chosen.contains(case)) {
            // The harness that is shared with the tests fails by panicking.
            let outcome = AssertUnwindSafe(Box::pin(case.run(self))).catch_unwind().await;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("see the panic above"))) {
                self.say(&format!("{case:?} FAILED: {error:#}; the logs are in {}", process::LOGS));
                failed += 1;
                // A connector may still be running, and its slot would keep the WAL of every later case.
                self.debezium = Debezium::new(&self.options.debezium);
                self.warm.retain(|(who, _)| *who != Contender::Debezium);
                self.outbox = Outbox::new(&self.options.binary).await?;
            }
        }
        print!("{}", report::markdown(&self.results, Some(&self.origin)));
        ensure!(failed == 0, "{failed} of the cases failed");
        Ok(())
    }

    fn record(&mut self, key: Key, sample: Sample) -> Result<()> {
        self.say(&format!("{}: {}", key.join(", "), report::one_line(&sample)));
        self.results.add(key, &self.origin, sample);
        self.results.save(&self.options.results)
    }

    fn say(&self, news: &str) {
        eprintln!("[{:4}s] {news}", self.began.elapsed().as_secs());
    }
}

async fn describe_machine() -> Result<String> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'));
        Ok(value.map_or(std::env::consts::ARCH, |(_, value)| value.trim()).to_owned())
    };
    let (cores, processor) = (std::thread::available_parallelism()?, field("/proc/cpuinfo", "model name")?);
    let gigabytes = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse::<f64>()? / 1024.0 / 1024.0;
    let postgres: String = Database::server().await?.value("SELECT split_part(version(), ' ', 2)").await?;
    Ok(format!("{cores} cores ({processor}), {gigabytes:.0} GiB of memory, PostgreSQL {postgres}"))
}
