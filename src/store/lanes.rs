//! Leases on lanes.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Store, interval};
use crate::{Result, db::json_literal, report::Report};

pub(crate) const LANE_COUNT: usize = 64;

/// Neighbouring lanes. Their aggregate keys are one range, which an index can test without visiting a row.
pub(crate) type Lanes = Range<usize>;

/// Where a relay sends events. Relays that differ in this do not work at the same time.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Targets {
    pub routes: serde_json::Value,
    /// Each destination's address, with no login.
    pub destinations: BTreeMap<String, String>,
}

/// What a relay asks for when it renews its lease.
#[derive(Clone, Debug)]
pub(crate) struct Heartbeat {
    pub lease: Duration,
    /// Whether it can reach any destination, and so wants a share.
    pub is_able: bool,
    /// It claims those of these lanes that are free.
    pub wanted: Lanes,
    /// It keeps these too, and frees all others.
    pub busy: Lanes,
}

#[derive(Debug, Deserialize)]
pub(crate) struct HeartbeatReply {
    /// This relay's place among the live relays that want a share, if it is one of them.
    pub rank: Option<usize>,
    pub peers: usize,
    pub owned: Vec<usize>,
    /// Why it may take no lane.
    pub standby: Option<String>,
    pub now: Timestamp,
}

/// The lowest and the highest aggregate key of `lanes`, as two SQL arguments.
pub(super) fn key_bounds(lanes: &Lanes) -> String {
    let first_key = |lane: usize| (lane as i128 - 32) << 58;
    format!("'{}'::bigint, '{}'::bigint", first_key(lanes.start), first_key(lanes.end) - 1)
}

impl Store {
    /// Renews the lease. The outbox remembers a `retention` that is given.
    pub(crate) async fn heartbeat(
        &self,
        relay: Uuid,
        Heartbeat { lease, is_able, wanted, busy }: &Heartbeat,
        report: &Report,
        targets: &Targets,
        retention: Option<Duration>,
    ) -> Result<HeartbeatReply> {
        let range = |lanes: &Lanes| format!("int4range({}, {})", lanes.start, lanes.end);
        let (lease, retention, wanted, busy) =
            (interval(Some(*lease)), interval(retention), range(wanted), range(busy));
        let (report, targets) = (json_literal(report), json_literal(targets));
        let reply = self.ask(format_args!(
            "heartbeat('{relay}'::uuid, {lease}, {is_able}, {report}::jsonb, {targets}::jsonb, {retention}, {wanted}, {busy})"
        ));
        reply.await
    }

    /// Frees the relay's lanes at once, because nobody then holds their lease. It calls no function, so that a relay
    /// can do it after another release has replaced them.
    pub(crate) async fn leave(&self, relay: Uuid) -> Result<()> {
        let sql = "DELETE FROM outbox.relays WHERE id = '$relay'; UPDATE outbox.lanes SET owner = NULL WHERE owner = '$relay'";
        self.database.call(&self.schema.render(sql, &[("relay", &relay.to_string())])).await.map(drop)
    }
}
