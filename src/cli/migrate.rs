//! `outboxd migrate`.

use super::output;
use crate::{
    Result,
    config::Config,
    db::Database,
    inbox,
    store::{Grant, Store},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print the SQL, for another migration tool, and change nothing
    #[arg(long)]
    print: bool,
    /// Install the inbox, in a consumer's database, in place of the outbox
    #[arg(long)]
    inbox: bool,
    /// Also give an existing role the least that a writer, relay or operator needs, as in relay=outbox_relay
    #[arg(long, value_name = "DUTY=ROLE", conflicts_with = "inbox")]
    grant: Vec<Grant>,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let migrations =
        if args.inbox { inbox::install::migrations() } else { Store::migrations_of(&config.database.schema) };
    if args.print {
        let grants: String = args.grant.iter().map(|grant| grant.script(&config.database.schema)).collect();
        return output::line(migrations.script() + &grants);
    }
    let database = Database::new(&config.database.url)?;
    migrations.apply(&database).await?;
    output::line("The schema is up to date.")?;
    for grant in args.grant {
        grant.apply(&database, &config.database.schema).await?;
        output::line(format!("The role {} has the grants of its duty as {}.", grant.role, grant.duty))?;
    }
    Ok(())
}
