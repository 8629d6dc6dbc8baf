//! Finds what is wrong with a deployment, and says how to fix it. It publishes nothing and changes nothing.

mod grants;
mod relays;
mod routes;
mod server;

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

pub use crate::finding::{Finding, Severity};
use crate::{
    Result,
    admin::{Admin, AdoptionStatus, Status},
    broker,
    config::Config,
    finding::listed,
    routing::Router,
    store::{
        Grant, Store,
        operating::{EventKind, Operations},
    },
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
        broker::validate(destination).map_err(|error| error.about(format!("destination `{name}`")))?;
    }
    let names: Vec<_> = config.destinations.keys().cloned().collect();
    let is_bare = names.is_empty() && config.routes.is_empty();
    let router = if is_bare { None } else { Some(Router::new(&config.routes, &names)?) };
    let store = config.database.store()?;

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
) -> Vec<EventKind> {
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
    checks.push(Check::new("grants", grants::check(store, &options.roles).await));
    if let Err(error) = store.migrations().check(store.database()).await {
        checks.extend([Check::new("schema", Err(error)), skipped("the indexes, relays, events and their topics")]);
        return Vec::new();
    }
    let operations = Operations::new(store.clone());
    checks.push(Check::new("schema", operations.check_integrity().await));
    checks.push(Check::new("indexes", operations.check_indexes().await));

    let status = Admin::new(store.clone()).status().await;
    checks.push(Check::new("relays", status.clone().map(|status| relays::replicas(&status, router))));
    checks.push(Check::new("adoptions", status.as_ref().map(adoptions).map_err(Clone::clone)));
    let deliveries = async {
        Ok([relays::deliveries(&status?), operations.check_row_locks().await?, relays::let_go(&operations).await?]
            .concat())
    };
    checks.push(Check::new("deliveries", deliveries.await));

    let Some(router) = router else { return Vec::new() };
    let kinds = operations.recent_kinds(routes::MAX_KINDS).await;
    checks.push(Check::new("routes", kinds.clone().map(|kinds| routes::coverage(router, &kinds))));
    kinds.unwrap_or_default()
}

fn adoptions(status: &Status) -> Vec<Finding> {
    let finding = |adoption: &AdoptionStatus| Some(Severity::Error.finding(adoption.warning()?, adoption.remedy()));
    status.adoptions.iter().filter_map(finding).collect()
}

impl Check {
    fn new(name: &str, outcome: Result<Vec<Finding>>) -> Self {
        let mut findings = outcome.unwrap_or_else(|error| vec![error.into()]);
        findings.sort_by_key(|finding| finding.severity);
        Self { name: name.to_owned(), findings }
    }
}
