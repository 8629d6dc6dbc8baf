//! Kafka over TLS, with client certificates and each SASL mechanism.

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{
    certificates::Certificates,
    support::{Broker, Command, Kind, Stack, unique},
    trial::{MARKER, Trial, accepted, accepted_both_ways, accepted_with_system_authority, refused},
};

struct Server {
    broker: Broker,
    tls: Certificates,
}

const LOGIN_MODULES: &str = "org.apache.kafka.common.security";

/// The line that gives a listener these PLAIN users, each with the password [`MARKER`].
pub fn plain_users(listener: &str, users: &[&str]) -> String {
    let users: String = users.iter().map(|user| format!(" user_{user}=\"{MARKER}\"")).collect();
    format!("listener.name.{listener}.plain.sasl.jaas.config={LOGIN_MODULES}.plain.PlainLoginModule required{users};")
}

impl Server {
    async fn start() -> Self {
        let stack = Stack::private();
        let tls = Certificates::new(&stack);
        let [plain, controller, mutual, sasl] =
            ["kafka", "kafka-controller", "mutual", "sasl"].map(|name| stack.port(name));
        // Sessions are short, so that a login that has been withdrawn stops working.
        let lines = format!(
            "listeners=PLAINTEXT://127.0.0.1:{plain},CONTROLLER://127.0.0.1:{controller},\
                 MUTUAL://127.0.0.1:{mutual},SASL://127.0.0.1:{sasl}
             advertised.listeners=PLAINTEXT://127.0.0.1:{plain},MUTUAL://localhost:{mutual},SASL://localhost:{sasl}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,MUTUAL:SSL,SASL:SASL_SSL
             ssl.keystore.type=PEM\nssl.keystore.location={}\nssl.truststore.type=PEM\nssl.truststore.location={}
             listener.name.mutual.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
             connections.max.reauth.ms=8000
             listener.name.sasl.scram-sha-256.sasl.jaas.config={LOGIN_MODULES}.scram.ScramLoginModule required;
             listener.name.sasl.scram-sha-512.sasl.jaas.config={LOGIN_MODULES}.scram.ScramLoginModule required;
             listener.name.sasl.oauthbearer.sasl.jaas.config={LOGIN_MODULES}.oauthbearer.OAuthBearerLoginModule \
                 required unsecuredLoginStringClaim_sub=\"broker\";",
            tls.path("server.pem"),
            tls.path("ca.crt"),
        );
        stack.configure("kafka", &[&lines, &plain_users("sasl", &["app"])]).await;
        stack.start("kafka").await;
        Self { broker: Broker::on(Kind::Kafka, &stack), tls }
    }

    async fn set_scram_password(&self, mechanism: &str, password: &str) {
        let (address, secret) = (self.broker.address(), format!("{mechanism}=[password={password}]"));
        let tool = ["kafka.admin.ConfigCommand", "--bootstrap-server", &address, "--alter", "--user", "app"];
        self.broker.stack.kafka_java(&[&tool[..], &["--add-config", &secret]].concat()).await;
    }

    fn mutual(&self, host: &str, authority: &str, client: &str) -> String {
        let (ca, client) = (self.tls.path(&format!("{authority}.crt")), self.tls.path(&format!("{client}.pem")));
        self.broker.destination_at("main", &format!("{host}:{}", self.broker.stack.port("mutual")))
            + &format!(
                "[destinations.main.properties]\n'security.protocol' = 'SSL'\n'ssl.ca.location' = '{ca}'\n\
                 'ssl.certificate.location' = '{client}'\n'ssl.key.location' = '{client}'\n"
            )
    }

    /// With librdkafka at its most verbose. `secret` is the password or the token.
    fn sasl(&self, mechanism: &str, secret: &str) -> String {
        let (token, password) = match mechanism {
            "OAUTHBEARER" => (format!("oauth_token = '{secret}'\n"), String::new()),
            _ => (String::new(), format!("'sasl.username' = 'app'\n'sasl.password' = '{secret}'\n")),
        };
        self.broker.destination_at("main", &format!("localhost:{}", self.broker.stack.port("sasl")))
            + &format!(
                "{token}[destinations.main.properties]\n'security.protocol' = 'SASL_SSL'\ndebug = 'security,conf'\n\
                 'sasl.mechanism' = '{mechanism}'\n{password}"
            )
    }

    fn trusting(&self, config: String) -> String {
        format!("{config}'ssl.ca.location' = '{}'\n", self.tls.path("ca.crt"))
    }
}

async fn base64(text: String) -> String {
    Command::new("openssl").args(&["base64", "-A"]).stdin(text).succeed().await.trim().to_owned()
}

/// An unsigned JWT, which is what a broker takes when it has no identity provider.
async fn token(seconds_left: i64) -> String {
    let encode = async |json| base64(json).await.trim_end_matches('=').replace('+', "-").replace('/', "_");
    let expiry = jiff::Timestamp::now().as_second() + seconds_left;
    let claims = format!(r#"{{"sub":"app","iat":{},"exp":{expiry},"jti":"{}"}}"#, expiry - 7200, unique("id"));
    format!("{}.{}.", encode(r#"{"alg":"none"}"#.to_owned()).await, encode(claims).await)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tls_logins_and_rotation() {
    let server = &Server::start().await;
    let (broker, authority) = (&server.broker, server.tls.path("ca.crt"));
    tokio::join!(
        accepted_both_ways(broker, server.mutual("localhost", "ca", "client")),
        accepted_with_system_authority(broker, server.sasl("PLAIN", MARKER), &authority),
        async {
            server.set_scram_password("SCRAM-SHA-256", MARKER).await;
            accepted(broker, server.trusting(server.sasl("SCRAM-SHA-256", MARKER))).await
        },
        refused(broker, server.mutual("localhost", "other-ca", "client"), "certificate verify failed"),
        refused(broker, server.mutual("127.0.0.1", "ca", "client"), "certificate verify failed"),
        refused(broker, server.trusting(server.sasl("PLAIN", "${PASSWORD}")), "Invalid username or password"),
        the_environment_can_hold_all_settings(server),
        a_new_certificate_needs_no_restart(server),
        a_new_password_needs_no_restart(server),
        a_new_token_needs_no_restart(server),
        tokens_are_fetched_with_client_credentials(server),
    );
}

async fn the_environment_can_hold_all_settings(server: &Server) -> Trial<'_> {
    let mut trial = Trial::new(&server.broker, String::new()).await;
    let run = trial.db.outboxd(&["run"]);
    let relay = run
        .env("OUTBOXD_TO", format!("kafka://localhost:{}", server.broker.stack.port("sasl")))
        .env("OUTBOXD_KAFKA_SECURITY_PROTOCOL", "SASL_SSL")
        .env("OUTBOXD_KAFKA_SSL_CA_LOCATION", server.tls.path("ca.crt"))
        .env("OUTBOXD_KAFKA_SASL_MECHANISM", "PLAIN")
        .env("OUTBOXD_KAFKA_SASL_USERNAME", "app")
        .env("OUTBOXD_KAFKA_SASL_PASSWORD", MARKER)
        .spawn();
    trial.flow().await;
    trial.finish(relay).await;
    trial
}

async fn a_new_certificate_needs_no_restart(server: &Server) -> Trial<'_> {
    server.tls.copy("stranger.pem", "current.pem");
    let mut trial = Trial::new(&server.broker, server.mutual("localhost", "ca", "current")).await;
    trial.write(20).await;
    let relay = trial.relay();
    relay.wait_for_log("cannot reach Kafka").await;
    assert_eq!(trial.db.count("PENDING").await, 20);
    server.tls.copy("client.pem", "current.pem");
    trial.finish(relay).await;
    trial
}

async fn a_new_password_needs_no_restart(server: &Server) -> Trial<'_> {
    server.set_scram_password("SCRAM-SHA-512", MARKER).await;
    let password = format!("${{file:{}}}", server.tls.put("password", MARKER));
    let mut trial = Trial::new(&server.broker, server.trusting(server.sasl("SCRAM-SHA-512", &password))).await;
    let (relay, worker) = (trial.relay(), trial.worker().await);
    trial.flow().await;
    worker.wait_for(&trial.written).await;

    server.set_scram_password("SCRAM-SHA-512", &format!("{MARKER}-2")).await;
    relay.wait_for_log("invalid credentials").await;
    trial.write(20).await;
    server.tls.put("password", format!("{MARKER}-2"));
    worker.wait_for(&trial.written).await;
    trial.finish(relay).await;
    trial
}

async fn a_new_token_needs_no_restart(server: &Server) -> Trial<'_> {
    let first = token(3600).await;
    let setting = format!("${{file:{}}}", server.tls.put("token", format!("{first}\n")));
    let mut trial = Trial::new(&server.broker, server.trusting(server.sasl("OAUTHBEARER", &setting))).await;
    let (relay, worker) = (trial.relay(), trial.worker().await);
    trial.flow().await;
    trial.assert_tails().await;
    worker.wait_for(&trial.written).await;

    // The running client takes up each token, or it would never be refused for this one.
    server.tls.put("token", token(-3600).await);
    relay.wait_for_log("invalid_token").await;
    trial.write(20).await;
    server.tls.put("token", token(3600).await);
    worker.wait_for(&trial.written).await;
    // Every token starts with the same header.
    assert!(!relay.log().contains(first.split('.').next().unwrap()));
    trial.finish(relay).await;
    trial
}

/// A token endpoint for one login. Its refusal quotes [`MARKER`], as a careless one would quote a secret.
async fn serve_tokens(listener: TcpListener, login: String, token: String) {
    loop {
        let mut client = BufReader::new(listener.accept().await.unwrap().0);
        let mut request = String::new();
        while client.read_line(&mut request).await.is_ok_and(|length| length > 2) {}
        let mut grant = *b"grant_type=client_credentials";
        let is_granted = client.read_exact(&mut grant).await.is_ok() && grant.ends_with(b"=client_credentials");
        let (status, body) = match is_granted && request.contains(&login) {
            true => (200, format!(r#"{{"access_token":"{token}"}}"#)),
            false => (401, format!(r#"{{"error":"invalid_client","error_description":"not {MARKER}"}}"#)),
        };
        let head = format!("HTTP/1.1 {status} \r\ncontent-type: application/json\r\nconnection: close");
        let _ = client.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await;
    }
}

async fn tokens_are_fetched_with_client_credentials(server: &Server) -> Trial<'_> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let login = format!("Basic {}\r\n", base64(format!("app:{MARKER}")).await);
    let endpoint = tokio::spawn(serve_tokens(listener, login, token(3600).await));
    let config = server.broker.destination_at("main", &format!("localhost:{}", server.broker.stack.port("sasl")))
        + &format!(
            "[destinations.main.properties]\n'security.protocol' = 'SASL_SSL'\n'sasl.mechanism' = 'OAUTHBEARER'
             'sasl.oauthbearer.method' = 'oidc'\n'sasl.oauthbearer.token.endpoint.url' = 'http://{address}/token'
             'sasl.oauthbearer.client.id' = 'app'\n'sasl.oauthbearer.client.secret' = '${{file:{}}}'\n",
            server.tls.put("client-secret", "outdated")
        );
    let mut trial = Trial::new(&server.broker, server.trusting(config)).await;
    let relay = trial.relay();
    relay.wait_for_log("no OAUTHBEARER token: invalid_client").await;

    server.tls.put("client-secret", MARKER);
    let worker = trial.worker().await;
    trial.flow().await;
    trial.assert_tails().await;
    worker.wait_for(&trial.written).await;
    trial.finish(relay).await;
    endpoint.abort();
    trial
}
