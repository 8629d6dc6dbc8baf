//! PostgreSQL over TLS, with passwords and client certificates, and its URLs as providers hand them out.

use std::{fs, os::unix::fs::MetadataExt};

use crate::{
    certificates::Certificates,
    support::{Broker, Database, Kind, Output, Stack, outboxd},
    trial::{AWKWARD, MARKER, assert_stores_no_marker},
};

/// `app` logs in with a certificate and `relay` with a password. Neither is let in without TLS.
const ACCESS: &str = "host all postgres 127.0.0.1/32 password
hostssl all app 127.0.0.1/32 cert
hostssl all relay 127.0.0.1/32 scram-sha-256
";

struct Server {
    db: Database,
    tls: Certificates,
    port: u16,
}

impl Server {
    async fn start() -> Self {
        let stack = Stack::private();
        let tls = Certificates::new(&stack);
        stack.up(&["postgres"]).await;
        stack.stop("postgres").await;
        // The server insists on owning its key.
        let owner = fs::metadata(stack.folder().join("postgres/data")).unwrap().uid();
        std::os::unix::fs::chown(tls.path("server.key"), Some(owner), None).unwrap();
        tls.put("access", ACCESS);
        let files = [("ssl_cert", "server.crt"), ("ssl_key", "server.key"), ("ssl_ca", "ca.crt"), ("hba", "access")];
        let files = files.map(|(setting, file)| format!("{setting}_file = '{}'", tls.path(file))).join("\n");
        stack.configure("postgres", &["ssl = on", &files]).await;
        stack.start("postgres").await;
        let server = Self { db: Database::on(&stack).await, tls, port: stack.port("postgres") };
        server.db.execute("CREATE ROLE app LOGIN SUPERUSER; CREATE ROLE relay LOGIN SUPERUSER").await;
        server.set_password(AWKWARD).await;
        server
    }

    async fn set_password(&self, password: &str) {
        self.db.execute(&format!("ALTER ROLE relay PASSWORD $password${password}$password$")).await;
    }

    /// In `query`, `TLS/` is the folder of the certificates.
    fn url(&self, login_and_host: &str, query: &str) -> String {
        let query = query.replace("TLS/", &self.tls.path(""));
        format!("postgresql://{login_and_host}:{}/{}?{query}", self.port, self.db.name)
    }

    async fn migrate(&self, login_and_host: &str, query: &str, env: &[(&str, &str)]) -> Output {
        let url = self.url(login_and_host, query);
        let mut command = outboxd(&["migrate", "--database-url", &url]).env("PASSWORD", AWKWARD);
        for (name, file) in env {
            command = command.env(name, self.tls.path(file));
        }
        let output = command.output().await;
        output.assert_hides(MARKER);
        output
    }
}

const RIGHT_HOST: &str = "relay:${PASSWORD}@localhost";
const WRONG_HOST: &str = "relay:${PASSWORD}@127.0.0.1";

#[tokio::test]
async fn tls_logins_and_rotation() {
    let server = Server::start().await;
    these_are_let_in(&server).await;
    these_are_refused(&server).await;
    a_new_password_needs_no_restart(&server).await;
}

async fn these_are_let_in(server: &Server) {
    let cases: [(&str, &str, &[_]); 8] = [
        (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/ca.crt", &[]),
        (RIGHT_HOST, "sslmode=verify-full", &[("SSL_CERT_FILE", "ca.crt")]),
        (RIGHT_HOST, "sslrootcert=system", &[("SSL_CERT_FILE", "ca.crt")]),
        (WRONG_HOST, "sslmode=verify-ca&sslrootcert=TLS/ca.crt", &[]),
        ("app@localhost", "sslrootcert=TLS/ca.crt&sslcert=TLS/client.crt&sslkey=TLS/client.key", &[]),
        // As providers with an authority of their own hand it out.
        (WRONG_HOST, "sslmode=require&channel_binding=require", &[]),
        (WRONG_HOST, "sslmode=no-verify", &[]),
        (WRONG_HOST, "schema=public&connection_limit=5&pgbouncer=true", &[]),
    ];
    for (login, query, env) in cases {
        let output = server.migrate(login, query, env).await;
        assert_eq!(output.code, Some(0), "{query}: {output:#?}");
    }
}

async fn these_are_refused(server: &Server) {
    let cases: [(&str, &str, &[_], &str); 12] = [
        (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/other-ca.crt", &[], "not trusted"),
        (RIGHT_HOST, "sslmode=verify-full", &[], "not trusted"),
        (RIGHT_HOST, "sslmode=require&sslrootcert=TLS/other-ca.crt", &[], "not trusted"),
        (RIGHT_HOST, "sslmode=require", &[("PGSSLROOTCERT", "other-ca.crt")], "not trusted"),
        (RIGHT_HOST, "sslrootcert=system", &[], "not trusted"),
        (RIGHT_HOST, "sslaccept=strict&sslmode=require", &[], "not trusted"),
        (WRONG_HOST, "sslmode=verify-full&sslrootcert=TLS/ca.crt", &[], "not valid for name"),
        (WRONG_HOST, "sslmode=require&sslrootcert=TLS/ca.crt", &[], "not valid for name"),
        (RIGHT_HOST, "sslmode=disable", &[], "no encryption"),
        ("relay:${PASSWORD}wrong@localhost", "sslmode=require", &[], "password"),
        ("app@localhost", "sslmode=require", &[], "client certificate"),
        ("app@localhost", "sslmode=require&sslcert=TLS/stranger.crt&sslkey=TLS/stranger.key", &[], "connect"),
    ];
    for (login, query, env, cause) in cases {
        server.migrate(login, query, env).await.assert_fails(1, &[cause]);
    }
    for (query, cause) in [
        ("sslrootcert=TLS/absent.crt", "absent.crt"),
        ("sslrootcert=TLS/client.key", "no PEM certificate"),
        ("sslcert=TLS/ca.crt", "go together"),
        ("sslmode=requir", "sslmode"),
    ] {
        server.migrate(RIGHT_HOST, query, &[]).await.assert_fails(2, &[cause]);
    }
}

async fn a_new_password_needs_no_restart(server: &Server) {
    let (db, broker) = (&server.db, Broker::new(Kind::Redis));
    let topic = broker.topic().await;
    let login = format!("relay:${{file:{}}}@localhost", server.tls.put("password", format!("{AWKWARD}\n")));
    let url = server.url(&login, "sslrootcert=TLS/ca.crt");
    let mut relay = outboxd(&["run", "--database-url", &url, "--to", &broker.url(), "--log-level", "trace"]).spawn();
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 1).await;

    server.set_password(&format!("{MARKER}-2")).await;
    db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'relay'").await;
    db.insert(&topic.event("2")).await;
    relay.wait_for_log("password authentication failed").await;
    server.tls.put("password", format!("{MARKER}-2\r\n"));
    db.wait_for("PROCESSED", 2).await;
    assert_stores_no_marker(db).await;
    relay.stop().await.assert_hides(MARKER);
}

#[tokio::test]
async fn a_url_that_asks_for_tls_never_falls_back_to_plain_text() {
    let db = Database::empty().await;
    for query in ["sslmode=require", "ssl=true", "sslmode=no-verify", "sslaccept=strict", "sslrootcert=system"] {
        let url = format!("{}?{query}", db.url);
        outboxd(&["migrate", "--database-url", &url]).output().await.assert_fails(1, &["does not support TLS"]);
    }
}
