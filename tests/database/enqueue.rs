//! Every way to pass arguments to `outbox.enqueue` finds exactly one form of it.

use sqlx::{AssertSqlSafe, Executor, SqlSafeStr, Statement, TypeInfo};

use crate::support::Database;

const UUID: &str = "0198c0de-0000-7000-8000-000000000042";

/// SQL for an argument, and the text that it must be stored as.
type Argument<'a> = (&'a str, Option<&'a str>);

#[tokio::test]
async fn any_mix_of_argument_types_is_stored_as_its_text() {
    let db = Database::new().await;
    let uuid = format!("'{UUID}'::uuid");
    let numbers = ["'42'", "'42'::text", "'42'::varchar", "'42'::char(5)", "42", "42::smallint", "42::bigint"];
    let ids: Vec<Argument<'_>> =
        numbers.map(|sql| (sql, Some("42"))).into_iter().chain([(&*uuid, Some(UUID))]).collect();
    let (verbatim, rewritten) = (Some(r#"{"a":1}"#), Some(r#"{"a": 1}"#));
    let documents: [Argument<'_>; 8] = [
        ("", None),
        ("NULL", None),
        ("NULL::jsonb", None),
        (r#"'{"a":1}'"#, verbatim),
        (r#"'{"a":1}'::text"#, verbatim),
        (r#"'{"a":1}'::varchar"#, verbatim),
        (r#"'{"a":1}'::json"#, verbatim),
        ("jsonb_build_object('a', 1)", rewritten),
    ];
    let mut connection = db.pool.begin().await.unwrap();
    for (id, stored_id) in ids {
        for (payload, stored_payload) in documents {
            for (headers, stored_headers) in documents {
                let given = [("payload", payload), ("headers", headers)].into_iter().filter(|(_, sql)| !sql.is_empty());
                let named: String = given.clone().map(|(name, sql)| format!(", {name} => {sql}")).collect();
                let mut calls = vec![
                    format!("'placed', 'order', {id}{named}"),
                    format!(
                        "aggregate_id => {id}{named}, event_type => 'placed'::varchar, aggregate_type => 'order'::text"
                    ),
                ];
                if !payload.is_empty() {
                    calls.push(format!(
                        "'placed', 'order', {id}{}",
                        given.map(|(_, sql)| format!(", {sql}")).collect::<String>()
                    ));
                }
                for call in calls {
                    let sql = format!(
                        "SELECT set_config('test.id', outbox.enqueue({call}, schema_version => 2)::text, true) LIMIT 1;
                         SELECT aggregate_id, payload::text, headers::text, schema_version FROM outbox.events
                         WHERE id = current_setting('test.id')::uuid"
                    );
                    let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut *connection).await;
                    let row = rows.unwrap_or_else(|error| panic!("{call}: {error}")).pop().unwrap();
                    let stored: (Option<&str>, Option<&str>, Option<&str>, i32) =
                        sqlx::FromRow::from_row(&row).unwrap();
                    assert_eq!(stored, (stored_id, stored_payload, stored_headers.and(rewritten), 2), "{call}");
                }
            }
        }
    }
}

/// Most drivers send parameters with no type, and ask the server for them.
#[tokio::test]
async fn untyped_parameters_are_text() {
    let db = Database::new().await;
    for (call, types) in [
        ("$1, $2, $3", "TEXT TEXT TEXT"),
        ("$1, $2, $3, $4, $5", "TEXT TEXT TEXT TEXT TEXT"),
        ("$1, $2, $3, headers => $4, payload_bytes => $5, take_turns => $6", "TEXT TEXT TEXT TEXT BYTEA BOOL"),
        ("$1, $2, 42, $3, $4", "TEXT TEXT TEXT TEXT"),
        ("$1, $2, $3, jsonb_build_object(), $4", "TEXT TEXT VARCHAR TEXT"),
    ] {
        let sql = AssertSqlSafe(format!("SELECT outbox.enqueue({call})")).into_sql_str();
        let statement = db.pool.prepare(sql).await.unwrap_or_else(|error| panic!("{call}: {error}"));
        let found: Vec<_> = statement.parameters().unwrap().left().unwrap().iter().map(TypeInfo::name).collect();
        assert_eq!(found.join(" "), types, "{call}");
    }
}
