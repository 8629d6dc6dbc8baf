//! `outboxd tail`.

use std::{num::NonZeroU64, ops::ControlFlow};

use serde_json::{Value, json};

use super::output;
use crate::{
    Error, Event, Result,
    broker::tail,
    config::{Config, Destination},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A Kafka topic or a Redis stream, such as outbox.order
    topic: String,
    /// The destination to read, if there are several
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    /// Start at the oldest message, not at the next new one
    #[arg(long)]
    from_start: bool,
    /// Exit after this many messages
    #[arg(long, value_name = "COUNT")]
    limit: Option<NonZeroU64>,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let mut left = args.limit.map_or(u64::MAX, NonZeroU64::get);
    tail(
        destination(&config, args.destination.as_deref())?,
        &args.topic,
        args.from_start,
        |position: String, event: Result<Event>| {
            let mut line = event.map_or_else(|error| json!({ "error": error.to_string() }), describe);
            line["position"] = position.into();
            output::line(line)?;
            left -= 1;
            Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        },
    )
    .await
}

fn destination<'c>(config: &'c Config, name: Option<&str>) -> Result<&'c Destination> {
    let all = &config.destinations;
    let chosen = name.map_or_else(|| all.values().next().filter(|_| all.len() == 1), |name| all.get(name));
    chosen.ok_or_else(|| {
        let names: Vec<&str> = all.keys().map(String::as_str).collect();
        Error::config(if names.is_empty() {
            "there is no destination: pass --to URL or --config FILE".to_owned()
        } else {
            format!("pass --destination with one of: {}", names.join(", "))
        })
    })
}

fn describe(event: Event) -> Value {
    let mut line = json!({
        "id": event.id,
        "event_type": event.event_type,
        "aggregate_type": event.aggregate_type,
        "aggregate_id": event.aggregate_id,
        "schema_version": event.schema_version,
        "sequence": event.sequence,
        "content_type": event.content_type,
        "created_at": event.created_at,
        "headers": event.headers.into_iter().collect::<Value>(),
    });
    put_payload(&mut line, event.payload);
    line
}

/// Sets `payload` to the payload's text, or `payload_hex` if it is not UTF-8. Parsing it would change its bytes.
pub(super) fn put_payload(object: &mut Value, payload: Option<Vec<u8>>) {
    match payload.map(String::from_utf8).transpose() {
        Ok(text) => object["payload"] = text.into(),
        Err(binary) => {
            object["payload"] = Value::Null;
            object["payload_hex"] = hex::encode(binary.as_bytes()).into();
        }
    }
}
