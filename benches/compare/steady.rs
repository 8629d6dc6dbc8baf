//! Steady load: events committed one at a time, and how long each takes to reach a consumer.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::PgConnection;
use tokio::time::sleep_until;

use crate::{
    broker::{Consumer, Topic},
    database::{Database, INSERT, write},
    meter::Meter,
    results::Sample,
    workload::{Expected, Shape},
};

/// Enough to keep up while commits wait for the disk. It divides the aggregates, so that each has one writer.
const WRITERS: u64 = 8;
/// Events per second, wherever a case needs load and names no rate.
pub const BUSY: u64 = 2000;

pub struct Steady {
    writers: Vec<PgConnection>,
    consumer: Consumer,
    next: u64,
    pub meter: Meter,
}

impl Steady {
    /// Begins with load that is not measured, so that every connection on the way is open.
    pub async fn begin(database: &mut Database, topic: &Topic, relays: Vec<u32>) -> Result<Self> {
        let meter = Meter::new(topic.broker).watching(relays);
        let writers = try_join_all((0..WRITERS).map(|_| database.connect())).await?;
        let mut steady = Self { writers, consumer: topic.consumer(), next: database.next_number().await?, meter };
        steady.send(1, BUSY).await?;
        steady.measure(BUSY, Duration::from_secs(1)).await?;
        Ok(steady)
    }

    pub async fn measure(&mut self, rate: u64, length: Duration) -> Result<Sample> {
        let events = ((rate as f64 * length.as_secs_f64()) as u64).max(1);
        let start = self.meter.read()?;
        let mut latencies = self.send(events, rate).await?;
        let end = self.meter.read()?;
        latencies.sort_by(f64::total_cmp);
        let percentile = |percent: usize| latencies[(latencies.len() - 1) * percent / 100];
        let achieved = events as f64 / (end.at - start.at).as_secs_f64();
        Ok(end.load_since(start).and([("load", achieved), ("p50_ms", percentile(50)), ("p99_ms", percentile(99))]))
    }

    /// Writes events, checks that they arrive, and returns the milliseconds from each commit to the consumer.
    pub async fn send(&mut self, events: u64, rate: u64) -> Result<Vec<f64>> {
        let numbers = self.next..self.next + events;
        self.next = numbers.end;
        // At random moments, so that no poller can fall into step with them.
        let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(numbers.start));
        let length = Duration::from_secs_f64(events as f64 / rate as f64);
        let mut due: Vec<_> = numbers.clone().map(|_| began + length.mul_f64(random.f64())).collect();
        due.sort();

        let (due, first) = (&due, numbers.start);
        let writers = self.writers.iter_mut().enumerate().map(|(writer, connection)| async move {
            let mut commits = Vec::new();
            for index in (writer..due.len()).step_by(WRITERS as usize) {
                sleep_until(due[index].into()).await;
                write(connection, INSERT, &Shape::PLAIN.event(first + index as u64)).await?;
                commits.push(Instant::now());
            }
            anyhow::Ok(commits)
        });
        let commits = try_join_all(writers).await?;
        let arrivals = self.consumer.take(events).await?;
        Expected::all(Shape::PLAIN, numbers).check(&arrivals)?;
        let committed = |index: u64| commits[(index % WRITERS) as usize][(index / WRITERS) as usize];
        let waits = arrivals.iter().map(|arrival| arrival.at.duration_since(committed(arrival.number - first)));
        Ok(waits.map(|wait| wait.as_secs_f64() * 1000.0).collect())
    }
}
