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
    /// Delete what finished longer ago than this, such as 7d [default: the longest retention of the relays and the configuration]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    #[command(flatten)]
    change: Change,
}

pub(super) async fn run(Args { older_than, change }: Args, config: Config) -> Result<()> {
    let admin = Admin::new(Store::new(&config.database)?);
    let age = match older_than {
        Some(age) => age,
        None => longest_retention(&admin, config.retention).await?,
    };
    let outcome = admin.purge(age, &change.request(), progress()).await?;
    let detail = format!(" that finished more than {} ago", humantime::format_duration(age));
    change.report(&outcome, ["purge", "Purged"], &detail)
}

/// An age at which nobody would still keep an event. A guess could delete history that a relay is set to keep.
async fn longest_retention(admin: &Admin, configured: Retention) -> Result<Duration> {
    let relays = admin.status().await?.relays;
    let reported = relays.iter().filter_map(|relay| relay.report.retention());
    reported.chain(configured.is_stated.then_some(configured.processed)).max().ok_or_else(|| {
        let fix = "pass --older-than, or a --config with [retention]";
        Error::config("no relay is running to say how long events are kept").with_remedy(fix)
    })
}
