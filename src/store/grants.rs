//! The least that each kind of role needs. `migrate --grant` gives it, and `doctor` looks for it.

use std::{fmt, str::FromStr};

use crate::{
    Error, Result,
    db::{Database, Schema, literal},
};

/// A table or sequence, a privilege on it, and the columns that this is limited to.
type Need = (&'static str, &'static str, &'static [&'static str]);

/// Reading the ID is for `RETURNING id`. A writer cannot read a payload, not even its own.
const WRITER: &[Need] = &[("events", "INSERT", &[]), ("events", "SELECT", &["id"])];

/// What relays and operators share: both read everything, and finish events. Neither can alter what a waiting
/// event says.
const FINISHER: &[Need] = &[
    ("events", "SELECT", &[]),
    ("events_pending", "SELECT, DELETE", &[]),
    (
        "events_pending",
        "UPDATE",
        &[
            "status",
            "attempts",
            "last_error",
            "delivered_to",
            "discard_reason",
            "stage",
            "waiting_for",
            "parked_for",
            "reroute_at",
        ],
    ),
    ("events_history", "SELECT, INSERT, DELETE", &[]),
    ("deliveries", "SELECT, UPDATE, DELETE", &[]),
    ("holds", "SELECT, INSERT, UPDATE, DELETE", &[]),
    ("relays", "SELECT", &[]),
    ("lanes", "SELECT", &[]),
    ("settings", "SELECT", &[]),
    ("actions", "SELECT", &[]),
    ("adoptions", "SELECT", &[]),
    ("adoption_queue", "SELECT", &[]),
    ("adoption_failures", "SELECT", &[]),
];

const RELAY: &[Need] = &[
    ("events", "UPDATE", &["seq", "stage", "reroute_at", "attempts", "last_error"]),
    ("events_seq_seq", "SELECT", &[]),
    ("events_history", "UPDATE", &["delivered_to"]),
    ("settings", "INSERT, UPDATE", &[]),
    ("deliveries", "INSERT", &[]),
    ("relays", "INSERT, UPDATE, DELETE", &[]),
    ("lanes", "INSERT, UPDATE", &[]),
];

/// A resend is an insert. The record's `role` is left to its default, so that the database vouches for it.
const OPERATOR: &[Need] = &[
    ("events", "INSERT", &[]),
    ("actions", "INSERT", &["action", "actor", "note", "filter"]),
    ("actions", "UPDATE", &["changed", "finished_at"]),
];

/// What a role is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// An application that inserts events.
    Writer,
    /// `outboxd run`.
    Relay,
    /// `status`, `events`, `replay`, `discard` and `purge`.
    Operator,
}

/// A role and its duty, written as `relay=ROLE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What the role is for.
    pub duty: Duty,
    /// Its exact name.
    pub role: String,
}

impl Grant {
    /// The statements that give the role what it needs. They take nothing away, and are safe to run again.
    pub fn script(&self, schema: &Schema) -> String {
        let mut lines = vec![self.usage(schema)];
        lines.extend(self.needs().map(|need| self.statement(schema, need)));
        let functions = denied_functions(schema, &literal(&self.role));
        let each = format!("DECLARE s text; BEGIN FOR s IN {functions} LOOP EXECUTE s; END LOOP; END");
        lines.push("-- This does nothing unless EXECUTE has been revoked from PUBLIC.".to_owned());
        lines.push(format!("DO {};", literal(&each)));
        lines.join("\n") + "\n"
    }

    /// Gives the role what it needs.
    ///
    /// # Errors
    /// When there is no such role, the connection's own may not grant, or the database fails.
    pub async fn apply(&self, database: &Database, schema: &Schema) -> Result<()> {
        let role = &self.role;
        let lacks = async || {
            let missing = self.missing(database, schema).await?;
            let unknown =
                || Error::failed(format!("there is no role `{role}`")).with_remedy("create it first, with CREATE ROLE");
            missing.map(|missing| !missing.is_empty()).ok_or_else(unknown)
        };
        lacks().await?;
        database.call(&self.script(schema)).await?;
        // PostgreSQL only warns when a role grants what it may not.
        if lacks().await? {
            return Err(
                Error::failed(format!("cannot grant to `{role}`")).with_remedy("connect as the owner of the outbox")
            );
        }
        Ok(())
    }

    /// The statements for what the role lacks. `None` when there is no such role.
    ///
    /// # Errors
    /// When the database fails.
    pub async fn missing(&self, database: &Database, schema: &Schema) -> Result<Option<Vec<String>>> {
        let role = literal(&self.role);
        if !database.json(&format!("SELECT to_json(EXISTS (SELECT FROM pg_roles WHERE rolname = {role}))")).await? {
            return Ok(None);
        }
        // Objects go by OID, because looking one up by name takes a grant on its schema.
        let unless = |held: &str, statement: &str| {
            format!("SELECT {} FROM pg_namespace n WHERE nspname = '{schema}' AND NOT ({held})", literal(statement))
        };
        let mut queries = vec![unless(&format!("has_schema_privilege({role}, n.oid, 'USAGE')"), &self.usage(schema))];
        for need @ (object, privileges, columns) in self.needs() {
            let oid = format!("(SELECT oid FROM pg_class WHERE relnamespace = n.oid AND relname = '{object}')");
            // Given a list, these functions are content with any one of it.
            let on_table = |privilege| format!("has_table_privilege({role}, {oid}, '{privilege}')");
            let on_column = |column| format!("has_column_privilege({role}, {oid}, '{column}', '{privileges}')");
            let held: Vec<_> = match columns {
                [] => privileges.split(", ").map(on_table).collect(),
                _ => columns.iter().map(on_column).collect(),
            };
            queries.push(unless(&held.join(" AND "), &self.statement(schema, need)));
        }
        queries.push(denied_functions(schema, &literal(&self.role)));
        database.json(&format!("SELECT to_json(ARRAY({}))", queries.join(" UNION ALL "))).await
    }

    fn needs(&self) -> impl Iterator<Item = Need> {
        let (shared, own) = match self.duty {
            Duty::Writer => (&[][..], WRITER),
            Duty::Relay => (FINISHER, RELAY),
            Duty::Operator => (FINISHER, OPERATOR),
        };
        shared.iter().chain(own).copied()
    }

    fn usage(&self, schema: &Schema) -> String {
        format!(r#"GRANT USAGE ON SCHEMA "{schema}" TO {};"#, self.quoted_role())
    }

    fn statement(&self, schema: &Schema, (object, privileges, columns): Need) -> String {
        let columns = if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
        format!(r#"GRANT {privileges}{columns} ON "{schema}".{object} TO {};"#, self.quoted_role())
    }

    fn quoted_role(&self) -> String {
        format!("\"{}\"", self.role.replace('"', "\"\""))
    }
}

/// A statement that gives the roles that have a duty whatever it has come to need, so that an upgrade leaves none short.
/// Each duty is known by a privilege that only it has, on a table that every release has.
pub(super) fn renewal(schema: &Schema) -> String {
    const ANY_ROLE: &str = "<role>";
    let holders = |duty| match duty {
        Duty::Writer => ("pg_class", "oid", "relacl", "events", "true"),
        Duty::Relay => ("pg_class", "oid", "relacl", "relays", "true"),
        Duty::Operator => ("pg_attribute", "attrelid", "attacl", "actions", "attname = 'actor'"),
    };
    let renew = |duty| {
        let (catalog, oid, acl, table, condition) = holders(duty);
        let grant = Grant { duty, role: ANY_ROLE.into() };
        let needs = grant.needs().filter(|_| duty != Duty::Writer);
        let statements = literal(&needs.map(|need| grant.statement(schema, need)).collect::<String>());
        let functions = denied_functions(schema, "holder");
        format!(
            r#"FOR holder IN
    SELECT DISTINCT pg_get_userbyid(grantee) FROM {catalog}, aclexplode({acl})
    WHERE {oid} = '"{schema}".{table}'::regclass AND {condition} AND privilege_type = 'INSERT' AND grantee <> 0
      AND pg_get_userbyid(grantee) <> current_user
LOOP
    EXECUTE replace({statements}, '"{ANY_ROLE}"', quote_ident(holder));
    FOR statement IN {functions} LOOP EXECUTE statement; END LOOP;
END LOOP;
"#
        )
    };
    let loops = [Duty::Writer, Duty::Relay, Duty::Operator].map(renew).concat();
    format!("DO $RENEWAL$ DECLARE holder text; statement text; BEGIN\n{loops}END $RENEWAL$;")
}

/// A query for the statements that let `role`, which is SQL, call the schema's functions. These run with the
/// caller's own privileges, so calling them gives it no more than it has. Those that are named here run as the owner,
/// and either are harmless in any hands or check their caller.
fn denied_functions(schema: &Schema, role: &str) -> String {
    format!(
        "SELECT format('GRANT EXECUTE ON FUNCTION %I.%I(%s) TO %I;', nspname, proname, \
         oidvectortypes(proargtypes), {role}) FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
         WHERE nspname = '{schema}' AND (NOT prosecdef \
         OR proname IN ('take_turn', 'advance_sequence', 'watch_adoptions', 'advance_adoption')) \
         AND proowner = (SELECT relowner FROM pg_class WHERE relnamespace = n.oid AND relname = 'events') \
         AND NOT has_function_privilege({role}, p.oid, 'EXECUTE')"
    )
}

impl FromStr for Grant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = || Error::config("write writer=ROLE, relay=ROLE or operator=ROLE");
        let (duty, role) = text.split_once('=').ok_or_else(usage)?;
        let duty = [Duty::Writer, Duty::Relay, Duty::Operator].into_iter().find(|known| known.to_string() == duty);
        // Even in quotes, `public` means everybody.
        if !(1..=63).contains(&role.len()) || role.contains(char::is_control) || role == "public" {
            return Err(Error::config("name one role, in 1 to 63 bytes and with no control character"));
        }
        Ok(Self { duty: duty.ok_or_else(usage)?, role: role.to_owned() })
    }
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Writer => "writer",
            Self::Relay => "relay",
            Self::Operator => "operator",
        })
    }
}
