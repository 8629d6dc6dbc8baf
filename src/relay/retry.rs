//! How long to wait before trying again.

use std::time::Duration;

use crate::config::Retry;

/// The wait after an event's `attempts`-th rejection, or `None` when that makes it DEAD.
pub(super) fn delay_after(retry: &Retry, attempts: u32) -> Option<Duration> {
    let doubled = retry.initial_delay.saturating_mul(2u32.saturating_pow(attempts.saturating_sub(1)));
    (attempts < retry.max_attempts.get().into()).then(|| doubled.min(retry.max_delay))
}

/// The pause before the next round of a background search that `took` this long. On a large or bloated table such a
/// search gets a hundredth of the time, but it is never put off for long.
pub(super) fn paced(usual: Duration, took: Duration) -> Duration {
    (took * 100).clamp(usual, Duration::from_secs(15))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_default_schedule() {
        let delays: Vec<_> = (1..=10).map(|n| delay_after(&Retry::default(), n).map(|delay| delay.as_secs())).collect();
        assert_eq!(delays[..9], [2, 4, 8, 16, 32, 60, 60, 60, 60].map(Some));
        assert_eq!(delays[9], None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn delays_rise_to_the_cap_and_end_at_the_last_attempt(initial: u32, max: u32, max_attempts in 1..200u16) {
            let (initial_delay, max_delay) = (Duration::from_millis(initial.into()), Duration::from_millis(max.into()));
            let retry = Retry { max_attempts: max_attempts.try_into().unwrap(), initial_delay, max_delay };
            let delays: Vec<_> = (1..).map_while(|attempts| delay_after(&retry, attempts)).collect();
            prop_assert_eq!(delays.len(), usize::from(max_attempts) - 1);
            prop_assert!(delays.is_sorted() && delays.iter().all(|delay| *delay <= max_delay));
        }
    }
}
