//! Configuration files as people save them, and settings that would quietly weaken a connection.

use std::time::Duration;

use outboxd::config::Config;

use crate::{
    certificates::Certificates,
    support::{Broker, Database, Kind, Stack},
    trial::MARKER,
};

#[test]
fn line_ends_byte_order_marks_and_spellings_of_durations() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for duration in ["30d", "30 days", "30days", "720h", "4 weeks 2 days"] {
        let text = format!("# Größe\n[retention]\nprocessed = \"{duration}\"\n");
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into_bytes(), windows.into_bytes(), utf16] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(Config::load(file.path()).unwrap().retention.processed, Some(Duration::from_hours(720)));
        }
    }
}

#[tokio::test]
async fn a_mistake_is_named_and_its_value_is_not() {
    let (db, home) = (Database::empty().await, Stack::private());
    let tls = Certificates::new(&home);
    let [kafka, rabbitmq, redis] = Kind::ALL.map(|kind| Broker::new(kind).destination("main"));
    let (amqps, rediss) = (rabbitmq.replace("amqp:", "amqps:"), redis.replace("redis:", "rediss:"));
    let properties = |lines: &str| format!("{kafka}[destinations.main.properties]\n{lines}\n");
    let sasl = |lines: &str| properties(&format!("'security.protocol' = 'SASL_SSL'\n{lines}"));
    let bearer = sasl("'sasl.mechanism' = 'OAUTHBEARER'");
    let squashed = tls.put("squashed.key", format!("-----BEGIN PRIVATE KEY----- {MARKER} -----END PRIVATE KEY"));
    let cases = [
        (format!("[database]\nurl = “postgres://app:{MARKER}@db”"), "line 2: it has typographic quotes"),
        ("[retry]\nmax_attempts\u{a0}= 3".to_owned(), "line 2: it has a no-break"),
        (format!("{rediss}tls.ca_file = \"C:\\Users\\ca.crt\""), "line 4: a backslash"),
        (kafka.replace("\"kafka", "\"KAFKA"), "did you mean `kafka`"),
        (format!("[destinations.main]\nkind = 'postgres://app:{MARKER}'"), "one of kafka, rabbitmq, redis"),
        ("[retry]\nmax_attempts = '10'".to_owned(), "without quotes"),
        ("[retention]\nprocessed = 30".to_owned(), "with a unit"),
        (format!("[database]\nurl = '${{URL:-{MARKER}}}'\n{redis}"), "no default value"),
        (redis.replace("://", "://:${file:/absent/password}@"), "/absent/password"),
        (redis.replace("://", &format!("://:{MARKER}#1@")), "percent-encode"),
        (format!("{redis}{}", tls.setting("ca", None)), "plain text"),
        (format!("{amqps}tls.ca_file = '{}'", tls.path("client.key")), "no PEM certificate"),
        (format!("{amqps}tls.cert_file = '{}'", tls.path("client.crt")), "go together"),
        (format!("{rediss}tls = {{ cert_file = '{}', key_file = '{squashed}' }}", tls.path("ca.crt")), "private key"),
        (format!("{redis}cluster_nodes = ['redis://:{MARKER}@127.0.0.1:1']"), "HOST:PORT"),
        (format!("{redis}min_replicas = 1\nwait_for_replicas = false"), "min_replicas"),
        (kafka.replace("127.", &format!("app:{MARKER}@127.")), "line 3: expected HOST:PORT"),
        (properties(&format!("'ssl.ca.location' = '{}'", tls.path("ca.crt"))), "plain text"),
        (properties(&format!("'sasl.password' = '{MARKER}'")), "SASL_SSL"),
        (properties(&format!("sasl.password = '{MARKER}'")), "needs quotes"),
        (properties(&format!("'security.protocol' = 'SSL'\n'ssl.key.pem' = '{MARKER}'")), "ssl.key.pem"),
        (sasl(&format!("'sasl.jaas.config' = 'password={MARKER}'")), "Java"),
        (sasl("'sasl.mechanism' = 'GSSAPI'"), "no other is supported"),
        (format!("{bearer}'sasl.oauthbearer.client.secret' = '{MARKER}'"), "oauth_token"),
        (
            bearer.replace("[destinations.main.p", &format!("oauth_token = 'Bearer {MARKER}'\n[destinations.main.p")),
            "alone",
        ),
    ];
    for (config, cause) in cases {
        db.outboxd(&["run"]).config(config).output().await.assert_fails(2, &[cause]).assert_hides(MARKER);
    }
}
