//! Taking over an application's own outbox table, by a trigger that forwards each insert to the outbox.
//!
//! ```text
//! table ──→ layouts, columns, marker, times, tidy ──→ mapping ──→ backfill ──→ functions ──→ store::adoption
//! catalog   each decides one thing, or asks           stored      old rows     SQL on rows    installs and runs it
//! ```
//!
//! The rule is to be right or to ask. [`plan`] changes nothing, and gives either every open [`Question`] or [`Steps`].

mod backfill;
mod columns;
mod copying;
mod first_release;
mod functions;
mod layouts;
mod mapping;
mod marker;
mod plan;
mod probe;
mod summary;
mod table;
mod tidy;
mod times;

use std::{collections::BTreeMap, time::Duration};

pub(crate) use mapping::Part;
pub(crate) use summary::Sample;
use table::Table;
pub(crate) use tidy::Tidy;

use crate::{
    Error, Result,
    store::{
        Store,
        adoption::{Adoption, Next},
    },
};

/// What the user has chosen. Whatever is absent is as stored, or else is worked out from the table.
pub(crate) struct Options {
    /// Each a column, a constant, an expression or `none`.
    pub parts: BTreeMap<Part, String>,
    pub headers: Vec<(String, String)>,
    pub order: Option<Order>,
    pub filter: Option<String>,
    pub zone: Option<String>,
    pub backfill: Option<bool>,
    pub undelivered: Option<String>,
    pub order_by: Option<String>,
    pub tidy: Option<Tidy>,
    /// How long writers may queue behind a lock that is being waited for.
    pub max_pause: Duration,
}

/// The choice for a table that has no aggregate.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Unordered,
    InOrder,
}

/// A choice that only the user can make.
pub(crate) struct Question {
    pub text: String,
    pub details: Vec<String>,
    /// The arguments that give the likeliest answer.
    pub answer: Vec<String>,
}

pub(crate) struct Plan {
    /// The mapping and the backfill, as names and values.
    pub lines: Vec<(String, String)>,
    /// For a table that is adopted already: each setting that changes, with its old and its new value.
    pub changes: Option<Vec<[String; 3]>>,
    pub samples: Vec<Sample>,
    /// Whether rows that the table already has are marked or deleted.
    tidies: bool,
    pub steps: Result<Steps, Vec<Question>>,
}

pub(crate) struct Steps {
    name: String,
    install: String,
    max_pause: Duration,
    pub backfills: bool,
}

/// The removal of an adoption.
pub(crate) struct Undo {
    pub name: String,
    /// With `--mark` or `--delete`, the table is first adopted that way, which tidies its old rows and its new ones.
    pub tidying: Option<Plan>,
    pub statement: String,
}

impl Question {
    fn new<const N: usize>(text: String, answer: [&str; N]) -> Self {
        Self { text, details: Vec::new(), answer: answer.map(|word| word.replace('\n', "")).into() }
    }
}

async fn look_up(store: &Store, name: &str) -> Result<(Option<Table>, Option<Adoption>)> {
    let table = Table::find(store.database(), name).await?;
    if let Some(table) = table.as_ref().filter(|table| table.obstacle.is_none()) {
        plan::check_table(store, table).await?;
    }
    let adoption = store.adoption(table.as_ref().map(|table| table.name.as_str()), name).await?;
    Ok((table, adoption))
}

/// Works out how to adopt the table that has this name, or to repair or change its adoption.
pub(crate) async fn plan(store: &Store, name: &str, options: &Options) -> Result<Plan> {
    match look_up(store, name).await? {
        (Some(table), earlier) => plan::plan(store, &table, earlier, options).await,
        (None, Some(_)) => Err(Error::config(format!("{name} was adopted, and is gone"))
            .with_remedy("create it and run this again, or pass --undo")),
        (None, None) => Err(Table::not_found(store.database(), name).await?),
    }
}

/// Works out how to remove an adoption. `None` when the table has none.
pub(crate) async fn plan_undo(store: &Store, name: &str, options: &Options) -> Result<Option<Undo>> {
    let (table, adoption) = match look_up(store, name).await? {
        (None, None) => return Err(Table::not_found(store.database(), name).await?),
        (Some(_), None) => return Ok(None),
        (table, Some(adoption)) => (table, adoption),
    };
    let name = adoption.name.clone();
    if adoption.kept > 0 {
        let remedy = "run `outboxd adopt` on it first, or give them up by deleting them from adoption_failures";
        return Err(
            Error::failed(format!("{} rows of {name} are kept, and undelivered", adoption.kept)).with_remedy(remedy)
        );
    }
    if table.is_some() && adoption.backfill.is_some() {
        let cause = format!("the backfill of {name} has not finished");
        return Err(Error::failed(cause).with_remedy("run `outboxd adopt` on it again, then undo"));
    }
    let tidying = match (table, &options.tidy) {
        (_, None) => None,
        (Some(table), Some(_)) if adoption.gap.is_none() => {
            Some(plan::plan(store, &table, Some(adoption), options).await?)
        }
        (_, Some(_)) => return Err(cannot_tidy(&name)),
    };
    if tidying.as_ref().is_some_and(|plan| !plan.tidies) {
        return Err(cannot_tidy(&name));
    }
    Ok(Some(Undo { statement: store.undo_statement(&name, options.max_pause), name, tidying }))
}

fn cannot_tidy(name: &str) -> Error {
    let cause = "it had no backfill, or its trigger is off, so some rows may not have been forwarded";
    Error::config(format!("cannot mark or delete rows of {name}: {cause}")).with_remedy("undo without that")
}

impl Steps {
    /// The statements, for another migration tool.
    pub fn script(&self, store: &Store) -> String {
        format!("{}\n\n{}", self.install, store.finish_statement(&self.name, self.max_pause))
    }

    /// Installs the triggers, and takes the backfill to its end. It calls `on_wait` when it first has to wait.
    pub async fn run(&self, store: &Store, mut on_wait: Option<impl FnOnce() -> Result<()>>) -> Result<()> {
        let name = &self.name;
        store.change_adoption(&self.install).await?;
        let mut untidy = 0;
        loop {
            let progress = store.advance_adoption(name, self.max_pause).await.map_err(|error| {
                Error::failed(error.cause())
                    .about(format!("the backfill of {name} was interrupted"))
                    .with_remedy("new rows are queued until a relay finishes it, or this command is run again")
            })?;
            untidy += progress.untidy;
            match progress.next {
                Next::Step => {}
                Next::Wait => {
                    on_wait.take().map(|on_wait| on_wait()).transpose()?;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Next::Done => break,
            }
        }
        let status = store.adoptions().await?.into_iter().find(|adoption| adoption.name == *name);
        if let Some(problem) = status.and_then(|status| status.problem) {
            let remedy = "run this again with a mapping that reads them, or a --where that leaves them out";
            return Err(Error::failed(format!("{name} is adopted, but {problem}")).with_remedy(remedy));
        }
        if untidy > 0 {
            let cause = format!("{name} is adopted, but {untidy} forwarded rows could not be marked or deleted");
            return Err(Error::failed(cause)
                .with_remedy("see which of its constraints or triggers refuses, and run this again"));
        }
        Ok(())
    }
}

impl Undo {
    pub async fn run(&self, store: &Store) -> Result<()> {
        store.change_adoption(&self.statement).await
    }
}
