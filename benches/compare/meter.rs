//! CPU time and memory, from /proc.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};

use crate::{
    results::Sample,
    support::{Kind, Stack},
};

/// The unit of /proc/PID/stat on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// Watches a contender's processes, the database and the broker.
pub struct Meter {
    relays: Vec<u32>,
    database: u32,
    broker: u32,
}

/// Seconds of CPU used so far.
#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    relay: f64,
    database: f64,
    broker: f64,
}

impl Meter {
    pub fn new(broker: Kind) -> Self {
        let pid = |service| Stack::shared().pid(service).as_raw().unsigned_abs();
        Self { relays: Vec::new(), database: pid("postgres"), broker: pid(broker.name()) }
    }

    /// Names the contender's processes, once they have been started.
    pub fn watching(self, relays: Vec<u32>) -> Self {
        Self { relays, ..self }
    }

    pub fn check_alive(&self) -> Result<()> {
        for &pid in &self.relays {
            ensure!(Stat::of(pid).is_some_and(|stat| stat.alive), "the contender has exited");
        }
        Ok(())
    }

    pub fn read(&self) -> Result<Reading> {
        let at = Instant::now();
        let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let all: Vec<_> = pids.filter_map(Stat::of).collect();
        let family = |pid: u32| -> f64 {
            all.iter().filter(|stat| stat.pid == pid || stat.parent == pid).map(Stat::seconds).sum()
        };
        let relay = self.relays.iter().copied().map(family).sum();
        Ok(Reading { at, relay, database: family(self.database), broker: family(self.broker) })
    }

    /// The most that any one of the contender's processes has held since it started.
    pub fn peak_megabytes(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    pub fn threads(&self) -> u32 {
        self.relays.iter().filter_map(|&pid| Stat::of(pid)).map(|stat| stat.threads).sum()
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        self.relays.iter().try_fold(0.0, |most: f64, pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the contender has exited")?;
            Ok(most.max(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6))
        })
    }
}

impl Reading {
    pub fn per_event_since(self, start: Self, events: u64) -> Sample {
        let micros = |seconds: f64| seconds * 1e6 / events.max(1) as f64;
        Sample::from([
            ("relay_us", micros(self.relay - start.relay)),
            ("database_us", micros(self.database - start.database)),
            ("broker_us", micros(self.broker - start.broker)),
        ])
    }

    /// In per cent of one core.
    pub fn load_since(self, start: Self) -> Sample {
        let percent = |seconds: f64| seconds * 100.0 / (self.at - start.at).as_secs_f64();
        let (relay, database) = (percent(self.relay - start.relay), percent(self.database - start.database));
        Sample::from([("relay_cpu", relay), ("database_cpu", database), ("cpu", relay + database)])
    }
}

struct Stat {
    pid: u32,
    parent: u32,
    alive: bool,
    threads: u32,
    own_ticks: f64,
    /// Of children that have ended, such as PostgreSQL's backends and vacuum workers.
    reaped_ticks: f64,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let sum = |first: usize| Some(fields[first].parse::<f64>().ok()? + fields[first + 1].parse::<f64>().ok()?);
        let (parent, threads) = (fields[1].parse().ok()?, fields[17].parse().ok()?);
        Some(Self { pid, parent, alive: fields[0] != "Z", threads, own_ticks: sum(11)?, reaped_ticks: sum(13)? })
    }

    fn seconds(&self) -> f64 {
        // Ticks are too coarse for a nearly idle backend. The scheduler counts nanoseconds, but for one thread only.
        let exact = (self.threads == 1).then(|| fs::read_to_string(format!("/proc/{}/schedstat", self.pid)).ok());
        let nanoseconds = exact.flatten().and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
        nanoseconds.map_or(self.own_ticks / TICKS_PER_SECOND, |own| own / 1e9) + self.reaped_ticks / TICKS_PER_SECOND
    }
}
