//! This relay's share of the lanes.

use std::time::{Duration, Instant};

use crate::store::{HeartbeatReply, LANE_COUNT, Lanes};

/// With a heartbeat's interval on top, how long the lanes of a dead relay stay idle.
pub(super) const LEASE: Duration = Duration::from_secs(7);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// While it waits for another relay to hand lanes over.
const EAGER_HEARTBEAT: Duration = Duration::from_millis(200);

pub(super) struct Lease {
    /// Its fair share.
    pub wanted: Lanes,
    owned: Lanes,
    expires_at: Instant,
    /// `None` while a heartbeat is under way.
    pub beat_at: Option<Instant>,
    /// Whether something changed after the heartbeat under way was sent.
    has_news: bool,
}

impl Lease {
    pub fn new(now: Instant) -> Self {
        Self { wanted: 0..0, owned: 0..0, expires_at: now, beat_at: Some(now), has_news: false }
    }

    /// The lanes to work on.
    pub fn lanes(&self, now: Instant) -> Lanes {
        if now < self.expires_at { self.owned.clone() } else { 0..0 }
    }

    pub fn expires_at(&self) -> Instant {
        self.expires_at
    }

    /// Gives the lease up before its time.
    pub fn forfeit(&mut self, now: Instant) {
        self.expires_at = now;
    }

    /// Brings the next heartbeat forward, because there is news for the other relays.
    pub fn beat_soon(&mut self, now: Instant) {
        self.has_news = self.beat_at.is_none();
        self.beat_at = self.beat_at.map(|_| now);
    }

    /// Notes the answer to a heartbeat sent at `sent`, or that there was none.
    pub fn observe(&mut self, beat: Option<&HeartbeatReply>, sent: Instant, now: Instant) {
        let Some(beat) = beat else {
            self.beat_at = Some(now + HEARTBEAT);
            return;
        };
        let wanted = if beat.standby.is_some() { 0..0 } else { share(beat.rank, beat.peers) };
        self.owned = longest_run(beat.owned.iter().copied().filter(|lane| wanted.contains(lane)));
        self.expires_at = sent + LEASE;
        let wait = match () {
            () if std::mem::take(&mut self.has_news) || wanted != self.wanted => Duration::ZERO,
            () if wanted != self.owned => EAGER_HEARTBEAT,
            () => HEARTBEAT,
        };
        (self.wanted, self.beat_at) = (wanted, Some(now + wait));
    }
}

/// The lanes of the relay at `rank` among `peers`. When no relay can reach a destination, any may take them all,
/// because somebody must still do the chores.
fn share(rank: Option<usize>, peers: usize) -> Lanes {
    let lanes = match rank {
        _ if peers == 0 => 0..LANE_COUNT,
        Some(rank) => rank * LANE_COUNT / peers..(rank + 1) * LANE_COUNT / peers,
        None => 0..0,
    };
    if lanes.is_empty() { 0..0 } else { lanes }
}

/// In the middle of a handover a relay may own lanes that are not neighbours. The others wait that moment.
fn longest_run(rising: impl Iterator<Item = usize>) -> Lanes {
    let (mut longest, mut run) = (0..0, 0..0);
    for lane in rising {
        run = if lane == run.end { run.start..lane + 1 } else { lane..lane + 1 };
        if run.len() > longest.len() {
            longest = run.clone();
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_every_lane_once_and_differ_by_at_most_one() {
        for peers in 1..=2 * LANE_COUNT {
            let shares: Vec<_> = (0..peers).map(|rank| share(Some(rank), peers)).collect();
            assert!(shares.iter().cloned().flatten().eq(0..LANE_COUNT));
            assert!(shares.iter().all(|lanes| lanes.len().abs_diff(LANE_COUNT / peers) <= 1));
        }
    }

    #[test]
    fn the_longest_run_is_found() {
        assert_eq!(longest_run([1, 2, 5, 6, 7, 9].into_iter()), 5..8);
        assert_eq!(longest_run(std::iter::empty()), 0..0);
    }
}
