//! `outboxd purge`.

use std::time::Duration;

use super::recover::{Change, progress};
use crate::{
    Error, Result,
    admin::Admin,
    config::{Config, Retention},
    store::Store,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Delete what finished longer ago than this, such as 7d [default: the longer of the outbox's retention and the configuration's]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    #[command(flatten)]
    change: Change,
}

pub(super) async fn run(Args { older_than, change }: Args, config: Config) -> Result<()> {
    let store = config.database.store()?;
    let age = match older_than {
        Some(age) => age,
        None => longest_retention(&store, config.retention).await?,
    };
    let outcome = Admin::new(store).purge(age, &change.request(), progress()).await?;
    let detail = format!(" that finished more than {} ago", humantime::format_duration(age));
    change.report(&outcome, ["purge", "Purged"], &detail)
}

/// An age at which nobody would still keep an event. A guess could delete history that a relay is set to keep.
async fn longest_retention(store: &Store, configured: Retention) -> Result<Duration> {
    store.retention_in_force().await?.max(configured.processed).ok_or_else(|| {
        Error::config("no relay has run yet to say how long events are kept")
            .with_remedy("pass --older-than, or a --config with [retention]")
    })
}
