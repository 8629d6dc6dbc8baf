//! The servers, the proxies in front of them, and the relays.

use std::fmt::Write;

use tokio::sync::Mutex;

use crate::support::{Broker, Database, Kind, Kind::*, Process, Proxy, Stack, Topic};

pub const RELAYS: usize = 3;
/// Where the events of each route go. An account's route is its number modulo the number of routes.
pub const ROUTES: [&[Kind]; 8] =
    [&[Kafka], &[Kafka], &[Redis], &[Redis], &[RabbitMq], &[Kafka, Redis], &[Kafka, Redis], &[Kafka, RabbitMq, Redis]];
pub const SERVERS: [&str; 4] = ["kafka", "rabbitmq", "redis", "postgres"];

/// Each part has a lock, so that one fault on it ends before the next begins.
pub struct World {
    pub db: Database,
    pub relays: Vec<Mutex<Process>>,
    /// One in front of each broker, then one between each relay and the database.
    pub proxies: Vec<Mutex<Proxy>>,
    pub servers: [Mutex<()>; SERVERS.len()],
    config: String,
    database_urls: Vec<String>,
}

pub fn topic(route: usize) -> Topic {
    Topic { name: format!("outbox.route{route}"), aggregate_type: format!("route{route}") }
}

impl World {
    pub async fn start() -> Self {
        let stack = Stack::private();
        // The others keep what they have acknowledged through a crash of their process as they are.
        stack.configure("redis", &["appendonly yes", "appendfsync always", "client-query-buffer-limit 1mb"]).await;
        // A relay that could ask for that limit would not even send a poison event.
        stack.configure("redis", &["rename-command CONFIG \"\""]).await;
        stack.up(&SERVERS).await;
        let db = Database::on(&stack).await;

        let mut config = "[retry]\nmax_attempts = 3\ninitial_delay = \"100ms\"\n".to_owned();
        let mut proxies = Vec::new();
        for broker in Kind::ALL.map(|kind| Broker::on(kind, &stack)) {
            for route in (0..ROUTES.len()).filter(|&route| ROUTES[route].contains(&broker.kind)) {
                broker.create(&topic(route)).await;
            }
            let proxy = broker.proxy().await;
            config += &broker.destination_via(broker.kind.name(), &proxy);
            proxies.push(proxy);
        }
        for (route, kinds) in ROUTES.iter().enumerate() {
            let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
            writeln!(config, "[[routes]]\nevents = \"route{route}.*\"\nto = {names:?}").unwrap();
        }
        proxies.extend((0..RELAYS).map(|_| db.proxy()));
        let database_urls = proxies[Kind::ALL.len()..].iter().map(|proxy| db.url_at(proxy.port())).collect();

        let proxies = proxies.into_iter().map(Mutex::new).collect();
        let mut world = Self { db, relays: Vec::new(), proxies, servers: <_>::default(), config, database_urls };
        world.relays = (0..RELAYS).map(|number| Mutex::new(world.new_relay(number))).collect();
        world
    }

    pub fn new_relay(&self, number: usize) -> Process {
        self.db.outboxd(&["run", "--database-url", &self.database_urls[number]]).config(&self.config).spawn()
    }

    /// Fails if one has exited by itself.
    pub async fn stop_relays(&self) {
        for relay in &self.relays {
            relay.lock().await.stop().await;
        }
    }

    pub async fn print_logs(&self) {
        for (number, relay) in self.relays.iter().enumerate() {
            let log = relay.lock().await.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the end of relay {number}'s log\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
