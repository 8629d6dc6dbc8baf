//! Who may use the outbox.

use super::{Finding, Severity};
use crate::{
    Result,
    store::{Duty, Grant, Store},
};

pub(super) async fn check(store: &Store, roles: &[Grant]) -> Result<Vec<Finding>> {
    let database = store.database();
    let own = [Grant { duty: Duty::Relay, role: database.json("SELECT to_json(current_user)").await? }];
    let mut findings = Vec::new();
    for grant @ Grant { duty, role } in if roles.is_empty() { &own[..] } else { roles } {
        findings.push(match grant.missing(database, store.schema()).await? {
            Some(missing) if missing.is_empty() => continue,
            Some(missing) => Severity::Error.finding(
                format!(
                    "the role `{role}` lacks grants that its duty as {duty} needs; the schema's owner can give them"
                ),
                missing.join("\n"),
            ),
            None => Severity::Error.finding(format!("there is no role `{role}`"), "create it, or correct --role"),
        });
    }
    Ok(findings)
}
