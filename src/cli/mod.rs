//! The command line. Each command has a module that turns its arguments into calls on the library.

mod adopt;
mod doctor;
mod events;
mod inbox;
mod logging;
mod migrate;
mod options;
mod output;
mod purge;
mod recover;
mod run;
mod status;
mod tail;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{Result, config::Config, secret::without_logins};

/// Relays events from a PostgreSQL outbox to Kafka, RabbitMQ and Redis Streams
#[derive(Parser)]
#[command(name = "outboxd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Common options")]
    options: options::Options,
    #[command(flatten)]
    logging: logging::Logging,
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
    let (cli, unused) = match options::parse() {
        Ok(parsed) => parsed,
        Err(error) if error.use_stderr() => {
            eprint!("{}", without_logins(&error.to_string()));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    cli.logging.start();
    let outcome = async { dispatch(cli.command, cli.options.into_config(&unused)?).await };
    let Err(error) = outcome.await else { return ExitCode::SUCCESS };
    eprintln!("error: {}", output::inert(&without_logins(&error.to_string())));
    ExitCode::from(if error.kind() == crate::ErrorKind::Config { 2 } else { 1 })
}

async fn dispatch(command: Command, config: Config) -> Result<()> {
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
