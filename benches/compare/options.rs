//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, value_parser};

use crate::{cases::Case, support::Kind};

/// Measures outboxd against Debezium, the textbook dispatcher and each broker's own limit
#[derive(Parser, Clone)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
pub struct Options {
    /// What to measure [default: everything]
    pub cases: Vec<Case>,
    /// Leave the other contenders out; ratios then use their stored figures
    #[arg(long, value_delimiter = ',', value_name = "CONTENDERS")]
    pub only: Vec<Family>,
    /// Use these in place of each case's own choice
    #[arg(long, value_delimiter = ',')]
    pub brokers: Vec<Kind>,
    /// How often to measure each figure, whose median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    pub runs: u64,
    /// The backlog of the plain drain; other backlogs and the warm-ups are in proportion
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1000..))]
    pub events: u64,
    /// The size of the large table
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(1000..))]
    pub rows: u64,
    /// How long each measurement under steady load lasts
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    pub window: Duration,
    /// The silence of the case `idle`
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    pub silence: Duration,
    /// How long the case `snapshot` holds its snapshot before it measures
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub hold: Duration,
    /// The length of the case `soak`
    #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
    pub soak: Duration,
    /// Only count what arrived, without reading it back; such figures cannot be published
    #[arg(long)]
    pub count_only: bool,
    /// One more connector property for Debezium
    #[arg(long, value_name = "NAME=VALUE")]
    pub debezium: Vec<String>,
    /// The outboxd to measure, in place of a new release build
    #[arg(long, default_value = env!("CARGO_BIN_EXE_outboxd"), hide_default_value = true, value_name = "PATH")]
    pub binary: PathBuf,
    /// Keep the servers and loaded tables in this folder, or use those that are there
    #[arg(long, value_name = "FOLDER")]
    pub stack: Option<PathBuf>,
    /// Use debug builds, to try the benchmark itself
    #[arg(long)]
    pub debug: bool,
    /// The file of results; each figure measured replaces the one stored
    #[arg(long, default_value = "target/bench/results.json", value_name = "FILE")]
    pub results: PathBuf,
    /// Measure nothing, and print all stored results
    #[arg(long, conflicts_with = "cases")]
    pub report: bool,
    /// Measure nothing, and write the stored results into docs/benchmarks.md
    #[arg(long, conflicts_with = "cases")]
    pub publish: bool,
}

/// A contender, in any of its configurations.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Family {
    Outboxd,
    Debezium,
    Textbook,
    Limit,
}

impl Options {
    pub fn includes(&self, family: Family) -> bool {
        self.only.is_empty() || self.only.contains(&family)
    }

    pub fn brokers_or(&self, usual: &[Kind]) -> Vec<Kind> {
        if self.brokers.is_empty() { usual.to_vec() } else { self.brokers.clone() }
    }

    /// A backlog that is `events` at the default size, scaled as `--events` says.
    pub fn scaled(&self, events: u64) -> u64 {
        (events * self.events / 1_000_000).max(20)
    }

    /// A size that a target names. It shrinks in proportion below `--events 300000`, and never grows.
    pub fn up_to(&self, size: u64) -> u64 {
        (size * self.events / 300_000).clamp(20, size)
    }

    /// [`Self::scaled`] for a broker. RabbitMQ takes about a twentieth as many events in the same time.
    pub fn backlog(&self, broker: Kind, events: u64) -> u64 {
        self.scaled(if broker == Kind::RabbitMq { events / 20 } else { events })
    }
}
