//! How much may be under way to one destination.
//!
//! What is under way cannot be taken back when the relay stops or gives its lanes up, and is sent again if the
//! connection fails. So the window doubles with each round of prompt acknowledgements, and halves with each round of
//! late ones.

use std::time::Duration;

const PROMPT: Duration = Duration::from_millis(500);
const LATE: Duration = Duration::from_millis(1500);
/// What a message costs a broker apart from its bytes.
const PER_MESSAGE: usize = 1 << 10;
const SMALLEST: usize = 32 << 10;
const INITIAL: usize = 256 << 10;
const LARGEST: usize = 32 << 20;

pub(super) struct SendWindow {
    under_way: usize,
    allowance: usize,
    /// The most that has been under way since the window was last empty.
    peak: usize,
}

impl Default for SendWindow {
    fn default() -> Self {
        Self { under_way: 0, allowance: INITIAL, peak: 0 }
    }
}

impl SendWindow {
    pub fn has_room(&self) -> bool {
        self.under_way < self.allowance
    }

    pub fn sent(&mut self, size: usize) {
        let peak = if self.under_way == 0 { 0 } else { self.peak };
        self.under_way += size + PER_MESSAGE;
        self.peak = peak.max(self.under_way);
    }

    /// Notes an answer, and how long it took if it is an acknowledgement.
    pub fn answered(&mut self, size: usize, acked_after: Option<Duration>) {
        let cost = size + PER_MESSAGE;
        self.under_way -= cost;
        match acked_after {
            // Calm traffic proves nothing about a burst, so the window grows only while it is in use.
            Some(wait) if wait < PROMPT && self.allowance < 2 * self.peak => {
                self.allowance = (self.allowance + cost).min(LARGEST);
            }
            Some(wait) if wait > LATE => self.allowance = self.allowance.saturating_sub(cost / 2).max(SMALLEST),
            _ => {}
        }
    }

    /// Starts again from one message. If an event has caused the failure, it takes fewer with it each time, until it
    /// is the first to go.
    pub fn restart(&mut self) {
        self.allowance = 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends all that is allowed to a broker that takes `each` for a message, and returns how long the last waited.
    fn round(window: &mut SendWindow, each: Duration) -> Duration {
        let sent = std::iter::from_fn(|| window.has_room().then(|| window.sent(256))).count() as u32;
        (1..=sent).for_each(|position| window.answered(256, Some(each * position)));
        each * sent
    }

    #[test]
    fn a_slow_broker_is_given_a_few_seconds_of_work_and_a_fast_one_gets_all() {
        let (mut slow, mut fast) = (SendWindow::default(), SendWindow::default());
        for _ in 0..50 {
            assert!(round(&mut slow, Duration::from_millis(10)) < Duration::from_secs(4));
            round(&mut fast, Duration::from_micros(10));
        }
        assert_eq!(fast.allowance, LARGEST);
    }

    #[test]
    fn calm_traffic_does_not_widen_the_window() {
        let mut window = SendWindow::default();
        for _ in 0..10_000 {
            window.sent(4096);
            window.answered(4096, Some(Duration::from_millis(1)));
        }
        assert_eq!(window.allowance, INITIAL);
    }
}
