//! PostgreSQL over TLS, with passwords and client certificates, and its URLs as providers hand them out.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use openssl::{
    asn1::Asn1Time,
    hash::MessageDigest,
    pkey::PKey,
    x509::{X509, X509Name},
};
use sqlx::{ConnectOptions, Executor};

use crate::{
    certificates::Certificates,
    support::{Broker, Database, Kind, Output, Stack, outboxd},
    trial::{AWKWARD, MARKER, assert_stores_no_marker},
};

/// `app` logs in with a certificate and `relay` with a password. Neither is let in without TLS, nor `plain` with it.
const ACCESS: &str = "host all postgres 127.0.0.1/32 password
hostssl all app 127.0.0.1/32 cert
hostssl all relay 127.0.0.1/32 scram-sha-256
hostssl all hashed 127.0.0.1/32 md5
hostssl all trusted 127.0.0.1/32 trust
hostnossl all plain 127.0.0.1/32 scram-sha-256
local all relay scram-sha-256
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
        let sockets = format!("unix_socket_directories = '{}'", stack.folder().join("postgres").display());
        stack.configure("postgres", &["ssl = on", &files, &sockets]).await;
        stack.start("postgres").await;
        let server = Self { db: Database::on(&stack).await, tls, port: stack.port("postgres") };
        server.db.execute("CREATE ROLE app LOGIN SUPERUSER; CREATE ROLE relay LOGIN SUPERUSER").await;
        server
            .db
            .execute("CREATE ROLE trusted LOGIN SUPERUSER; CREATE ROLE plain LOGIN SUPERUSER PASSWORD 'a+b'")
            .await;
        server
            .db
            .execute("SET LOCAL password_encryption = md5; CREATE ROLE hashed LOGIN SUPERUSER PASSWORD 'a+b'")
            .await;
        server.set_password(AWKWARD).await;
        server.tls.put("first-password", AWKWARD);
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

    /// Checks that a command and a worker's connection are both let in, or both refused for this cause.
    async fn expect(&self, url: &str, refusal: Option<&str>) {
        let url = url.replace("${PASSWORD}", &format!("${{file:{}}}", self.tls.path("first-password")));
        let command = outboxd(&["migrate", "--database-url", &url]).output().await;
        let options = outboxd::db::connect_options(&url.as_str().into()).unwrap();
        let worker = async { options.connect().await?.execute("SELECT FROM outbox.events").await }.await;
        command.assert_hides(MARKER);
        match refusal {
            None => assert!(command.code == Some(0) && worker.is_ok(), "{url}: {command:#?} {worker:?}"),
            Some(cause) => {
                assert!(command.code == Some(1) && command.stderr.contains(cause), "{url}: {command:#?}");
                let error = worker.expect_err(&url).to_string();
                assert!(error.contains(cause) && !error.contains(MARKER), "{url}: {error}");
            }
        }
    }

    async fn expect_all(&self, cases: &[(&str, &str, Option<&str>)]) {
        for (login_and_host, query, refusal) in cases {
            self.expect(&self.url(login_and_host, query), *refusal).await;
        }
    }

    /// Restarts with a version 1 certificate, which names its host only as its subject. `ca` signs it, or else it does.
    async fn use_version_1_certificate(&self, name: &str, is_self_signed: bool) {
        let read = |file| fs::read(self.tls.path(file)).unwrap();
        let [key, ca_key] = ["server.key", "ca.key"].map(|file| PKey::private_key_from_pem(&read(file)).unwrap());
        let (ca, mut subject) = (X509::from_pem(&read("ca.crt")).unwrap(), X509Name::builder().unwrap());
        subject.append_entry_by_text("CN", name).unwrap();
        let (subject, mut certificate) = (subject.build(), X509::builder().unwrap());
        let (issuer, signer) = if is_self_signed { (&*subject, &key) } else { (ca.subject_name(), &ca_key) };
        certificate.set_subject_name(&subject).and(certificate.set_issuer_name(issuer)).unwrap();
        certificate.set_not_before(&Asn1Time::days_from_now(0).unwrap()).unwrap();
        certificate.set_not_after(&Asn1Time::days_from_now(2).unwrap()).unwrap();
        certificate.set_pubkey(&key).and(certificate.sign(signer, MessageDigest::sha384())).unwrap();
        let certificate = certificate.build();
        assert_eq!(certificate.version(), 0);
        self.tls.put("server.crt", certificate.to_pem().unwrap());
        self.restart().await;
    }

    async fn restart(&self) {
        self.db.stack.stop("postgres").await;
        self.db.stack.start("postgres").await;
    }

    fn openssl(&self, line: &str) {
        let mut command = std::process::Command::new("openssl");
        let output = command.args(line.split(' ')).current_dir(self.tls.path("")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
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

#[tokio::test]
async fn a_url_is_never_treated_as_weaker_than_it_asks() {
    let server = Server::start().await;
    server.tls.put("index", "");
    server
        .tls
        .put("ca.conf", "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\ndefault_crl_days = 2");
    let authority = "ca -config ca.conf -cert ca.crt -keyfile ca.key";
    // In these files, `ca` is an intermediate authority under `top`.
    server.tls.put("middle.conf", "basicConstraints = critical, CA:true");
    server.openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=top -keyout top.key -out top.crt");
    server.openssl("x509 -in ca.crt -CA top.crt -CAkey top.key -clrext -extfile middle.conf -out middle.crt");
    server.openssl("ca -config ca.conf -cert top.crt -keyfile top.key -gencrl -out top.crl");
    for action in ["-gencrl -out empty.crl", "-revoke server.crt", "-gencrl -out revoked.crl"] {
        server.openssl(&format!("{authority} {action}"));
    }
    for (both, files) in [("chain.crt", ["middle.crt", "top.crt"]), ("chain.crl", ["empty.crl", "top.crl"])] {
        server.tls.put(both, files.map(|file| fs::read_to_string(server.tls.path(file)).unwrap()).concat());
    }
    server.openssl("pkey -in client.key -aes256 -passout pass:sesame -out locked.key");
    let (hashed, trusted, plain) = ("hashed:a+b@localhost", "trusted@localhost", "plain:a+b@localhost");
    server
        .expect_all(&[
            (RIGHT_HOST, "channel_binding=require&require_auth=scram-sha-256", None),
            (RIGHT_HOST, "channel_binding=disable&require_auth=!password,!md5,!none", None),
            (hashed, "require_auth=md5", None),
            (trusted, "require_auth=none", None),
            (hashed, "channel_binding=require", Some("channel binding")),
            (trusted, "channel_binding=require", Some("channel binding")),
            (plain, "channel_binding=require", Some("channel binding")),
            ("postgres:postgres@localhost", "channel_binding=require", Some("channel binding")),
            ("postgres:postgres@localhost", "require_auth=scram-sha-256", Some("`password`, which require_auth")),
            (hashed, "require_auth=!md5", Some("`md5`, which require_auth")),
            (trusted, "require_auth=password,md5", Some("`none`, which require_auth")),
            (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/ca.crt&sslcrl=TLS/empty.crl", None),
            (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/chain.crt&sslcrl=TLS/chain.crl", None),
            (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/ca.crt&sslcrl=TLS/revoked.crl", Some("revoked")),
            (RIGHT_HOST, "sslmode=verify-ca&sslrootcert=TLS/ca.crt&sslcrl=TLS/revoked.crl", Some("revoked")),
            (RIGHT_HOST, "sslmode=require&sslcrl=TLS/revoked.crl", Some("not trusted")),
            (RIGHT_HOST, "sslmode=verify-ca", Some("not trusted")),
            (RIGHT_HOST, "sslmode=require&ssl_min_protocol_version=TLSv1.3", None),
            ("app@localhost", "sslcert=TLS/client.crt&sslkey=TLS/locked.key&sslpassword=sesame", None),
            (RIGHT_HOST, "sslmode=allow", None),
            (plain, "sslmode=prefer", None),
            (plain, "sslmode=require", Some("pg_hba.conf")),
        ])
        .await;

    // Here `ca` plays a public authority, which vouches for names and not for this one server.
    let public = [("SSL_CERT_FILE", "ca.crt")];
    assert_eq!(server.migrate(RIGHT_HOST, "sslmode=verify-ca", &public).await.code, Some(0));
    server.migrate(WRONG_HOST, "sslmode=verify-ca", &public).await.assert_fails(1, &["not valid for name"]);
    let own_authority = "sslmode=verify-ca&sslrootcert=TLS/other-ca.crt";
    server.migrate(RIGHT_HOST, own_authority, &public).await.assert_fails(1, &["not trusted"]);
}

#[tokio::test]
async fn what_works_in_psql_works_here() {
    let server = Server::start().await;
    let (port, name, folder) = (server.port, &server.db.name, server.db.stack.folder().join("postgres"));
    let folder = folder.to_str().unwrap();
    for url in [
        format!("postgres://relay:${{PASSWORD}}@/{name}?host={folder}&port={port}"),
        format!("postgres://relay:${{PASSWORD}}@{}:{port}/{name}?sslmode=require", folder.replace('/', "%2F")),
        format!("postgres://127.0.0.1:{port}/{name}?user=plain&password=a+b"),
        format!("postgresql+psycopg://plain:a+b@127.0.0.1:{port}/{name}"),
        format!("jdbc:postgresql://127.0.0.1:{port}/{name}?user=plain&password=a%2Bb&ApplicationName=shop"),
        server.url(RIGHT_HOST, "hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=TLS/ca.crt"),
    ] {
        server.expect(&url, None).await;
    }
    server.expect(&format!("jdbc:{}", server.url(RIGHT_HOST, "ssl=true")), Some("not trusted")).await;

    server
        .tls
        .put("services", format!("[other]\nport=1\n[shop]\nhost=127.0.0.1\nport={port}\ndbname={name}\nuser=plain"));
    let passwords = server.tls.put("passwords", format!("*:*:*:other:wrong\n127.0.0.1:{port}:*:plain:a\\+b\n"));
    fs::set_permissions(&passwords, fs::Permissions::from_mode(0o600)).unwrap();
    let by_service = outboxd(&["status", "--database-url", "postgres://?service=shop"]).env("PGPASSFILE", passwords);
    by_service.env("PGSERVICEFILE", server.tls.path("services")).succeed().await;

    // The certificate of PostgreSQL's own manual, which is marked as an authority.
    let manual = "req -config /dev/null -x509 -days 2 -key server.key -subj /CN=localhost -out server.crt";
    server.openssl(&format!("{manual} -addext basicConstraints=critical,CA:TRUE"));
    server.restart().await;
    let self_signed = [
        (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/server.crt", None),
        (WRONG_HOST, "sslmode=require&sslrootcert=TLS/server.crt", None),
        (WRONG_HOST, "sslmode=verify-full&sslrootcert=TLS/server.crt", Some("not valid for name")),
        (RIGHT_HOST, "sslmode=verify-ca&sslrootcert=TLS/ca.crt", Some("not trusted")),
    ];
    server.expect_all(&self_signed).await;
    server.use_version_1_certificate("localhost", true).await;
    server.expect_all(&self_signed).await;

    for (name, right, wrong) in [("localhost", RIGHT_HOST, WRONG_HOST), ("127.0.0.1", WRONG_HOST, RIGHT_HOST)] {
        server.use_version_1_certificate(name, false).await;
        server
            .expect_all(&[
                (right, "", None),
                (right, "sslmode=verify-full&sslrootcert=TLS/ca.crt&channel_binding=require", None),
                (wrong, "sslmode=verify-full&sslrootcert=TLS/ca.crt", Some("not valid for name")),
                (right, "sslmode=verify-full&sslrootcert=TLS/other-ca.crt", Some("not trusted")),
            ])
            .await;
    }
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
    let cases: [(&str, &str, &[_], &str); _] = [
        (RIGHT_HOST, "sslmode=verify-full&sslrootcert=TLS/other-ca.crt", &[], "not trusted"),
        (RIGHT_HOST, "sslmode=verify-full", &[], "not trusted"),
        (RIGHT_HOST, "sslmode=require&sslrootcert=TLS/other-ca.crt", &[], "not trusted"),
        (RIGHT_HOST, "sslmode=require", &[("PGSSLROOTCERT", "other-ca.crt")], "not trusted"),
        (RIGHT_HOST, "sslrootcert=system", &[], "not trusted"),
        (RIGHT_HOST, "sslaccept=strict&sslmode=require", &[], "not trusted"),
        (RIGHT_HOST, "sslaccept=strict&sslmode=REQUIRE", &[], "not trusted"),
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
