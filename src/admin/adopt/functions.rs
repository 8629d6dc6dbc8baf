//! The SQL that reads the application's new rows and tidies them. None of it knows the outbox's tables.
//!
//! ```text
//! insert ─→ screen ──────────→ evaluate ────────────→ forward ─→ commit ─→ delete
//!           marks the row;     only for expressions              only with --delete
//!           skips a moved one  and large objects
//! ```
//!
//! Whatever reads `NEW` does so in an exception block, so that no migration of the table can fail an insert.

use serde_json::{Value, json};

use super::{
    mapping::{Mapping, Part, Source},
    marker::Marker,
    table::{Column, Kind, Table, quoted},
    tidy::Tidy,
    times,
};
use crate::{
    db::literal,
    store::adoption::{Job, Reading},
};

/// A row is tidied only while this holds, or switching the one trigger off would lose it.
const IS_FORWARDING: &str = "EXISTS (SELECT FROM pg_trigger WHERE tgrelid = TG_RELID AND tgname = 'outboxd_forward' AND tgenabled IN ('A', 'O'))";

pub(super) struct Functions<'a> {
    pub table: &'a Table,
    pub mapping: &'a Mapping,
}

/// A column's text. It takes `concat` rather than a cast: the table's owner can define casts, and the trigger would
/// run them as the outbox's owner. It also lets a column change its type.
pub(super) fn column_text(prefix: &str, name: &str) -> String {
    // Always quoted, because PL/pgSQL reserves words that SQL does not.
    let name = format!("{prefix}{}", quoted(name));
    format!("CASE WHEN {name} IS NOT NULL THEN concat({name}) END")
}

/// A value as PostgreSQL prints it.
fn printed(mapping: &Mapping, source: &Source, prefix: &str) -> String {
    match source {
        Source::Column(name) => column_text(prefix, name),
        Source::Key(names) => {
            let names: Vec<_> = names.iter().map(|name| format!("{prefix}{}", quoted(name))).collect();
            format!("concat(ROW({}))", names.join(", "))
        }
        Source::Constant(text) => format!("{}::text", literal(text)),
        Source::Expression { sql, .. } => format!("({sql}\n)::text"),
        Source::Unordered => match mapping.parts.get(&Part::Id) {
            Some(id) => printed(mapping, id, prefix),
            None => "gen_random_uuid()::text".to_owned(),
        },
    }
}

/// The content of a value that is binary, or refers to a large object.
fn bytes(table: &Table, mapping: &Mapping, source: &Source, prefix: &str) -> Option<String> {
    let printed = printed(mapping, source, prefix);
    match source.kind(table) {
        Kind::Bytes => Some(format!("({printed})::bytea")),
        Kind::LargeObject => Some(format!("lo_get(({printed})::oid)")),
        _ => None,
    }
}

/// A value as the text that it stands for.
pub(super) fn text(table: &Table, mapping: &Mapping, source: &Source, prefix: &str) -> String {
    match bytes(table, mapping, source, prefix) {
        Some(bytes) => format!("convert_from({bytes}, 'UTF8')"),
        None => printed(mapping, source, prefix),
    }
}

impl Functions<'_> {
    /// The values of an `adopted_row`, with `prefix` before each column's name.
    pub fn values(&self, prefix: &str) -> String {
        let Self { table, mapping } = *self;
        let get = |part| mapping.parts.get(&part);
        let or_null = |sql: Option<String>, kind: &str| sql.unwrap_or_else(|| format!("NULL::{kind}"));
        let text_of = |part| or_null(get(part).map(|source| text(table, mapping, source, prefix)), "text");
        let time_of = |part| {
            let read = |source: &Source| match printed(mapping, source, prefix) {
                // In a zone behind UTC, the very last hours are out of range. A trigger comes here on its second try.
                time if prefix.is_empty() && source.kind(table) == Kind::LocalTime => {
                    format!("regexp_replace({time}, '^294276-.*', 'infinity')::timestamptz")
                }
                time => format!("({time})::timestamptz"),
            };
            or_null(get(part).map(read), "timestamptz")
        };
        let payload_bytes = get(Part::Payload).and_then(|source| bytes(table, mapping, source, prefix));
        let pair =
            |(name, source): (&String, _)| format!("{}, {}", literal(name), text(table, mapping, source, prefix));
        let pairs: Vec<_> = mapping.headers.iter().map(pair).collect();
        let headers =
            (!pairs.is_empty()).then(|| format!("jsonb_strip_nulls(jsonb_object(ARRAY[{}]))", pairs.join(", ")));
        let values = [
            // A binary ID stays in hex, since it need not be text at all.
            or_null(get(Part::Id).map(|source| printed(mapping, source, prefix)), "text"),
            text_of(Part::EventType),
            text_of(Part::AggregateType),
            text_of(Part::AggregateId),
            if payload_bytes.is_some() { "NULL::text".to_owned() } else { text_of(Part::Payload) },
            or_null(payload_bytes, "bytea"),
            text_of(Part::ContentType),
            text_of(Part::SchemaVersion),
            text_of(Part::Headers),
            or_null(headers, "jsonb"),
            time_of(Part::CreatedAt),
            time_of(Part::DeliverAt),
        ];
        format!("\n            {}", values.join(",\n            "))
    }

    /// The `SET` clauses under which times read the same for every writer. Each costs an insert a little.
    pub fn settings(&self) -> String {
        let Self { table, mapping } = *self;
        let reads = mapping.reads(table);
        let mut settings = Vec::new();
        if self.needs_evaluation() || reads.iter().any(|column| column.kind().is_time()) {
            settings.push("SET datestyle = ISO".to_owned());
        }
        if self.needs_evaluation() || !times::local_times(table, mapping).is_empty() {
            settings.push(format!("SET timezone = {}", literal(mapping.zone())));
        }
        settings.join(" ")
    }

    /// Whether the screen marks rows, after which only it can tell that one arrived undelivered.
    pub fn marks(&self) -> bool {
        matches!(self.mapping.tidy, Tidy::Mark(_))
    }

    /// The marker, where the triggers after the screen have to test it.
    fn late_marker(&self) -> Option<&Marker> {
        self.mapping.marker.as_ref().filter(|_| !self.marks())
    }

    /// An expression may run code of the table's owner, and a large object is readable only by the role that wrote it.
    fn needs_evaluation(&self) -> bool {
        let is_plain = |s: &Source| !matches!(s, Source::Expression { .. }) && s.kind(self.table) != Kind::LargeObject;
        !self.mapping.sources().all(is_plain)
            || self.mapping.filter.is_some()
            || matches!(self.late_marker(), Some(Marker::Condition(_)))
    }

    /// The row as text, or `-` if it is not to be forwarded.
    fn reading(&self) -> String {
        let filter = self.mapping.filter.as_ref().map(|sql| format!("WHEN ({sql}\n) IS NOT TRUE THEN '-' "));
        let marker = self.late_marker().map(|marker| format!("WHEN ({}) IS FALSE THEN '-' ", marker.sql("")));
        let (filter, marker) = (filter.unwrap_or_default(), marker.unwrap_or_default());
        format!("CASE {marker}{filter}WHEN true THEN concat(ROW({})) END", self.values(""))
    }

    /// Statements that set `target` from the new row with a fresh plan, or else to `fallback`. A session's own plan
    /// fails once a column has changed its type.
    fn replan(&self, target: &str, sql: &str, fallback: &str) -> String {
        let query = literal(&format!("SELECT {sql} FROM (SELECT ($1).*) {}", self.table.alias()));
        format!(
            "BEGIN
                EXECUTE {query} INTO {target} USING NEW;
            EXCEPTION WHEN OTHERS THEN
                {target} := {fallback};
            END;"
        )
    }

    /// Statements that set `target` from the new row, or else to `fallback`.
    fn guarded(&self, target: &str, sql: &str, fallback: &str) -> String {
        let field = |column: &&Column| format!("NEW.{0} AS {0}", quoted(&column.name));
        let fields: Vec<_> = self.table.mentioned(sql).iter().map(field).collect();
        format!(
            "BEGIN
        {target} := (SELECT {sql} FROM (SELECT {}) {});
    EXCEPTION WHEN OTHERS THEN
            {}
    END;",
            fields.join(", "),
            self.table.alias(),
            self.replan(target, sql, fallback)
        )
    }

    /// Statements that set `verdict` to `tidy` for a row that is forwarded, and to `skip` for one that is delivered.
    fn verdict(&self) -> String {
        let Mapping { marker, filter, .. } = self.mapping;
        if marker.is_none() && filter.is_none() {
            return "verdict := 'tidy';".to_owned();
        }
        let (marker, filter) =
            (marker.as_ref().map_or("true".to_owned(), |m| m.sql("")), filter.as_deref().unwrap_or("true"));
        let sql = format!("CASE WHEN ({marker}) IS FALSE THEN 'skip' WHEN ({filter}\n) THEN 'tidy' ELSE '' END");
        self.guarded("verdict", &sql, "''")
    }

    /// How the forwarding trigger gets its row.
    pub fn forwarding(&self) -> Reading {
        if self.needs_evaluation() {
            return Reading::Evaluated;
        }
        Reading::Columns {
            skip: self.late_marker().map(|marker| format!("NOT ({})", marker.sql("NEW."))),
            values: self.values("NEW."),
            reread: self.replan("reading", &self.reading(), "SQLSTATE"),
        }
    }

    /// The triggers other than the forwarding one.
    pub fn triggers(&self) -> Vec<Job> {
        let settings = format!("SET datestyle = ISO SET timezone = {}", literal(self.mapping.zone()));
        let job = |name, body| Job { name, settings: settings.clone(), body };
        let mut jobs = Vec::new();
        if self.marks() || self.table.partitioned {
            jobs.push(job("screen", self.screen()));
        }
        if self.needs_evaluation() {
            let read = self.guarded("reading", &self.reading(), "SQLSTATE");
            let body = format!(
                "DECLARE
    reading text;
BEGIN
    {read}
    reading := set_config('outboxd.row', reading, true);
    RETURN NULL;
END"
            );
            jobs.push(job("evaluate", body));
        }
        if self.mapping.tidy == Tidy::Delete {
            let body = format!(
                "DECLARE
    verdict text;
BEGIN
    {}
    IF verdict = 'tidy' AND {IS_FORWARDING} THEN
        EXECUTE format('DELETE FROM ONLY %s WHERE ctid = $1', TG_RELID::regclass) USING NEW.ctid;
    END IF;
    RETURN NULL;
END",
                self.verdict()
            );
            jobs.push(job("delete", body));
        }
        jobs
    }

    fn screen(&self) -> String {
        let Self { table, mapping } = *self;
        let mut body = "DECLARE\n    verdict text := '';\n    seen text;\n    marked record;\nBEGIN\n".to_owned();
        if table.partitioned {
            let tells = |column: &&Column| column.in_key || column.counter || mapping.sends(table, column);
            let fields = table.columns.iter().filter(tells).map(|column| format!(", NEW.{}", quoted(&column.name)));
            body += &format!(
                "    -- An update that moves a row to another partition fires the insert triggers there, straight afterwards.
    BEGIN
        seen := concat(ROW(statement_timestamp(){}));
    EXCEPTION WHEN OTHERS THEN
        seen := concat(statement_timestamp(), NEW);
    END;
    IF TG_OP = 'UPDATE' THEN
        seen := set_config('outboxd.updated', seen, true);
        RETURN NEW;
    ELSIF seen = current_setting('outboxd.updated', true) THEN
        seen := set_config('outboxd.updated', '', true) || set_config('outboxd.skip', 'true', true);
        RETURN NEW;
    END IF;\n",
                fields.collect::<String>()
            );
        }
        if !self.marks() {
            return body + "    seen := set_config('outboxd.skip', 'false', true);\n    RETURN NEW;\nEND";
        }
        let assign =
            |(column, value): &(&Column, String)| format!("marked.{} := {value};\n            ", quoted(&column.name));
        let marks: String = mapping.tidy.marks(table).iter().map(assign).collect();
        let known: Vec<_> = table.checks.iter().map(u32::to_string).collect();
        body + &format!(
            "    {}
    seen := set_config('outboxd.skip', (verdict = 'skip')::text, true);
    IF verdict = 'tidy' AND {IS_FORWARDING} THEN
        BEGIN
            marked := NEW;
            {marks}-- A constraint that was added since may refuse the marks.
            FOR seen IN SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint
                        WHERE conrelid = TG_RELID AND contype = 'c' AND oid <> ALL ('{{{}}}') LOOP
                EXECUTE format('SELECT CASE WHEN NOT (%s) THEN ''refused'' END FROM (SELECT ($1).*) marked', seen)
                INTO verdict USING marked;
                IF verdict = 'refused' THEN
                    RETURN NEW;
                END IF;
            END LOOP;
            RETURN marked;
        EXCEPTION WHEN OTHERS THEN
            RETURN NEW;
        END;
    END IF;
    RETURN NEW;
END",
            self.verdict(),
            known.join(",")
        )
    }

    /// What the triggers need of each column, by which the outbox notices a migration that breaks them.
    pub fn needs(&self) -> Value {
        let Self { table, mapping } = *self;
        let (read, marks) = (mapping.reads(table), mapping.tidy.marks(table));
        let mut sql = vec![mapping.filter.clone(), mapping.marker.as_ref().map(Marker::to_string)];
        sql.extend(mapping.sources().map(|s| matches!(s, Source::Expression { .. }).then(|| s.to_string())));
        let sql: String = sql.into_iter().flatten().collect();
        let need = |column: &Column| {
            let mark = marks.iter().find(|(marked, _)| marked.name == column.name).map(|(_, value)| value);
            let is_used = |label: &&String| mark == Some(&literal(label)) || sql.contains(&format!("'{label}'"));
            (mark.is_some() || read.iter().any(|read| read.name == column.name)).then(|| {
                json!({
                    "column": column.name,
                    "binary": matches!(column.kind(), Kind::Bytes | Kind::LargeObject),
                    "labels": column.labels.iter().filter(is_used).collect::<Vec<_>>(),
                    "check_oids": mark.map(|_| &table.checks),
                    "checks": mark.map(|_| column.checks.iter().map(|(_, sql)| sql).collect::<Vec<_>>()),
                })
            })
        };
        table.columns.iter().filter_map(need).collect()
    }
}
