//! `outboxd doctor`.

use std::time::Duration;

use serde_json::json;

use super::output::{self, inert};
use crate::{
    Error, Result,
    config::Config,
    doctor::{Check, Options, Severity, examine},
    store::Grant,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Check that a role has the grants of a writer, relay or operator [default: the URL's own role, as a relay]
    #[arg(long, value_name = "DUTY=ROLE")]
    role: Vec<Grant>,
    /// Report transactions older than this
    #[arg(long, default_value = "5m", value_name = "AGE", value_parser = humantime::parse_duration)]
    long_transaction: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let checks = examine(&config, &Options { roles: args.role, long_transaction: args.long_transaction }).await?;
    let findings = checks.iter().flat_map(|check| &check.findings);
    let errors = findings.filter(|finding| finding.severity == Severity::Error).count();
    if args.json {
        output::json(&json!({ "ok": errors == 0, "checks": checks }))?;
    } else {
        checks.iter().try_for_each(print)?;
    }
    match errors {
        0 => Ok(()),
        1 => Err(Error::failed("found 1 error")),
        _ => Err(Error::failed(format!("found {errors} errors"))),
    }
}

fn print(Check { name, findings }: &Check) -> Result<()> {
    if findings.is_empty() {
        return output::line(format!("{:10} {name}", "ok"));
    }
    for finding in findings {
        let label = match finding.severity {
            Severity::Error => "ERROR",
            Severity::Warning => "warning",
            Severity::Unchecked => "unchecked",
        };
        output::line(format!("{label:10} {name}: {}", inert(&finding.problem)))?;
        for (index, line) in finding.fix.lines().enumerate() {
            output::line(format!("{:>15} {}", if index == 0 { "fix:" } else { "" }, inert(line)))?;
        }
    }
    Ok(())
}
