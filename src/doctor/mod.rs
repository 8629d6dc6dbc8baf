//! Finds what is wrong with a deployment, and says how to fix it. It publishes nothing and changes nothing.

mod relays;
mod routes;
mod schema;
mod server;

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

pub use crate::finding::{Finding, Severity};
use crate::{
    Error, Result, admin::Admin, broker, config::Config, db::grants::Grant, finding::listed, routing::Router,
    store::Store,
};

/// What to look at, besides the configuration.
#[derive(Clone, Debug)]
pub struct Options {
    /// The roles whose grants to check. With none, it is the connection's own, as a relay.
    pub roles: Vec<Grant>,
    /// A transaction this old is reported.
    pub long_transaction: Duration,
}

/// One subject, and what was found there.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// Such as `indexes` or `destination bus`.
    pub name: String,
    /// The gravest first. Empty when all is well.
    pub findings: Vec<Finding>,
}

/// Runs every check. One that cannot run says so, and does not stop the others.
///
/// # Errors
/// When the configuration is not valid.
pub async fn examine(config: &Config, options: &Options) -> Result<Vec<Check>> {
    for (name, destination) in &config.destinations {
        broker::validate(destination).map_err(|error| Error::config(format!("destination `{name}`: {error}")))?;
    }
    let names: Vec<_> = config.destinations.keys().cloned().collect();
    let is_bare = names.is_empty() && config.routes.is_empty();
    let router = if is_bare { None } else { Some(Router::new(&config.routes, &names)?) };
    let store = Store::new(&config.database)?;

    let mut checks = vec![Check::new("configuration", Ok(routes::configuration(config, is_bare)))];
    let kinds = database(&store, router.as_ref(), options, &mut checks).await;
    if let Some(router) = &router {
        let visits = config.destinations.iter().enumerate().map(|(position, (name, settings))| {
            let topics = routes::topics(router, position, &kinds);
            async move { Check::new(&format!("destination {name}"), broker::check(settings, &topics).await) }
        });
        checks.extend(join_all(visits).await);
    }
    Ok(checks)
}

/// Adds the checks that need the database, and returns the kinds of event that it has lately seen.
async fn database(
    store: &Store,
    router: Option<&Router>,
    options: &Options,
    checks: &mut Vec<Check>,
) -> Vec<routes::Kind> {
    let skipped = |what: &str| {
        let finding = Severity::Unchecked.finding(format!("{what} were not looked at"), "fix the error above first");
        Check::new("the rest of the outbox", Ok(vec![finding]))
    };
    let settings = server::settings(store).await;
    let is_reachable = settings.is_ok();
    checks.push(Check::new("database", settings));
    if !is_reachable {
        checks.push(skipped("the schema, grants, relays, events and their topics"));
        return Vec::new();
    }
    checks.push(Check::new("transactions", server::transactions(store, options.long_transaction).await));
    checks.push(Check::new("grants", schema::grants(store, &options.roles).await));
    if let Err(error) = store.migrations().check(store.database()).await {
        checks.extend([Check::new("schema", Err(error)), skipped("the indexes, relays, events and their topics")]);
        return Vec::new();
    }
    checks.push(Check::new("schema", schema::integrity(store).await));
    checks.push(Check::new("indexes", schema::indexes(store).await));

    let status = Admin::new(store.clone()).status().await;
    checks.push(Check::new("relays", status.clone().map(|status| relays::replicas(&status, router))));
    let deliveries = async { Ok([relays::deliveries(&status?), relays::let_go(store).await?].concat()) };
    checks.push(Check::new("deliveries", deliveries.await));

    let Some(router) = router else { return Vec::new() };
    let kinds = routes::recent_kinds(store).await;
    checks.push(Check::new("routes", kinds.clone().map(|kinds| routes::coverage(router, &kinds))));
    kinds.unwrap_or_default()
}

impl Check {
    fn new(name: &str, outcome: Result<Vec<Finding>>) -> Self {
        let mut findings = outcome.unwrap_or_else(|error| vec![Severity::Error.explained("", &error.to_string())]);
        findings.sort_by_key(|finding| finding.severity);
        Self { name: name.to_owned(), findings }
    }
}

impl Severity {
    /// From one of this crate's errors or reasons, which give a remedy after the cause.
    fn explained(self, context: &str, reason: &str) -> Finding {
        let (cause, fix) = reason.rsplit_once("; ").unwrap_or((reason, "remove that cause, and run this again"));
        self.finding(format!("{context}{cause}"), fix)
    }
}
