//! `/healthz` and `/readyz`. Both answer from what the relay already knows, and call no server.

use std::time::Duration;

use axum::{Json, http::StatusCode, response::IntoResponse};
use serde_json::json;

use super::State;
use crate::relay::Health;

/// The relay's loop comes round every second whatever is down, so only a fault of its own takes this long.
const STUCK_AFTER: Duration = Duration::from_secs(30);

pub(super) async fn alive(app: State) -> impl IntoResponse {
    verdict(stuck(&app.health.borrow()).into_iter().collect())
}

pub(super) async fn ready(app: State) -> impl IntoResponse {
    verdict(not_ready(&app.health.borrow()))
}

/// Why the relay is not ready. Empty when it is.
pub(super) fn not_ready(health: &Health) -> Vec<String> {
    let database = health.database.as_ref().map(|reason| format!("database: {reason}"));
    let destinations = health.report.destinations.iter().filter_map(|(name, destination)| {
        destination.down.as_ref().map(|reason| format!("destination {name}: {reason}"))
    });
    stuck(health).into_iter().chain(database).chain(destinations).chain(health.stalls.iter().cloned()).collect()
}

fn stuck(health: &Health) -> Option<String> {
    let silence = health.updated_at.elapsed();
    (silence > STUCK_AFTER).then(|| format!("the relay has made no progress for {} s: restart it", silence.as_secs()))
}

fn verdict(reasons: Vec<String>) -> (StatusCode, Json<serde_json::Value>) {
    let status = if reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "ok": reasons.is_empty(), "reasons": reasons })))
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_loop_that_has_stopped_is_neither_alive_nor_ready() {
        let mut health = Health {
            updated_at: Instant::now(),
            database: None,
            stalls: Vec::new(),
            lanes: 0,
            report: Default::default(),
        };
        assert_eq!((stuck(&health), not_ready(&health).len()), (None, 0));
        health.updated_at -= STUCK_AFTER + Duration::from_secs(1);
        assert_eq!(not_ready(&health), [stuck(&health).unwrap()]);
    }
}
