//! Making, repairing and removing an adoption. Each change is one statement that is safe to run again, so the command
//! and `--print` share them.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{DEADLINE, milliseconds};
use crate::{
    Result,
    db::{json_literal, literal},
    store::Store,
};

/// What the outbox has stored about an adoption.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Adoption {
    pub name: String,
    pub mapping: Option<Value>,
    /// In place of the mapping: the text of each function that release 0.1.0 made, by its job.
    pub first_release: Option<HashMap<String, String>>,
    pub stage: Stage,
    /// Why inserts may have gone past its triggers.
    pub gap: Option<String>,
    /// False when another table has taken its name.
    pub same_table: bool,
    /// The condition on the rows that an interrupted backfill has yet to copy.
    pub backfill: Option<String>,
    /// Whether every undelivered row has become an event, but for a gap.
    pub complete: bool,
    /// Otherwise, a condition on rows that all have.
    pub undelivered: Option<String>,
    /// When it last had no gap, and the oldest transaction that was open then.
    pub healthy_at: Option<String>,
    pub healthy_xid: Option<String>,
    /// How many rows its mapping could not read.
    pub kept: u64,
    /// Whether the outbox still has every event that it made. Only known when there is a gap.
    pub remembered: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Copying,
    Draining,
    #[default]
    Forwarding,
}

/// What is stored when an adoption is made or repaired. The migration describes each field.
#[derive(Serialize)]
pub(crate) struct Record {
    pub mapping: Value,
    pub needs: Value,
    pub backfill: Option<String>,
    pub undelivered: Option<String>,
    pub complete: bool,
}

/// One of an adoption's functions. `attach.sql` says with whose rights each runs.
pub(crate) struct Job {
    pub name: &'static str,
    /// `SET` clauses.
    pub settings: String,
    /// A PL/pgSQL block.
    pub body: String,
}

/// How the forwarding trigger gets its row.
pub(crate) enum Reading {
    /// From the columns of `NEW`.
    Columns {
        /// A condition for the rows to leave out.
        skip: Option<String>,
        /// The values of an `adopted_row`.
        values: String,
        /// Statements that set `reading` with a new plan, for when a column has changed its type.
        reread: String,
    },
    /// From the setting `outboxd.row`, where the job `evaluate` has left it.
    Evaluated,
}

pub(crate) struct Installation<'a> {
    pub name: &'a str,
    pub table: &'a str,
    pub max_pause: Duration,
    pub record: Record,
    /// Every job but forwarding. A screen comes first.
    pub jobs: Vec<Job>,
    pub reading: Reading,
    /// The `SET` clauses of the forwarding trigger.
    pub settings: String,
    /// Whether only undelivered rows reach the forwarding trigger.
    pub screened: bool,
}

impl Store {
    /// The adoption of `table`. When there is no such table, that of one which went by the name `given`.
    pub(crate) async fn adoption(&self, table: Option<&str>, given: &str) -> Result<Option<Adoption>> {
        let table = table.map_or_else(|| "NULL".to_owned(), literal);
        let values = [("table", &*table), ("given", &literal(given))];
        let sql = self.schema().render(include_str!("templates/stored.sql"), &values);
        self.database().with_deadline(DEADLINE).json(&sql).await
    }

    /// The outbox's owner, and whether the connection's role has its rights.
    pub(crate) async fn owner(&self) -> Result<(String, bool)> {
        let sql = "SELECT json_build_array(relowner::regrole, pg_has_role(relowner, 'USAGE')) \
                   FROM pg_class WHERE oid = 'outbox.events'::regclass";
        self.database().json(&self.schema().qualify(sql)).await
    }

    /// Runs a PL/pgSQL block that returns JSON, as the table's owner. The inner error is the block's own.
    pub(crate) async fn as_owner<T: DeserializeOwned>(
        &self,
        table: &str,
        zone: &str,
        body: &str,
    ) -> Result<Result<T, String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Answer<T> {
            Value(T),
            Error(String),
        }

        let values = [("table", &*literal(table)), ("zone", &literal(zone)), ("body", &literal(body))];
        let sql = self.schema().render("SELECT outbox.as_owner($table, $zone, $body)", &values);
        Ok(match self.database().with_deadline(DEADLINE).json(&sql).await? {
            Answer::Value(value) => Ok(value),
            Answer::Error(error) => Err(error),
        })
    }

    /// Runs one of the statements below.
    pub(crate) async fn change_adoption(&self, statement: &str) -> Result<()> {
        self.database().with_deadline(DEADLINE).call(statement).await.map(drop)
    }

    /// The statement that installs the triggers. With a backfill, new rows queue up from then on.
    pub(crate) async fn install_statement(&self, installation: Installation<'_>) -> Result<String> {
        let Installation { name, table, max_pause, record, mut jobs, reading, settings, screened } = installation;
        let (schema, name) = (self.schema(), literal(name));
        let queueing = schema.render("SELECT to_json(outbox.adoption_function($name, 'queueing'))", &[("name", &name)]);
        let queueing: String = self.database().json(&queueing).await?;
        let (read, reread) = match reading {
            Reading::Columns { skip, values, reread } => {
                let skip =
                    skip.map(|skip| format!("IF {skip} THEN\n            RETURN NULL;\n        END IF;\n        "));
                let read = schema.render("event := ROW($values)::outbox.adopted_row;", &[("values", &values)]);
                (skip.unwrap_or_default() + &read, reread)
            }
            // Clearing the setting keeps the next row from being taken for this one, should its trigger be off.
            Reading::Evaluated => (
                schema.qualify(
                    "reading := current_setting('outboxd.row', true);
        IF set_config('outboxd.row', '', true) = '' AND reading = '-' THEN
            RETURN NULL;
        END IF;
        event := coalesce(reading, '')::outbox.adopted_row;",
                ),
                "reading := coalesce(nullif(reading, ''), '55000');".to_owned(),
            ),
        };
        let body = schema.render(
            include_str!("templates/forward.sql"),
            &[
                ("name", &name),
                ("queueing", &queueing),
                ("read", &read),
                ("reread", &reread),
                ("screened", &screened.to_string()),
            ],
        );
        jobs.push(Job { name: "forward", settings, body });

        let values = [
            ("name", &*name),
            ("table", &literal(table)),
            ("pause", &milliseconds(max_pause)),
            ("record", &json_literal(&record)),
        ];
        let mut statements = vec![
            schema.render("PERFORM outbox.lock_adopted($name, $table, $pause);", &values),
            schema.render("PERFORM outbox.begin_adoption($name, $table, $record);", &values),
        ];
        statements.extend(jobs.iter().map(|job| {
            let body = dollar_quoted("body", &format!("\n{}\n", job.body.trim_end()));
            let values = [("name", &*name), ("job", job.name), ("settings", &literal(&job.settings)), ("body", &body)];
            schema.render("PERFORM outbox.attach($name, '$job', $settings, $body);", &values)
        }));
        Ok(block(&statements.join("\n")))
    }

    /// The statement that takes one step of a backfill. The first step copies the old rows.
    pub(crate) fn advance_statement(&self, name: &str, max_pause: Duration) -> String {
        block(&format!("PERFORM {};", self.advance(name, max_pause)))
    }

    /// The statement that takes a backfill to its end.
    pub(crate) fn finish_statement(&self, name: &str, max_pause: Duration) -> String {
        let next = format!("pg_catalog.json_extract_path_text({}, 'next')", self.advance(name, max_pause));
        block(&format!(
            "LOOP
    DECLARE
        step pg_catalog.text := {next};
    BEGIN
        EXIT WHEN step OPERATOR(pg_catalog.=) 'done';
        PERFORM pg_catalog.pg_sleep(1) WHERE step OPERATOR(pg_catalog.=) 'wait';
    END;
END LOOP;"
        ))
    }

    /// The statement that removes an adoption, whose table may be gone.
    pub(crate) fn undo_statement(&self, name: &str, max_pause: Duration) -> String {
        let template = "PERFORM outbox.lock_adopted($name, NULL, $pause);\nPERFORM outbox.end_adoption($name);";
        block(&self.schema().render(template, &[("name", &literal(name)), ("pause", &milliseconds(max_pause))]))
    }
}

fn block(statements: &str) -> String {
    format!("DO {};", dollar_quoted("adopt", &format!("\nBEGIN\n{statements}\nEND\n")))
}

/// `text` as a readable SQL constant, under a tag that cannot occur in it.
fn dollar_quoted(tag: &str, text: &str) -> String {
    let mut tag = format!("${tag}");
    while text.contains(&tag) {
        tag.push('_');
    }
    format!("{tag}${text}{tag}$")
}
