//! RabbitMQ over TLS, with passwords and client certificates; and a quorum queue through a crash.

use std::fs;

use lapin::types::AMQPValue;

use crate::{
    certificates::Certificates,
    support::{Broker, Kind, Proxy, Stack, Topic},
    trial::{AWKWARD, MARKER, Trial, accepted, accepted_with_system_authority, refused},
};

fn destination(broker: &Broker, login_and_host: &str, rest: &str) -> String {
    broker.destination_at("main", &format!("amqps://{login_and_host}:{}/{rest}", broker.stack.port("tls")))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tls_logins_rotation_and_a_quorum_queue() {
    let stack = Stack::private();
    let tls = Certificates::new(&stack);
    fs::create_dir(stack.folder().join("rabbitmq")).unwrap();
    fs::write(stack.folder().join("rabbitmq/plugins"), "[rabbitmq_auth_mechanism_ssl].").unwrap();
    let names = ["guest", "app", "rotating"];
    let definitions = serde_json::json!({
        "vhosts": [{ "name": "/" }],
        "users": names.map(|name| serde_json::json!({
            "name": name, "password": if name == "guest" { name } else { AWKWARD }, "tags": []
        })),
        "permissions": names.map(|user| serde_json::json!({
            "user": user, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"
        })),
    });
    let lines = format!(
        "listeners.ssl.1 = 127.0.0.1:{}\nssl_options.cacertfile = {}\nssl_options.certfile = {}\n\
         ssl_options.keyfile = {}\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = false\n\
         auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL\nssl_cert_login_from = common_name\n\
         load_definitions = {}",
        stack.port("tls"),
        tls.path("ca.crt"),
        tls.path("server.crt"),
        tls.path("server.key"),
        tls.put("definitions.json", definitions.to_string()),
    );
    stack.configure("rabbitmq", &[&lines]).await;
    stack.start("rabbitmq").await;
    let broker = &Broker::on(Kind::RabbitMq, &stack);
    // Declared first, because a quorum queue that crashes in its first moments can come back empty.
    let quorum = Topic::unique();
    broker.create_queue(&quorum, "amq.topic", &[("x-queue-type", AMQPValue::LongString("quorum".into()))]).await;

    let (trusted, authority) = (tls.setting("ca", None), tls.path("ca.crt"));
    let app = destination(broker, "app:${PASSWORD}@localhost", "");
    let external = destination(broker, "localhost", "?auth_mechanism=external");
    tls.issue_version_1("old-client", "app", Some("ca"));
    let by_parameters = format!(
        "?auth_mechanism=external&verify=verify_peer&server_name_indication=localhost&cacertfile={authority}&certfile={}",
        tls.path("old-client.pem")
    );
    tokio::join!(
        accepted(broker, app.clone() + &trusted),
        accepted_with_system_authority(broker, app.clone(), &authority),
        accepted(broker, external.clone() + &tls.setting("ca", Some("client"))),
        accepted(broker, destination(broker, "127.0.0.1", &by_parameters)),
        a_new_password_needs_no_restart(broker, &tls),
    );
    tokio::join!(
        refused(broker, app + &tls.setting("other-ca", None), "certificate is not trusted"),
        refused(broker, destination(broker, "app:${PASSWORD}@127.0.0.1", "") + &trusted, "IP address mismatch"),
        refused(broker, destination(broker, "app:${PASSWORD}wrong@localhost", "") + &trusted, "ACCESS"),
        refused(broker, external + &tls.setting("ca", Some("stranger")), "cannot connect to RabbitMQ"),
    );
    what_a_quorum_queue_confirmed_survives_a_crash(broker, quorum).await;
}

async fn a_new_password_needs_no_restart<'a>(broker: &'a Broker, tls: &Certificates) -> Trial<'a> {
    let proxy = Proxy::to(broker.stack.port("tls"));
    let url = format!("amqps://rotating:${{file:{}}}@localhost:{}", tls.put("password", AWKWARD), proxy.port());
    let mut trial = Trial::new(broker, broker.destination_at("main", &url) + &tls.setting("ca", None)).await;
    let relay = trial.relay();
    trial.flow().await;

    broker.stack.rabbitmqctl(&["change_password", "rotating", &format!("{MARKER}-2")]).await;
    proxy.cut();
    trial.write(20).await;
    relay.wait_for_log("ACCESS").await;
    tls.put("password", format!("{MARKER}-2"));
    trial.finish(relay).await;
    trial
}

async fn what_a_quorum_queue_confirmed_survives_a_crash(broker: &Broker, queue: Topic) {
    // As providers write it, with a bare slash for the default virtual host.
    let mut trial = Trial::new(broker, broker.destination("main").replace("%2f", "")).await;
    trial.topic = queue;
    let relay = trial.relay();
    trial.flow().await;
    tokio::join!(trial.write(3000), broker.kill());
    broker.start().await;
    trial.flow().await;
    trial.finish(relay).await;
}
