//! Whether Redis keeps what it acknowledges, and whether anybody reads it.

use std::collections::BTreeSet;

use super::{
    inspect::{Primary, Stream, primaries, streams},
    settings::Redis,
};
use crate::{
    Result,
    finding::{Finding, Severity, listed},
};

const STREAM_FAULTS: [(Stream, Severity, &str, &str); 3] = [
    (Stream::WrongType, Severity::Error, "the key is not a stream", "delete or rename it, or change the route's topic"),
    (
        Stream::Unread,
        Severity::Warning,
        "no consumer group reads it",
        "start its consumer, or: XGROUP CREATE STREAM GROUP 0 MKSTREAM",
    ),
    (Stream::Hidden, Severity::Unchecked, "its consumer groups could not be listed", "add +xinfo to this user's ACL"),
];

pub(crate) async fn check(settings: &Redis, topics: &BTreeSet<String>) -> Result<Vec<Finding>> {
    let mut findings = durability(settings).await?;
    let states = streams(settings, topics.iter()).await?;
    for (fault, severity, problem, fix) in STREAM_FAULTS {
        if states.contains(&fault) {
            let names = topics.iter().zip(&states).filter(|(_, state)| **state == fault).map(|(name, _)| name);
            findings.push(severity.finding(format!("stream {}: {problem}", listed(names)), fix));
        }
    }
    Ok(findings)
}

/// The settings under which Redis may forget what it has acknowledged.
pub(crate) async fn durability(settings: &Redis) -> Result<Vec<Finding>> {
    Ok(primaries(settings).await?.iter().flat_map(|primary| judge(primary, settings)).collect())
}

fn judge(Primary { address, info, appendfsync, defers_sync }: &Primary, settings: &Redis) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut found = |severity: Severity, problem: &str, fix: &str| {
        findings.push(severity.finding(format!("Redis at {address} {problem}"), fix));
    };
    let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
    let set = |setting| format!("CONFIG SET {setting}, and put the same in its configuration file");

    let version = field("redis_version").unwrap_or_default();
    let version: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let awaits_sync = settings.wait_for_fsync && version >= vec![7, 2];
    let late = "acknowledges before it syncs, so a power cut loses the latest events";
    match (field("aof_enabled").as_deref(), appendfsync.as_deref()) {
        (None, _) => found(Severity::Unchecked, "does not show its persistence", "add +info to this user's ACL"),
        (Some("0"), _) => {
            let problem = "has no append-only file, so a crash loses the events since its last snapshot";
            found(Severity::Warning, problem, &set("appendonly yes"));
        }
        (_, None) => found(Severity::Unchecked, "does not show `appendfsync`", "add +config|get to this user's ACL"),
        (_, Some(policy)) if *defers_sync && policy != "no" => {
            let effect = if awaits_sync { "events wait until it is done" } else { "a power cut then loses events" };
            let problem = format!("does not sync while it writes a snapshot, so {effect}");
            found(Severity::Warning, &problem, &set("no-appendfsync-on-rewrite no"));
        }
        (_, Some("always")) => {}
        (_, Some("everysec")) if awaits_sync => {}
        _ => found(Severity::Warning, late, &set("appendfsync always")),
    }

    let is_limited = field("maxmemory").is_none_or(|bytes| bytes != "0");
    let keep = set("maxmemory-policy noeviction");
    match field("maxmemory_policy").as_deref() {
        None => found(Severity::Unchecked, "does not show its eviction policy", "add +info to this user's ACL"),
        Some("noeviction") => {}
        Some(policy) if policy.starts_with("allkeys") && is_limited => {
            found(Severity::Error, &format!("evicts whole streams when it is full, under `{policy}`"), &keep);
        }
        Some(policy) => {
            let when = if policy.starts_with("allkeys") { "maxmemory is set" } else { "one is given an expiry" };
            found(Severity::Warning, &format!("may evict whole streams under `{policy}`, once {when}"), &keep);
        }
    }
    findings
}
