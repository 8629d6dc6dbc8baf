//! Measurements, kept in a file so that cases can be run one at a time.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path, time::Duration};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// The figures of one run, by name.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Sample(pub BTreeMap<String, f64>);

impl Sample {
    /// A time in milliseconds, or `None` if the wait was given up after `limit`.
    pub fn time(figure: &str, time: Option<Duration>, limit: Duration) -> Self {
        let ms = time.unwrap_or(limit).as_secs_f64() * 1000.0;
        let sample = Self::from([(figure, ms)]);
        if time.is_some() { sample } else { sample.and([(format!("{figure}_over").as_str(), ms)]) }
    }

    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }
}

impl<const N: usize> From<[(&str, f64); N]> for Sample {
    fn from(figures: [(&str, f64); N]) -> Self {
        Self(figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

/// Names a series: its case, its broker or table, and its contender or command.
pub type Key<'a> = [&'a str; 3];

/// The runs of one contender in one case.
#[derive(Deserialize, Serialize)]
pub struct Series {
    pub key: [String; 3],
    pub origin: Origin,
    pub runs: Vec<Sample>,
}

/// The call of `scripts/bench` that a series comes from.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Origin {
    pub started: String,
    pub machine: String,
    /// Whether it used release builds and read every message back.
    pub publishable: bool,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Results {
    pub series: Vec<Series>,
    /// What benches/workers.rs printed.
    pub workers: Option<(Origin, String)>,
}

impl Results {
    pub fn load(path: &Path) -> Result<Self> {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            read => serde_json::from_slice(&read?).with_context(|| format!("{} holds no results", path.display())),
        }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Adds a run. The first from a new origin replaces those before it.
    pub fn add(&mut self, key: Key, origin: &Origin, sample: Sample) {
        let fresh = |sample| Series { key: key.map(str::to_owned), origin: origin.clone(), runs: vec![sample] };
        match self.series.iter_mut().find(|series| series.key == key) {
            Some(series) if series.origin == *origin => series.runs.push(sample),
            Some(series) => *series = fresh(sample),
            None => self.series.push(fresh(sample)),
        }
    }

    pub fn get(&self, key: Key) -> Option<&Series> {
        self.series.iter().find(|series| series.key == key)
    }
}

impl Series {
    /// One figure of every run, lowest first.
    pub fn values(&self, figure: &str) -> Vec<f64> {
        let mut values: Vec<_> = self.runs.iter().filter_map(|run| run.0.get(figure).copied()).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// Whether the median is only a lower bound, because the wait for it was given up.
    pub fn is_over(&self, figure: &str) -> bool {
        self.values(&format!("{figure}_over")).len() * 2 >= self.runs.len()
    }

    pub fn median(&self, figure: &str) -> Option<f64> {
        let values = self.values(figure);
        Some(f64::midpoint(*values.get(values.len() / 2)?, values[(values.len() - 1) / 2]))
    }
}
