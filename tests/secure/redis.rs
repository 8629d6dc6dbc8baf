//! Redis over TLS, with ACL users and client certificates.

use crate::{
    certificates::Certificates,
    support::{Broker, Kind, Stack},
    trial::{AWKWARD, MARKER, Trial, accepted, accepted_both_ways, accepted_with_system_authority, refused},
};

struct Server {
    broker: Broker,
    tls: Certificates,
    port: u16,
}

impl Server {
    async fn start(lines: &str) -> Self {
        let stack = Stack::private();
        let (tls, port) = (Certificates::new(&stack), stack.port("tls"));
        stack.configure("redis", &[&tls.redis_lines("server", port), lines]).await;
        stack.start("redis").await;
        let server = Self { broker: Broker::on(Kind::Redis, &stack), tls, port };
        server.set_user("app", AWKWARD, "+@all -@dangerous").await;
        server
    }

    async fn set_user(&self, name: &str, password: &str, commands: &str) {
        let password = format!(">{password}");
        let user = ["ACL", "SETUSER", name, "reset", "on", &password, "~outbox.*"];
        self.broker.redis::<()>(&user.into_iter().chain(commands.split(' ')).collect::<Vec<_>>()).await;
    }

    fn destination(&self, login_and_host: &str, tls: &str) -> String {
        self.broker.destination_at("main", &format!("rediss://{login_and_host}:{}", self.port)) + tls
    }
}

const APP: &str = "app:${PASSWORD}@localhost";

#[tokio::test]
async fn the_server_is_verified() {
    let server = Server::start("tls-auth-clients no").await;
    let (broker, tls) = (&server.broker, &server.tls);
    let trusted = tls.setting("ca", None);
    let authority = tls.path("ca.crt");
    tokio::join!(
        accepted_both_ways(broker, server.destination(APP, &trusted)),
        accepted_with_system_authority(broker, server.destination(APP, ""), &authority),
        refused(broker, server.destination(APP, ""), "certificate is not trusted"),
        refused(broker, server.destination(APP, &tls.setting("other-ca", None)), "certificate is not trusted"),
        refused(broker, server.destination("app:${PASSWORD}@127.0.0.1", &trusted), "IP address mismatch"),
    );
}

#[tokio::test]
async fn the_client_is_verified() {
    let server = Server::start("").await;
    let (broker, tls) = (&server.broker, &server.tls);
    let client = tls.setting("ca", Some("client"));
    server.set_user("least", AWKWARD, "+multi +exec +xadd").await;
    server.set_user("reader", AWKWARD, "+@all -@write").await;
    tokio::join!(
        accepted(broker, server.destination("least:${PASSWORD}@localhost", &client)),
        refused(broker, server.destination("reader:${PASSWORD}@localhost", &client), "extend its ACL"),
        refused(broker, server.destination("app:${PASSWORD}wrong@localhost", &client), "WRONGPASS"),
        refused(broker, server.destination(APP, &tls.setting("ca", None)), "cannot connect to Redis"),
        refused(broker, server.destination(APP, &tls.setting("ca", Some("stranger"))), "cannot connect to Redis"),
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_password_and_certificate_need_no_restart() {
    let server = Server::start("").await;
    let (broker, tls) = (&server.broker, &server.tls);
    let login = format!("app:${{file:{}}}@localhost", tls.put("password", AWKWARD));
    tls.copy("client.pem", "current.pem");
    let mut trial = Trial::new(broker, server.destination(&login, &tls.setting("ca", Some("current")))).await;
    let (relay, worker) = (trial.relay(), trial.worker().await);
    trial.flow().await;
    worker.wait_for(&trial.written).await;

    server.set_user("app", &format!("{MARKER}-2"), "+@all -@dangerous").await;
    broker.redis::<()>(&["CLIENT", "KILL", "USER", "app"]).await;
    trial.write(20).await;
    relay.wait_for_log("WRONGPASS").await;
    broker.redis::<()>(&["CONFIG", "SET", "tls-ca-cert-file", &tls.path("other-ca.crt")]).await;
    tls.put("password", format!("{MARKER}-2"));
    tls.copy("stranger.pem", "current.pem");
    worker.wait_for(&trial.written).await;
    trial.finish(relay).await;
}

#[tokio::test]
async fn a_user_who_may_not_use_transactions_is_refused_before_anything_is_written() {
    let server = Server::start("tls-auth-clients no").await;
    server.set_user("app", AWKWARD, "+@all -multi").await;
    refused(&server.broker, server.destination(APP, &server.tls.setting("ca", None)), "+multi").await;
}

#[tokio::test]
async fn tls_parameters_in_the_url_work_as_in_redis_py() {
    let server = Server::start("").await;
    let (broker, tls) = (&server.broker, &server.tls);
    let with = |host: &str, parameters: &str| {
        let client = tls.path("client.pem");
        let url = format!("valkeys://app:${{PASSWORD}}@{host}:{}/0?ssl_certfile={client}&{parameters}", server.port);
        broker.destination_at("main", &url)
    };
    let trusted = format!("ssl_ca_certs={}", tls.path("ca.crt"));
    tokio::join!(
        accepted_both_ways(broker, with("localhost", &format!("{trusted}&ssl_cert_reqs=required&ssl_min_version=772"))),
        accepted(broker, with("127.0.0.1", &format!("{trusted}&ssl_check_hostname=false"))),
        accepted(broker, with("127.0.0.1", "ssl_cert_reqs=none")),
        refused(broker, with("127.0.0.1", &trusted), "IP address mismatch"),
        refused(broker, with("localhost", "ssl_check_hostname=false"), "certificate is not trusted"),
    );
}

#[tokio::test]
async fn certificates_of_version_1_and_a_self_signed_one_with_another_name() {
    let server = Server::start("").await;
    let (broker, tls) = (&server.broker, &server.tls);
    let present = async |name: &str| {
        let file = tls.path(&format!("{name}.pem"));
        broker.redis::<()>(&["CONFIG", "SET", "tls-cert-file", &file, "tls-key-file", &file]).await;
    };
    tls.issue_version_1("old-server", "localhost", Some("ca"));
    tls.issue_version_1("old-client", "app", Some("ca"));
    present("old-server").await;
    accepted_both_ways(broker, server.destination(APP, &tls.setting("ca", Some("old-client")))).await;

    tls.issue_version_1("own", "elsewhere", None);
    present("own").await;
    let pinned =
        |name| server.destination(APP, &tls.setting(name, Some("client")).replace("ca_file", "server_cert_file"));
    tokio::join!(
        accepted_both_ways(broker, pinned("own")),
        refused(broker, pinned("server"), "not the one in `tls.server_cert_file`"),
        refused(broker, server.destination(APP, &tls.setting("own", Some("client"))), "hostname mismatch"),
    );
}
