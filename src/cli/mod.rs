//! The command line. Each command has a module that turns its arguments into calls on the library.

mod adopt;
mod doctor;
mod events;
mod inbox;
mod logging;
mod migrate;
mod output;
mod purge;
mod recover;
mod run;
mod status;
mod tail;

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};

use crate::{
    Error, Result,
    config::{Config, Secret},
    db::Schema,
    secret::without_logins,
};

/// Relays events from a PostgreSQL outbox to Kafka, RabbitMQ and Redis Streams
#[derive(Parser)]
#[command(name = "outboxd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Options of every command")]
    settings: Settings,
    #[command(flatten)]
    logging: logging::Logging,
}

#[derive(Args)]
struct Settings {
    /// The PostgreSQL URL [default: the configuration file's, then DATABASE_URL]
    #[arg(long, global = true, value_name = "URL")]
    database_url: Option<Secret>,
    /// A TOML configuration file
    #[arg(long, global = true, env = "OUTBOXD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Send every event to this kafka://, amqp:// or redis:// destination, with no configuration file
    #[arg(long, global = true, env = "OUTBOXD_TO", hide_env_values = true, value_name = "URL")]
    to: Option<Secret>,
    /// The schema that holds the outbox [default: the configuration file's, then outbox]
    #[arg(long, global = true, env = "OUTBOXD_SCHEMA", value_name = "NAME")]
    schema: Option<Schema>,
}

#[derive(Subcommand)]
enum Command {
    /// Install or upgrade the schema
    Migrate(migrate::Args),
    /// Show the backlog, the relays, their destinations and the failures
    Status(status::Args),
    /// Check the configuration, the database and each destination, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Find events, or look at one
    Events(events::Args),
    /// Retry DEAD events, or send finished ones again
    Replay(recover::Args),
    /// Give up on undelivered events, or cancel delayed ones
    Discard(recover::Args),
    /// Delete old PROCESSED and DISCARDED events now
    Purge(purge::Args),
    /// List who replayed, discarded or purged what, and when
    Actions(recover::ActionsArgs),
    /// Relay events until SIGTERM or Ctrl-C
    Run(run::Args),
    /// Forward the inserts of an existing outbox table, with no change to the application
    Adopt(Box<adopt::Args>),
    /// Look after a consumer's failed messages and uncertain effects, in the consumer's database
    #[command(subcommand)]
    Inbox(inbox::Command),
    /// Print a topic's events as JSON lines, without taking them from its consumers
    Tail(tail::Args),
}

/// Runs the command that the process's arguments name.
pub async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            eprint!("{}", without_logins(&error.to_string()));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    cli.logging.start();
    let Err(error) = dispatch(cli.command, cli.settings).await else { return ExitCode::SUCCESS };
    eprintln!("error: {}", output::inert(&without_logins(&error.to_string())));
    ExitCode::from(if error.kind() == crate::ErrorKind::Config { 2 } else { 1 })
}

async fn dispatch(command: Command, settings: Settings) -> Result<()> {
    let config = settings.into_config()?;
    match command {
        Command::Migrate(args) => migrate::run(args, config).await,
        Command::Status(args) => status::run(args, config).await,
        Command::Doctor(args) => doctor::run(args, config).await,
        Command::Events(args) => events::run(args, config).await,
        Command::Replay(args) => recover::replay(args, config).await,
        Command::Discard(args) => recover::discard(args, config).await,
        Command::Purge(args) => purge::run(args, config).await,
        Command::Actions(args) => recover::actions(args, config).await,
        Command::Run(args) => run::run(args, config).await,
        Command::Adopt(args) => adopt::run(*args, config).await,
        Command::Inbox(command) => inbox::run(command, config).await,
        Command::Tail(args) => tail::run(args, config).await,
    }
}

impl Settings {
    fn into_config(self) -> Result<Config> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.database.url = self.database_url.unwrap_or(config.database.url);
        config.database.schema = self.schema.unwrap_or(config.database.schema);
        if let Some(url) = self.to {
            if !config.destinations.is_empty() {
                let fix = "--to (or OUTBOXD_TO) and the configuration file both name destinations: use only one";
                return Err(Error::config(fix));
            }
            config.destinations.insert("default".to_owned(), crate::config::Destination::from_url(&url)?);
        }
        Ok(config)
    }
}
