//! Configuration: what a file may say, and the defaults.

mod parse;

use std::{collections::BTreeMap, num::NonZeroU16, path::Path, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Error, Result,
    db::Schema,
    secret::{expanded, read_text},
    store::Store,
    wire::{Format, Key},
};
pub use crate::{
    broker::{Destination, Kafka, RabbitMq, Redis, Tls},
    secret::Secret,
};

/// Everything that a configuration file can set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Where the outbox is.
    pub database: Database,
    /// The brokers, by name.
    pub destinations: BTreeMap<String, Destination>,
    /// Which events go where. The first match wins. With one destination, none are needed.
    pub routes: Vec<Route>,
    /// What happens to a rejected event.
    pub retry: Retry,
    /// How long the history is kept.
    pub retention: Retention,
    /// Who may use the operator page and its API.
    pub http: Http,
}

/// Where the outbox is.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Database {
    /// A `postgres://` URL.
    pub url: Secret,
    /// The schema that holds the outbox.
    pub schema: Schema,
}

/// Which events go to which destinations, and how.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// A glob on the event type.
    #[serde(default = "every_event")]
    pub events: String,
    /// Names of destinations. None at all drops the events on purpose.
    pub to: Vec<String>,
    /// The topic, with `{aggregate_type}`, `{event_type}` and `{schema_version}` filled in.
    #[serde(default, deserialize_with = "expanded")]
    pub topic: Option<String>,
    /// Who to ask about these events. Shown on their failures.
    pub owner: Option<String>,
    /// Whether an event waits for the earlier ones of its aggregate.
    #[serde(default = "yes")]
    pub ordered: bool,
    /// What the message key is. The default depends on the format.
    pub key: Option<Key>,
    /// Which conventions the messages follow.
    #[serde(default)]
    pub format: Format,
    /// The CloudEvents `source`.
    #[serde(default, deserialize_with = "expanded")]
    pub source: Option<String>,
}

/// What happens to a rejected event.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retry {
    /// How many rejections make it DEAD.
    pub max_attempts: NonZeroU16,
    /// The wait after the first rejection. It doubles with each further one.
    #[serde(deserialize_with = "duration")]
    pub initial_delay: Duration,
    /// The longest wait.
    #[serde(deserialize_with = "duration")]
    pub max_delay: Duration,
}

/// How long the history is kept.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// How long PROCESSED and DISCARDED events stay. Zero deletes an event when it is acknowledged. With `None` it is
    /// what a relay last stated for this outbox, or else 30 days.
    #[serde(deserialize_with = "stated_duration")]
    pub processed: Option<Duration>,
}

/// Who may use the operator page and its API, which `outboxd run --listen` serves.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Http {
    /// The bearer token. The default is `OUTBOXD_HTTP_TOKEN`, and with neither nothing can be changed.
    pub token: Option<Secret>,
    /// The host names that the page is reached by, besides `localhost`.
    pub hosts: Vec<String>,
}

impl Config {
    /// Reads a TOML file.
    ///
    /// # Errors
    /// When the file cannot be read or is not valid. The message gives the line.
    pub fn load(path: &Path) -> Result<Self> {
        parse::parse(&read_text(path)?).map_err(|message| Error::config(format!("{}, {message}", path.display())))
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse::parse(text).map_err(Error::config)
    }
}

impl Route {
    /// A route for the events that match `events`, with every other setting at its default.
    pub fn new(events: &str, to: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            events: events.to_owned(),
            to: to.into_iter().map(Into::into).collect(),
            topic: None,
            owner: None,
            ordered: true,
            key: None,
            format: Format::default(),
            source: None,
        }
    }
}

impl Database {
    /// The outbox that these settings name.
    pub(crate) fn store(&self) -> Result<Store> {
        Store::new(&self.url, &self.schema)
    }
}

impl Default for Database {
    fn default() -> Self {
        Self { url: "${DATABASE_URL}".into(), schema: Schema::default() }
    }
}

impl Default for Retry {
    fn default() -> Self {
        const MAX_ATTEMPTS: NonZeroU16 = NonZeroU16::new(10).unwrap();
        Self { max_attempts: MAX_ATTEMPTS, initial_delay: Duration::from_secs(2), max_delay: Duration::from_mins(1) }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    // Far beyond any use, and well inside what PostgreSQL can add to a timestamp.
    const LONGEST: Duration = Duration::from_hours(1000 * 366 * 24);
    let text: String = expanded(deserializer)?;
    humantime::parse_duration(&text).ok().filter(|duration| *duration <= LONGEST).ok_or_else(|| {
        de::Error::custom(r#"expected a duration with a unit, such as "2s", "30d" or "30 days", of at most 1000 years"#)
    })
}

fn stated_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

fn every_event() -> String {
    "*".to_owned()
}

fn yes() -> bool {
    true
}
