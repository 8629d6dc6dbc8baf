//! The events that every contender carries, and the check that they arrived.

use std::{collections::HashSet, ops::Range, sync::LazyLock, time::Instant};

use anyhow::{Context, Result, ensure};
use outboxd::Event;
use serde::{Deserialize, Serialize};

/// The headers of `outboxd`'s own format.
const HEADERS: usize = 8;
const NUMBER: Range<usize> = 5..15;
const LARGEST_PAYLOAD: usize = 1 << 20;

/// What the events of a case look like.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Shape {
    pub bytes: usize,
    pub aggregates: u64,
}

impl Shape {
    pub const PLAIN: Self = Self { bytes: 256, aggregates: 10_000 };
    pub const HOT: Self = Self { aggregates: 1, ..Self::PLAIN };

    /// The event with this number. Its payload carries the number, and is filled up with random digits.
    pub fn event(self, number: u64) -> Event {
        static FILLER: LazyLock<String> = LazyLock::new(|| {
            let mut random = fastrand::Rng::with_seed(1);
            (0..16 * LARGEST_PAYLOAD).map(|_| random.digit(16)).collect()
        });
        let mut payload = format!(r#"{{"n":{number:>10},"filler":""#);
        let start = number as usize * self.bytes % (FILLER.len() - LARGEST_PAYLOAD);
        payload.push_str(&FILLER[start..start + self.bytes - payload.len() - 2]);
        payload.push_str(r#""}"#);
        Event {
            id: uuid::Uuid::now_v7().to_string(),
            event_type: "order.placed".into(),
            // Its own type keeps a lone aggregate apart from the others in one table.
            aggregate_type: if self.aggregates == 1 { "hot" } else { "order" }.into(),
            aggregate_id: (number % self.aggregates).to_string(),
            schema_version: 1,
            sequence: Some(number as i64),
            content_type: "application/json".into(),
            created_at: Some(jiff::Timestamp::now()),
            headers: Vec::new(),
            payload: Some(payload.into()),
        }
    }
}

pub fn payload_text(event: &Event) -> &str {
    str::from_utf8(event.payload.as_deref().unwrap_or_default()).expect("generated payloads are ASCII")
}

/// A message, as a consumer saw it.
pub struct Arrival {
    pub number: u64,
    pub at: Instant,
    bytes: usize,
}

impl Arrival {
    pub fn now(payload: &[u8], headers: usize) -> Result<Self> {
        ensure!(headers == HEADERS, "a message has {headers} headers and not {HEADERS}");
        let number = payload.get(NUMBER).and_then(|digits| str::from_utf8(digits).ok()?.trim_start().parse().ok());
        Ok(Self { number: number.context("a payload has no number")?, at: Instant::now(), bytes: payload.len() })
    }
}

/// Drops each message that had arrived before, and returns how many those were. Only a fault excuses a repeat.
pub fn drop_repeats(arrivals: &mut Vec<Arrival>) -> f64 {
    let (all, mut seen) = (arrivals.len(), HashSet::new());
    arrivals.retain(|arrival| seen.insert(arrival.number));
    (all - arrivals.len()) as f64
}

/// What must arrive.
pub struct Expected {
    pub shape: Shape,
    pub numbers: Range<u64>,
    /// How many of `numbers`: fewer than all when a drain is stopped early.
    pub count: u64,
    pub ordered: bool,
}

impl Expected {
    pub fn all(shape: Shape, numbers: Range<u64>) -> Self {
        Self { shape, count: numbers.end - numbers.start, numbers, ordered: true }
    }

    /// For a run that was ended early, so that any number of them may have arrived.
    pub fn check_part(self, arrivals: &[Arrival]) -> Result<()> {
        Self { count: arrivals.len() as u64, ..self }.check(arrivals)
    }

    /// A duplicate is as wrong as a loss.
    pub fn check(&self, arrivals: &[Arrival]) -> Result<()> {
        ensure!(arrivals.len() as u64 == self.count, "{} messages arrived for {} events", arrivals.len(), self.count);
        let mut seen = vec![false; (self.numbers.end - self.numbers.start) as usize];
        let mut latest = vec![None; self.shape.aggregates as usize];
        for &Arrival { number, bytes, .. } in arrivals {
            ensure!(self.numbers.contains(&number), "event {number} arrived, and was not expected");
            ensure!(bytes == self.shape.bytes, "event {number} arrived with {bytes} bytes");
            let repeated = std::mem::replace(&mut seen[(number - self.numbers.start) as usize], true);
            ensure!(!repeated, "event {number} arrived twice");
            let before = latest[(number % self.shape.aggregates) as usize].replace(number);
            ensure!(
                !self.ordered || before < Some(number),
                "event {number} arrived after a later one of its aggregate"
            );
        }
        Ok(())
    }
}
