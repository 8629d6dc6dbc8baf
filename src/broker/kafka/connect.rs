//! What every Kafka client needs to connect: tokens, and a record of why its connections fail.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, Mutex},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext,
    client::OAuthToken,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
};
use regex::Regex;

use super::{
    properties::{own_properties, token},
    settings::Kafka,
};
use crate::{Error, Result};

/// The properties that name a file which librdkafka reads once.
const FILES: [&str; 5] =
    ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.keystore.location", "ssl.crl.location"];
/// A token is opaque here, so the client is told that it lasts this long, and asks again after four fifths of that.
const TOKEN_LIFETIME: Duration = Duration::from_secs(5);
const NO_TOKEN: &str = "Failed to acquire SASL OAUTHBEARER token: ";
/// librdkafka repeats an error that persists every 30 s.
const TROUBLE_LASTS: Duration = Duration::from_mins(1);

/// The context of every client: it supplies tokens, and knows why connections fail.
pub(crate) struct Login {
    settings: Kafka,
    /// What the client was created with.
    secrets: Secrets,
    /// librdkafka tells of failed connections only through its context.
    trouble: Mutex<Option<(String, Instant)>>,
}

/// Each property's value, and the contents of the file that it names.
type Secrets = BTreeMap<String, (String, Option<Vec<u8>>)>;

impl Login {
    /// Call it before `client_config`, so that a rotation between the two is seen as a change.
    pub fn new(kafka: &Kafka) -> Result<Self> {
        Ok(Self { settings: kafka.clone(), secrets: secrets(kafka)?, trouble: Mutex::default() })
    }

    /// Why a connection has lately failed.
    fn trouble(&self) -> Option<String> {
        let trouble = self.trouble.lock().expect("nothing panics under this lock").clone();
        trouble.filter(|(_, when)| when.elapsed() < TROUBLE_LASTS).map(|(cause, _)| cause)
    }

    /// librdkafka passes on a token endpoint's whole answer, which may quote the request or hold a trace ID.
    fn token_failure(&self, answer: &str) -> String {
        static VARYING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" after \d+ m").expect("the pattern is valid"));
        let json = serde_json::from_str::<serde_json::Value>(answer).unwrap_or_default();
        let text = json["error"].as_str().unwrap_or(answer);
        let is_quoted = |(name, (value, _)): (&String, &(String, _))| name.ends_with("secret") && text.contains(value);
        if text.contains(['{', '<', '\n']) || text.len() > 300 || self.secrets.iter().any(is_quoted) {
            return "the token endpoint refused the request".to_owned();
        }
        VARYING.split(text).next().unwrap_or(text).to_owned()
    }

    /// The error for a request that got no answer.
    pub fn unreachable(&self) -> Error {
        let (brokers, cause) = (&self.settings.brokers, self.trouble().unwrap_or_else(|| "no answer in time".into()));
        Error::failed(format!("cannot reach Kafka at {brokers}: {cause}"))
            .with_remedy("check the brokers and the login")
    }

    /// Fails when the client must be made anew. librdkafka reconnects by itself, but always with its first secrets,
    /// and one broker may refuse those while the others keep their sessions.
    pub fn check(&self) -> Result<()> {
        match self.trouble() {
            Some(cause) if secrets(&self.settings).is_ok_and(|now| now != self.secrets) => {
                Err(Error::failed(format!("connecting to Kafka anew with the changed credentials, after: {cause}")))
            }
            _ => Ok(()),
        }
    }
}

fn secrets(kafka: &Kafka) -> Result<Secrets> {
    let read = |(name, value): (String, String)| {
        let contents = FILES.contains(&&*name).then(|| std::fs::read(&value).ok()).flatten();
        (name, (value, contents))
    };
    Ok(own_properties(kafka)?.into_iter().map(read).collect())
}

impl ClientContext for Login {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(OAuthToken {
            token: token(&self.settings)?.ok_or("`oauth_token` is not set")?,
            // The broker takes the principal from the token.
            principal_name: String::new(),
            lifetime_ms: (jiff::Timestamp::now() + TOKEN_LIFETIME).as_millisecond(),
        })
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That all brokers are down follows the real cause, and says less.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            let cause = match reason.strip_prefix(NO_TOKEN) {
                Some(answer) => format!("no OAUTHBEARER token: {}", self.token_failure(answer)),
                // Without its timings, so that one cause is one text and is logged once.
                None => reason.split(" (after ").next().unwrap_or(reason).to_owned(),
            };
            *self.trouble.lock().expect("nothing panics under this lock") = Some((cause, Instant::now()));
        }
    }
}

impl ConsumerContext for Login {}

/// Why a client could not be created. rdkafka's own message quotes the property's value, which may be a secret.
pub(crate) fn creation_error(error: KafkaError) -> Error {
    Error::config(match error {
        KafkaError::ClientConfig(_, _, name, _) => {
            format!(
                "the Kafka property `{name}` is unknown or its value is not valid; see librdkafka's CONFIGURATION.md"
            )
        }
        KafkaError::Nul(_) => "a Kafka property holds a NUL character".to_owned(),
        other => format!("the Kafka properties are not valid: {other}"),
    })
}
