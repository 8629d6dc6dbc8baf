//! What a sqlx pool gets from `connect_options`.

use outboxd::db::connect_options;
use sqlx::{ConnectOptions, PgPool};

use crate::support::{Database, unique};

#[tokio::test]
async fn the_callers_own_options_apply_beside_the_urls() {
    let db = Database::empty().await;
    let url = format!("{}?options=-c%20work_mem%3D5MB", db.url_as("nobody", "wrong"));
    let options = connect_options(&url.as_str().into()).unwrap();
    let refusal = options.connect().await.unwrap_err();
    assert_eq!(refusal.as_database_error().unwrap().code().unwrap(), "28P01");

    let options = options.username("postgres").password("postgres").application_name("billing");
    let pool =
        PgPool::connect_with(options.options([("lock_timeout", "7s")]).statement_cache_capacity(0)).await.unwrap();
    let sql = "SELECT concat_ws(' ', current_database(), current_setting('application_name'),
                                current_setting('work_mem'), current_setting('lock_timeout')), $1";
    let large = unique("text").repeat(200_000);
    let (settings, echo): (String, String) = sqlx::query_as(sql).bind(&large).fetch_one(&pool).await.unwrap();
    assert_eq!(settings, format!("{} billing 5MB 7s", db.name));
    assert!(echo == large);
}

/// The socket logs in with the URL's credentials, so it must serve this process alone.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_process_cannot_use_the_local_socket() {
    let db = Database::empty().await;
    let options = connect_options(&db.url.as_str().into()).unwrap();
    options.connect().await.unwrap();
    let host = options.get_socket().unwrap().to_str().unwrap().replace('\0', "@");
    let psql = crate::support::Command::new("psql").env("PGPASSWORD", "postgres");
    let output = psql.args(&["-X", "-h", &host, "-U", "postgres", "-c", "SELECT 1"]).output().await;
    assert!(output.code == Some(2) && output.stderr.contains("server closed the connection"), "{output:#?}");
}
