//! From a handler's error or panic to a reason that is safe to store and log.

use std::{panic::AssertUnwindSafe, sync::LazyLock};

use futures_util::FutureExt;
use regex::Regex;

/// In characters.
const LONGEST_REASON: usize = 1000;
const JSON_SHAPE: &str = "JSON has an unexpected shape";

/// How serde quotes a value. An error that was turned into text can be known by nothing else.
static SERDE_QUOTE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)(invalid (type|value): |unknown (variant|field) `).*").expect("the pattern is valid")
});

/// The error and its causes. What the user wrote is kept; what a library would quote from the payload is not.
pub(crate) fn reason(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let text = cause.to_string();
        let Some(safe) = cause.downcast_ref().map(database).or_else(|| cause.downcast_ref().map(json)) else {
            parts.push(text);
            continue;
        };
        // An error that wraps this one may have printed it too.
        parts.iter_mut().for_each(|part| *part = part.replace(&text, &safe));
        if !parts.last().is_some_and(|part| part.ends_with(&safe)) {
            parts.push(safe);
        }
        break;
    }
    let reason = parts.join(": ");
    // PostgreSQL cannot store a NUL.
    let reason = SERDE_QUOTE.replace(&reason, JSON_SHAPE).replace('\0', "\u{2400}");
    reason.chars().take(LONGEST_REASON).collect()
}

/// Runs a handler. If it panics, the outer error is the reason.
pub(crate) async fn catch_panic<T>(handler: impl Future<Output = T>) -> Result<T, String> {
    // Only a literal is sure to hold no payload: `unwrap` quotes what it found.
    AssertUnwindSafe(handler).catch_unwind().await.map_err(|panic| match panic.downcast_ref::<&'static str>() {
        Some(literal) => format!("the handler panicked: {literal}"),
        None => "the handler panicked".to_owned(),
    })
}

fn database(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(server) => match &*server.code().unwrap_or_default() {
            // The messages of this class quote the value at fault.
            code if code.starts_with("22") => format!("database: a value is not valid (SQLSTATE {code})"),
            "25P02" => "a statement failed, and the handler carried on".to_owned(),
            code => format!("database: {} (SQLSTATE {code})", server.message()),
        },
        sqlx::Error::ColumnDecode { index, .. } => format!("database: column {index} cannot be decoded"),
        sqlx::Error::Decode(_) => "database: a value cannot be decoded".to_owned(),
        sqlx::Error::Encode(_) => "database: a value cannot be encoded".to_owned(),
        _ => format!("database: {error}"),
    }
}

/// The position is left out too, because operators see failures grouped by their reason.
fn json(error: &serde_json::Error) -> String {
    if error.is_data() { JSON_SHAPE } else { "JSON is not valid" }.to_owned()
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::reason;

    #[derive(Debug, thiserror::Error)]
    enum Wrapper {
        #[error("reading the total: {0}")]
        Quoting(#[source] serde_json::Error),
        #[error(transparent)]
        Transparent(serde_json::Error),
    }

    #[test]
    fn a_json_error_does_not_quote_the_payload_however_it_is_wrapped() {
        let cause = || serde_json::from_str::<u32>(r#""4111-1111""#).unwrap_err();
        for error in [
            anyhow!(cause()).context("reading the total"),
            anyhow!(Wrapper::Quoting(cause())),
            anyhow!(Wrapper::Transparent(cause())).context("reading the total"),
            anyhow!(std::io::Error::from(cause())).context("reading the total"),
            anyhow!("reading the total: {}", cause()),
        ] {
            assert!(format!("{error:#}").contains("4111"));
            assert_eq!(reason(&error), "reading the total: JSON has an unexpected shape");
        }
    }
}
