//! The SQL that reads and tidies the rows that a table already has. It runs as the table's owner.

use super::{
    backfill::Backfill,
    functions::{Functions, column_text},
    mapping::Mapping,
    table::Column,
    tidy::Tidy,
};
use crate::{db::literal, store::adoption::Job};

impl Functions<'_> {
    /// The functions that the copy calls, which run as the table's owner.
    pub fn copying(&self, backfill: &Backfill) -> Vec<Job> {
        let Self { table, mapping } = *self;
        let (source, values, order) = (format!("{} {}", table.name, table.alias()), self.values(""), &backfill.order);
        let (condition, unfiltered) = (backfill.condition(mapping), backfill.rows.as_deref().unwrap_or("false"));

        let last = table.columns.last().map_or(0, |column| column.number);
        let at = |number| table.columns.iter().find(|column| column.number == number);
        let texts: Vec<_> = (1..=last).map(|n| at(n).map_or("NULL".to_owned(), |c| column_text("", &c.name))).collect();
        // A column that has been renamed since its row was kept still has its number.
        let field = |column: &&Column| {
            let Column { name, number, type_name, sql, .. } = column;
            format!("(($2)[coalesce(array_position($1, {}), {number})])::{type_name} AS {sql}", literal(name))
        };
        let fields: Vec<_> = mapping.reads(table).iter().map(field).collect();
        let marker = mapping.marker.as_ref().map_or("true".to_owned(), |marker| marker.sql(""));
        let filter = mapping.filter.as_deref().unwrap_or("true");

        let query = |sql: String| format!("BEGIN\n    RETURN QUERY {sql};\nEND");
        let bodies = [
            // Sorting first keeps a column's name in the order from being taken for that of a value.
            (
                "rows",
                query(format!(
                    "SELECT {values}\n    FROM (SELECT * FROM {source} WHERE {condition} ORDER BY {order}\n    OFFSET 0) {}",
                    table.alias()
                )),
            ),
            (
                "texts",
                query(format!(
                    "SELECT ARRAY[{}]\n    FROM {source} WHERE {unfiltered} ORDER BY {order}\n",
                    texts.join(", ")
                )),
            ),
            (
                "reread",
                query(format!(
                    "SELECT {values}\n    FROM (SELECT {}) {}\n    WHERE CASE WHEN $3 THEN true ELSE ({marker}) IS NOT FALSE END AND ({filter}\n)",
                    fields.join(", "),
                    table.alias()
                )),
            ),
            ("tidy", self.tidying(backfill)),
        ];
        let settings = format!(
            "SET row_security = off SET enable_seqscan = on SET enable_bitmapscan = on SET datestyle = ISO SET timezone = {}",
            literal(mapping.zone())
        );
        bodies.into_iter().map(|(name, body)| Job { name, settings: settings.clone(), body }).collect()
    }

    /// A block that marks or deletes the rows that are events, and returns how many it could not.
    fn tidying(&self, backfill: &Backfill) -> String {
        let Self { table, mapping } = *self;
        let (source, marks) = (format!("{} {}", table.name, table.alias()), mapping.tidy.marks(table));
        // A deferred trigger would otherwise fire at the commit, as whoever runs the backfill.
        let immediate = "SET CONSTRAINTS ALL IMMEDIATE;";
        let (change, condition) = match (&mapping.tidy, backfill.tidy_condition(mapping)) {
            (Tidy::Keep, _) | (_, None) => return format!("BEGIN\n    {immediate}\n    RETURN '0';\nEND"),
            (Tidy::Delete, Some(condition)) => (format!("DELETE FROM {source}"), condition),
            (Tidy::Mark(_), Some(condition)) => {
                let sets: Vec<_> = marks.iter().map(|(column, value)| format!("{} = {value}", column.sql)).collect();
                let lacks = |(Column { sql, .. }, value): &(&Column, String)| match value.as_str() {
                    "now()" => format!("{sql} IS NULL"),
                    _ => format!("{sql}::text IS DISTINCT FROM {value}"),
                };
                let unmarked = marks.iter().map(lacks).collect::<Vec<_>>().join(" OR ");
                (format!("UPDATE {source} SET {}", sets.join(", ")), format!("{condition} AND ({unmarked})"))
            }
        };
        let unfiltered = backfill.tidy_condition(&Mapping { filter: None, ..mapping.clone() }).unwrap_or_default();
        format!(
            "DECLARE
    untidy_row record;
    untidy_rows bigint := 0;
BEGIN
    {immediate}
    BEGIN
        {change} WHERE {condition};
    EXCEPTION WHEN OTHERS THEN
        FOR untidy_row IN SELECT tableoid AS part, ctid AS place FROM {source} WHERE {unfiltered} LOOP
            BEGIN
                {change} WHERE tableoid = untidy_row.part AND ctid = untidy_row.place AND {condition};
            EXCEPTION WHEN OTHERS THEN
                untidy_rows := untidy_rows + 1;
            END;
        END LOOP;
    END;
    {immediate}
    RETURN to_json(untidy_rows);
END"
        )
    }
}
