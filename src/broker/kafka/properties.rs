//! From a destination's settings and the environment to librdkafka's properties, for every kind of client.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;

use super::settings::Kafka;
use crate::{Error, Result, secret::Secret};

/// `OUTBOXD_KAFKA_SASL_USERNAME` sets `sasl.username`.
const VARIABLE_PREFIX: &str = "OUTBOXD_KAFKA_";
const TOKEN_VARIABLE: &str = "OUTBOXD_KAFKA_OAUTH_TOKEN";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];

/// Other names for the properties that outboxd sets or examines.
const ALIASES: [(&str, &str); 8] = [
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("auto.commit.enable", "enable.auto.commit"),
];

const DEFAULTS: &[(&str, &str)] = &[("client.id", "outboxd"), ("socket.keepalive.enable", "true")];

/// Azure Event Hubs closes a connection that carries a request above 1,046,528 bytes or is idle for four minutes,
/// and asks its clients to wait a minute for an answer.
const EVENT_HUBS: &[(&str, &str)] = &[
    ("message.max.bytes", "1040000"),
    ("message.timeout.ms", "60000"),
    ("request.timeout.ms", "60000"),
    ("connections.max.idle.ms", "180000"),
    ("metadata.max.age.ms", "180000"),
];
const EVENT_HUBS_DOMAINS: [&str; 3] =
    [".servicebus.windows.net", ".servicebus.chinacloudapi.cn", ".servicebus.usgovcloudapi.net"];

/// The user's own properties on top of `defaults`. Secrets are read anew on each call.
pub(super) fn client_config(kafka: &Kafka, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
    // Left to librdkafka, OpenSSL frees its state at exit, and a client thread that is still running crashes on it.
    openssl_sys::init();
    let own = own_properties(kafka)?;
    check_login(&own, token(kafka)?.is_some())?;

    let is_event_hubs = EVENT_HUBS_DOMAINS.iter().any(|domain| kafka.brokers.to_lowercase().contains(domain));
    let provider = if is_event_hubs { EVENT_HUBS } else { &[] };
    let mut client = ClientConfig::new();
    client.set("bootstrap.servers", &kafka.brokers);
    for (name, value) in [DEFAULTS, defaults, provider].concat() {
        client.set(name, value);
    }
    client.extend(own);
    Ok(client)
}

/// What the user has set, each under its usual name. The destination's own setting wins over the environment.
pub(super) fn own_properties(kafka: &Kafka) -> Result<BTreeMap<String, String>> {
    let mut properties = reveal(&environment()?)?;
    properties.extend(reveal(&kafka.properties)?);
    Ok(properties)
}

fn reveal(properties: &BTreeMap<String, Secret>) -> Result<BTreeMap<String, String>> {
    let mut revealed = BTreeMap::new();
    for (name, value) in properties {
        let (name, value) = (usual_name(name), value.reveal()?);
        if revealed.insert(name.to_owned(), value.clone()).is_some_and(|other| other != value) {
            let cause = format!("the Kafka property `{name}` has two values, under two of its names");
            return Err(Error::config(cause).with_remedy("keep one"));
        }
    }
    Ok(revealed)
}

/// librdkafka also takes a topic's property with `topic.` before it.
fn usual_name(mut name: &str) -> &str {
    let is_part_of_the_name = |rest: &&str| rest.starts_with("metadata.") || *rest == "blacklist";
    while let Some(rest) = name.strip_prefix("topic.").filter(|rest| !is_part_of_the_name(rest)) {
        name = rest;
    }
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

fn environment() -> Result<BTreeMap<String, Secret>> {
    let mut properties = BTreeMap::new();
    for variable in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
        // Kubernetes sets these by itself for a service that is called `outboxd-kafka`.
        let is_service_link = name.starts_with("PORT") || name.contains("_PORT") || name.ends_with("SERVICE_HOST");
        if variable != TOKEN_VARIABLE && !is_service_link {
            properties.extend(read_variable(&variable)?.map(|value| (name.to_lowercase().replace('_', "."), value)));
        }
    }
    Ok(properties)
}

/// An empty variable counts as not set, because that is what Compose and Helm make of a missing value.
fn read_variable(name: &str) -> Result<Option<Secret>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let text = value.to_str().ok_or_else(|| Error::config(format!("the environment variable {name} is not UTF-8")))?;
    Ok(Some(text.into()))
}

/// The OAUTHBEARER token as it is now, if the user supplies one.
pub(super) fn token(kafka: &Kafka) -> Result<Option<String>> {
    let token = kafka.oauth_token.clone().or(read_variable(TOKEN_VARIABLE)?);
    match token.as_ref().map(Secret::reveal).transpose()?.as_deref().map(str::trim) {
        // librdkafka would refuse it too, with a message that quotes it.
        Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Err(Error::config("`oauth_token` must hold the token alone, on one line and without `Bearer`"))
        }
        token => Ok(token.map(str::to_owned)),
    }
}

/// librdkafka ignores settings that its protocol has no use for, and would then connect without them.
fn check_login(properties: &BTreeMap<String, String>, has_token: bool) -> Result<()> {
    let get = |name: &str| properties.get(name).map_or("", String::as_str);
    let has = |prefix: &str| properties.iter().any(|(name, value)| name.starts_with(prefix) && !value.is_empty());
    let (protocol, mechanism) = (get("security.protocol").to_lowercase(), get("sasl.mechanism"));
    let (sasl, bearer) = (protocol.starts_with("sasl"), mechanism == "OAUTHBEARER");
    let fetches_token = get("sasl.oauthbearer.method").eq_ignore_ascii_case("oidc");
    let mistakes = [
        (has("sasl.jaas"), "`sasl.jaas.config` is for Java clients", "set `sasl.username` and `sasl.password`"),
        (has("ssl.truststore"), "a trust store is for Java clients", "set `ssl.ca.location` to a PEM file"),
        (
            has("ssl.") && !protocol.ends_with("ssl"),
            "`ssl.` properties are set but the connection is plain text",
            "set `security.protocol` to SSL or SASL_SSL",
        ),
        (
            (has("sasl.password") || has("sasl.oauthbearer.") || has_token) && !sasl,
            "a SASL login is set but not used",
            "set `security.protocol` to SASL_SSL",
        ),
        (
            sasl && !MECHANISMS.contains(&mechanism),
            "`sasl.mechanism` must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER",
            "set one of these, because no other is supported",
        ),
        (
            has("sasl.oauthbearer.") && !fetches_token,
            "`sasl.oauthbearer.` properties are set but not used",
            "set `sasl.oauthbearer.method` to oidc, or remove them and set `oauth_token`",
        ),
        ((has_token || fetches_token) && !bearer, "a token is set but not used", "set `sasl.mechanism` to OAUTHBEARER"),
        (
            bearer && has_token == fetches_token,
            "OAUTHBEARER needs exactly one source of tokens",
            "set either `oauth_token`, or `sasl.oauthbearer.method` to oidc",
        ),
    ];
    let made = mistakes.into_iter().find(|(made, ..)| *made);
    made.map_or(Ok(()), |(_, cause, remedy)| Err(Error::config(cause).with_remedy(remedy)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_hubs_gets_its_limits_unless_the_user_sets_others() {
        let mut kafka = Kafka::from_url("kafka://Shop.ServiceBus.windows.net:9093").unwrap();
        kafka.properties.insert("delivery.timeout.ms".to_owned(), "30000".into());
        let config = client_config(&kafka, &[("message.max.bytes", "20000000")]).unwrap();
        assert_eq!(config.get("message.max.bytes"), Some("1040000"));
        assert_eq!(config.get("message.timeout.ms"), Some("30000"));
    }
}
