//! What the relays have reported: about themselves, and about events that did not go.

use std::collections::BTreeMap;

use super::{Finding, Severity, listed};
use crate::{
    Error, Result,
    admin::{Failure, Status},
    finding::NO_REMEDY,
    report::Report,
    routing::Router,
    store::operating::Operations,
};

pub(super) fn replicas(status: &Status, router: Option<&Router>) -> Vec<Finding> {
    let live: Vec<_> = status.relays.iter().filter(|relay| relay.live).map(|relay| &relay.report).collect();
    if live.is_empty() {
        let problem = format!("no relay is running; events pending: {}", status.pending);
        return vec![
            Severity::Warning.finding(problem, "start `outboxd run`; if one runs, its log says what it lacks"),
        ];
    }
    let mut findings = Vec::new();
    let finish = "finish the rollout, so that every relay has the same release and configuration";
    let releases = grouped(&live, |report| report.version.clone());
    if let Some(sides) = disagreement(&releases) {
        findings.push(Severity::Warning.finding(format!("replicas run different releases: {sides}"), finish));
    }
    for (relay, reason) in
        status.relays.iter().filter(|relay| relay.live).filter_map(|relay| Some((relay, relay.standby.as_ref()?)))
    {
        let problem = format!("the relay {} is on standby and takes no lanes, because {reason}", relay.report.name);
        let fix =
            "stop it if it was started by mistake, or it takes over when the others stop; in a rollout, finish that";
        findings.push(Severity::Error.finding(problem, fix));
    }
    // Routes that differ only in a setting such as `owner` put nobody on standby.
    let at_work = status.relays.iter().filter(|relay| relay.live && relay.standby.is_none());
    let at_work: Vec<_> = at_work.map(|relay| &relay.report).collect();
    if let Some(sides) = disagreement(&grouped(&at_work, |report| report.routes.clone())) {
        findings.push(Severity::Warning.finding(format!("the routes of replicas differ in a detail: {sides}"), finish));
    }
    let stating: Vec<_> = live.iter().copied().filter(|report| report.retention().is_some()).collect();
    let retention = |report: &Report| humantime::format_duration(report.retention().unwrap_or_default()).to_string();
    if let Some(sides) = disagreement(&grouped(&stating, retention)) {
        let problem = format!("replicas keep the history for different times, and the last to start decides: {sides}");
        findings.push(Severity::Warning.finding(problem, finish));
    }
    if let Some((router, peers)) = router.zip(releases.get(env!("CARGO_PKG_VERSION")))
        && peers.iter().all(|report| report.routes != router.fingerprint())
    {
        let fix = "restart the relays with it, or pass the one that they use";
        findings.push(Severity::Warning.finding("no running relay has the routes of this configuration", fix));
    }
    findings
}

fn grouped<'a>(reports: &[&'a Report], key: impl Fn(&Report) -> String) -> BTreeMap<String, Vec<&'a Report>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for report in reports {
        groups.entry(key(report)).or_default().push(*report);
    }
    groups
}

fn disagreement(groups: &BTreeMap<String, Vec<&Report>>) -> Option<String> {
    let sides: Vec<_> =
        groups.iter().map(|(key, reports)| format!("{key} on {}", listed(reports.iter().map(|it| &it.name)))).collect();
    (sides.len() > 1).then(|| sides.join("; "))
}

/// Routing keys that RabbitMQ has returned are among these, as the reason for which their events wait.
pub(super) fn deliveries(status: &Status) -> Vec<Finding> {
    let mut findings: Vec<_> = status.failures.iter().map(failure).collect();
    for destination in &status.destinations {
        let errors = destination.errors.iter().map(|error| error.clone().about(&destination.name));
        let is_told = |error: &Error| status.failures.iter().any(|failure| failure.reason == error.to_string());
        findings.extend(errors.filter(|error| !is_told(error)).map(Finding::from));
    }
    if status.more_failures {
        findings.push(Severity::Unchecked.finding("there are more failures than these", "fix these, and look again"));
    }
    findings
}

fn failure(Failure { owner, reason, remedy, dead, events, example, .. }: &Failure) -> Finding {
    let state = if *dead { "DEAD" } else { "held" };
    let owner = owner.as_ref().map(|owner| format!(", owned by {owner}")).unwrap_or_default();
    // The stored reason is the whole text of an error, which ends with its remedy.
    let cause = remedy.as_ref().and_then(|remedy| reason.strip_suffix(&format!("; {remedy}"))).unwrap_or(reason);
    let problem = format!("{events} {state}{owner}, such as {example}: {cause}");
    let mut finding = Severity::Error.finding(problem, remedy.as_deref().unwrap_or(NO_REMEDY));
    if *dead {
        finding.fix += "\nDEAD events stay until `outboxd replay` or `outboxd discard`";
    }
    finding
}

pub(super) async fn let_go(operations: &Operations) -> Result<Vec<Finding>> {
    let reasons = operations.reasons_for_letting_go().await?;
    let fix =
        "if a consumer wants them, bind its queue and run `outboxd replay --status discarded --reason 'no queue'`";
    Ok(reasons.iter().map(|reason| Severity::Warning.finding(format!("events were let go: {reason}"), fix)).collect())
}
