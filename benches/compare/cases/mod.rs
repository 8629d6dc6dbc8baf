//! What is measured.

mod adverse;
mod backlogs;
mod calls;
mod commands;
pub mod fan_out;
pub mod isolation;
mod latency;
pub mod long_writers;

pub use adverse::{NO_SNAPSHOT, OLD_SNAPSHOT, PLAIN};
use anyhow::Result;
use clap::ValueEnum;

use crate::Bench;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Case {
    /// A backlog to each broker, with every contender
    Drain,
    /// 300,000 events against the textbook dispatcher
    Textbook,
    /// Commit to consumer at 100 and 2,000 events/s
    Latency,
    /// 1 KB, 16 KB and 512 KB payloads
    Payloads,
    /// One aggregate
    Hot,
    /// The first event after a silence, and the CPU used meanwhile
    Idle,
    /// 1, 3 and 20 relays
    Replicas,
    /// Commits of 32 writers, against a plain table
    Writers,
    /// A backlog to two healthy destinations
    FanOut,
    /// The same with one behind a link of 100 KB/s
    SlowLink,
    /// The same with one down, and then its catch-up
    Outage,
    /// How long a healthy event waits behind each kind of trouble
    Isolation,
    /// Commit to consumer with 200 long transactions, 30 ms from the database
    LongWriters,
    /// Light load under a snapshot that still sees 75,000 released holds
    ReleasedHolds,
    /// With a million events held behind a DEAD one
    Held,
    /// With an old snapshot open
    Snapshot,
    /// With the large table waiting; also times the commands on it
    Waiting,
    /// With the large table as history; also times the commands on it
    History,
    /// The commands on a small table; start-up, replay and purge
    Commands,
    /// Commits into an adopted table, against the same table before; a backfill
    Adopt,
    /// enqueue and inbox.claim
    Calls,
    /// The inbox workers (benches/workers.rs)
    Workers,
    /// Steady load with retention running
    Soak,
}

impl Case {
    pub async fn run(self, bench: &mut Bench) -> Result<()> {
        match self {
            Self::Drain => backlogs::plain(bench).await,
            Self::Textbook => backlogs::textbook(bench).await,
            Self::Latency => latency::under_load(bench).await,
            Self::Payloads => backlogs::payloads(bench).await,
            Self::Hot => backlogs::hot(bench).await,
            Self::Idle => latency::after_silence(bench).await,
            Self::Replicas => backlogs::replicas(bench).await,
            Self::Writers => calls::writers(bench).await,
            Self::FanOut => fan_out::healthy(bench).await,
            Self::SlowLink => fan_out::slow_link(bench).await,
            Self::Outage => fan_out::outage(bench).await,
            Self::Isolation => isolation::run(bench).await,
            Self::LongWriters => long_writers::run(bench).await,
            Self::ReleasedHolds => adverse::released_holds(bench).await,
            Self::Held => adverse::held(bench).await,
            Self::Snapshot => adverse::snapshot(bench).await,
            Self::Waiting => adverse::waiting(bench).await,
            Self::History => adverse::history(bench).await,
            Self::Commands => commands::run(bench).await,
            Self::Adopt => {
                calls::adopted_writers(bench).await?;
                commands::adopt(bench, 1000).await?;
                commands::adopt(bench, bench.options.events).await
            }
            Self::Calls => calls::single(bench).await,
            Self::Workers => calls::workers(bench).await,
            Self::Soak => latency::soak(bench).await,
        }
    }
}
