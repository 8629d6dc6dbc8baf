//! How many messages the broker may push to a worker before any is acknowledged.
//!
//! Too many would fill the worker's memory, or wait past the broker's `consumer_timeout` and be delivered again and
//! again. So a worker starts small, and then takes no more than it has lately handled in a couple of minutes.

use std::time::{Duration, Instant};

use lapin::{Channel, Connection, ExchangeKind, options::ExchangeDeclareOptions, types::ShortString};

use super::connect::{ACCESS_REFUSED, NOT_FOUND, reply_code, unless_refused};

/// The prefetch is always one of these.
const STEPS: [u16; 4] = [16, 80, 400, 2000];
pub(super) const SMALLEST: u16 = STEPS[0];
pub(super) const LARGEST: u16 = STEPS[3];
/// Only large messages bring it below this, which keeps slow handlers busy side by side.
const LEAST_BY_RATE: usize = 80;
const MOST_BYTES: usize = 64 << 20;
const PERIOD: Duration = Duration::from_mins(2);

/// Counts the messages that a worker has handled.
pub(super) struct Rate {
    since: Instant,
    in_this_period: usize,
    in_last_period: usize,
}

impl Rate {
    /// Until a period has passed, the worker is trusted with the prefetch that it starts with.
    pub fn new(prefetch: u16) -> Self {
        Self { since: Instant::now(), in_this_period: 0, in_last_period: prefetch.into() }
    }

    pub fn count(&mut self, handled: usize) {
        if self.since.elapsed() >= PERIOD {
            *self = Self { since: Instant::now(), in_this_period: 0, in_last_period: self.in_this_period };
        }
        self.in_this_period += handled;
    }

    /// The prefetch that fits this rate, and messages of this many bytes.
    pub fn prefetch(&self, typical_size: usize) -> u16 {
        let by_rate = self.in_this_period.max(self.in_last_period).max(LEAST_BY_RATE);
        let most = by_rate.min(MOST_BYTES / typical_size.max(1));
        STEPS.into_iter().rfind(|&step| usize::from(step) <= most).unwrap_or(SMALLEST)
    }
}

/// The active worker's prefetch, recorded on the broker for its successor.
///
/// A quorum queue puts returned messages behind those returned earlier. So order survives two deaths in a row only if
/// each worker starts by taking all that the last one may have left. The record is an unused exchange for each step
/// up to the prefetch, because every node of a cluster knows of it and it costs nothing to keep.
pub(super) struct Record(Vec<(u16, ShortString)>);

impl Record {
    /// The record of a queue and the prefetch in it, or `None` if this login may not keep one.
    pub async fn open(connection: &Connection, queue: &ShortString) -> lapin::Result<Option<(Self, u16)>> {
        let names =
            STEPS.map(|step| ShortString::try_new(format!("{queue}.prefetch-{step}")).ok().map(|it| (step, it)));
        let Some(names) = names.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let spare = connection.create_channel().await?;
        if unless_refused(ACCESS_REFUSED, declare(&spare, &names[0].1, false).await)?.is_none() {
            return Ok(None);
        }
        let mut prefetch = SMALLEST;
        for (step, name) in &names[1..] {
            match declare(&spare, name, true).await {
                Ok(()) => prefetch = *step,
                Err(error) if reply_code(&error) == Some(NOT_FOUND) => break,
                Err(error) if reply_code(&error) == Some(ACCESS_REFUSED) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(Some((Self(names), prefetch)))
    }

    /// The worker may have no more than `prefetch` messages when it calls this.
    pub async fn set(&self, channel: &Channel, prefetch: u16) -> lapin::Result<()> {
        for (_, name) in self.0.iter().filter(|(step, _)| *step <= prefetch) {
            declare(channel, name, false).await?;
        }
        for (_, name) in self.0.iter().rev().filter(|(step, _)| *step > prefetch) {
            channel.exchange_delete(name.clone(), <_>::default()).await?;
        }
        Ok(())
    }
}

async fn declare(channel: &Channel, name: &ShortString, passive: bool) -> lapin::Result<()> {
    let options = ExchangeDeclareOptions { passive, durable: true, internal: true, ..<_>::default() };
    channel.exchange_declare(name.clone(), ExchangeKind::Fanout, options, <_>::default()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefetch_follows_the_rate_and_the_size() {
        let mut rate = Rate::new(SMALLEST);
        assert_eq!(rate.prefetch(100), 80);
        rate.count(5000);
        assert_eq!([100, 100_000, 16 << 20].map(|size| rate.prefetch(size)), [2000, 400, 16]);
        for expected in [2000, 80] {
            rate.since -= PERIOD;
            rate.count(10);
            assert_eq!(rate.prefetch(100), expected);
        }
    }
}
