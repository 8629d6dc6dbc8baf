//! The routes, against the events that are really written.

use std::collections::BTreeSet;

use super::{Finding, Severity, listed};
use crate::{Event, config::Config, routing::Router, store::operating::EventKind};

pub(super) const MAX_KINDS: usize = 1000;

/// What is valid, but hardly meant.
pub(super) fn configuration(config: &Config, is_bare: bool) -> Vec<Finding> {
    if is_bare {
        let fix = "pass the relays' --config or --to";
        return vec![Severity::Unchecked.finding("with no destination given, routes and brokers were left out", fix)];
    }
    let mut findings = Vec::new();
    for (position, route) in config.routes.iter().enumerate() {
        let covers = |earlier: &str| {
            let prefix = earlier.strip_suffix('*').filter(|prefix| !prefix.contains(['*', '?', '[', '{', '\\']));
            earlier == route.events || prefix.is_some_and(|prefix| route.events.starts_with(prefix))
        };
        if let Some(earlier) = config.routes[..position].iter().find(|earlier| covers(&earlier.events)) {
            findings.push(Severity::Warning.finding(
                format!("the route for `{}` never matches, because `{}` comes first", route.events, earlier.events),
                "move it up, or list all the destinations in one route's `to`",
            ));
        }
    }
    let is_used = |name: &String| config.routes.is_empty() || config.routes.iter().any(|route| route.to.contains(name));
    findings.extend(config.destinations.keys().filter(|name| !is_used(name)).map(|name| {
        let fix = "add it to a route, or remove it once `outboxd status` shows that nothing waits for it";
        Severity::Warning.finding(format!("no route leads to the destination `{name}`"), fix)
    }));
    findings
}

pub(super) fn coverage(router: &Router, kinds: &[EventKind]) -> Vec<Finding> {
    let unrouted = |waits: bool| -> BTreeSet<&str> {
        let types = kinds.iter().filter(|kind| kind.waits == waits).map(|kind| &*kind.event_type);
        types.filter(|event_type| router.route(event_type).is_none()).collect()
    };
    let waiting = unrouted(true);
    let past = &unrouted(false) - &waiting;
    let mut findings = Vec::new();
    for (severity, which, types) in [(Severity::Error, "waiting", waiting), (Severity::Warning, "recent", past)] {
        if !types.is_empty() {
            let fix = "add [[routes]] for them, with `to = []` to drop them; then `outboxd replay` any that are DEAD";
            findings.push(severity.finding(format!("no route matches the {which} event types {}", listed(types)), fix));
        }
    }
    if kinds.len() == MAX_KINDS {
        let problem = format!("only the first {MAX_KINDS} combinations of event type and aggregate type were checked");
        findings.push(Severity::Unchecked.finding(problem, "keep IDs out of those two columns"));
    }
    findings
}

/// The topics at one destination: those of the recent events, and those that need no event to be known.
pub(super) fn topics(router: &Router, destination: usize, kinds: &[EventKind]) -> BTreeSet<String> {
    let seen = kinds.iter().filter_map(|kind| {
        let route = router.route(&kind.event_type).filter(|route| route.destinations.contains(&destination))?;
        let EventKind { event_type, aggregate_type, schema_version, .. } = kind.clone();
        Some(route.topic(&Event { event_type, aggregate_type, schema_version, ..Event::default() }))
    });
    seen.chain(router.fixed_topics(destination)).collect()
}
