//! The options that commands share, and which command uses which.
//!
//! An option that a command has no use for is refused, because whoever typed it expects it to do something. Its
//! variable is passed over, because one container's environment serves every command.

use std::{ffi::OsString, path::Path};

use clap::{ArgMatches, CommandFactory, FromArgMatches, error::ErrorKind, parser::ValueSource};

use super::Cli;
use crate::{
    Error, Result,
    config::{Config, Destination, Secret},
};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The PostgreSQL URL [default: the configuration file's, then DATABASE_URL]
    #[arg(long, global = true, value_name = "URL")]
    database_url: Option<Secret>,
    /// A TOML configuration file
    #[arg(long, global = true, env = "OUTBOXD_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
    /// For run, doctor and tail: the one kafka://, amqp:// or redis:// destination, with no configuration file
    #[arg(long, global = true, env = "OUTBOXD_TO", hide_env_values = true, value_name = "URL")]
    to: Option<String>,
    /// The schema that holds the outbox [default: the configuration file's, then outbox]
    #[arg(long, global = true, env = "OUTBOXD_SCHEMA", value_name = "NAME")]
    schema: Option<String>,
}

/// The options that a command has no use for, each with the reason.
pub(super) struct Unused(Vec<(&'static str, &'static str)>);

/// Reads the process's arguments.
pub(super) fn parse() -> Result<(Cli, Unused), clap::Error> {
    let matches = Cli::command().try_get_matches()?;
    let (command, arguments) = matches.subcommand().expect("a command is required");
    let unused = Unused::by(command, arguments);
    let was_typed = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
    if let Some((id, reason)) = unused.0.iter().find(|(id, _)| was_typed(id)) {
        let message = format!("`{command}` does not take --{}: {reason}\n", id.replace('_', "-"));
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
    }
    // A variable that is empty counts as not set. An option that is empty is a mistake, such as a misspelt "$NAME".
    let is_empty = |id: &str| matches.get_raw(id).into_iter().flatten().any(|value| value.is_empty());
    if let Some(id) = ["config", "to", "schema"].into_iter().find(|id| was_typed(id) && is_empty(id)) {
        return Err(clap::Error::raw(ErrorKind::InvalidValue, format!("--{id} is empty\n")));
    }
    Ok((Cli::from_arg_matches(&matches)?, unused))
}

impl Unused {
    fn by(command: &str, arguments: &ArgMatches) -> Self {
        let migrates_with = |flag| command == "migrate" && arguments.get_flag(flag);
        let rules = [
            (
                command == "replay",
                "to",
                "the running relays send the events, by their own routes; choose among those with --destination NAME",
            ),
            (!matches!(command, "run" | "doctor" | "tail"), "to", "only run, doctor and tail connect to a broker"),
            (command == "tail", "database_url", "it reads only the broker"),
            (command == "tail", "schema", "it reads only the broker"),
            (migrates_with("print"), "database_url", "with --print it connects to no database"),
            (command == "inbox" || migrates_with("inbox"), "schema", "the inbox is always in the schema `inbox`"),
        ];
        Self(rules.into_iter().filter(|(applies, ..)| *applies).map(|(_, id, reason)| (id, reason)).collect())
    }

    /// The value of an option, unless it is empty or of no use.
    fn filter(&self, id: &str, value: Option<String>) -> Option<String> {
        value.filter(|value| !value.is_empty() && self.0.iter().all(|(unused, _)| *unused != id))
    }
}

impl Options {
    pub(super) fn into_config(self, unused: &Unused) -> Result<Config> {
        let file = self.config.filter(|path| !path.is_empty());
        let mut config = file.map(|path| Config::load(Path::new(&path))).transpose()?.unwrap_or_default();
        config.database.url = self.database_url.unwrap_or(config.database.url);
        if let Some(name) = unused.filter("schema", self.schema) {
            config.database.schema =
                name.parse().map_err(|error: Error| error.about("--schema (or OUTBOXD_SCHEMA)"))?;
        }
        if let Some(url) = unused.filter("to", self.to) {
            if !config.destinations.is_empty() {
                return Err(Error::config("--to (or OUTBOXD_TO) and the configuration file both name destinations")
                    .with_remedy("use only one"));
            }
            config.destinations.insert("default".to_owned(), Destination::from_url(&url.as_str().into())?);
        }
        Ok(config)
    }
}
