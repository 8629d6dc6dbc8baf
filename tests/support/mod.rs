//! What the integration tests and benchmarks share: real servers, a database per test, and the real binary.
//!
//! A test binary includes it with `#[path = "../support/mod.rs"] mod support;`. A typical test:
//!
//! ```ignore
//! async fn an_event_arrives(kind: Kind) {
//!     let (db, broker) = (Database::new().await, Broker::new(kind));
//!     let topic = broker.topic().await;
//!     let _relay = db.relay(&broker.destination("main"));
//!     let id = db.insert(&topic.event("42")).await;
//!     assert_eq!(broker.wait_for(&topic, 1).await[0].id(), id);
//! }
//! support::on_each_broker!(an_event_arrives);
//! ```

// Each test binary uses a part.
#![allow(dead_code, unused_imports, unused_macros)]

mod broker;
mod database;
mod message;
mod process;
mod proxy;
mod stack;
mod wait;

pub use broker::{Broker, Kind, Topic};
pub use database::{Database, Event, Row};
pub use message::{Message, assert_in_order, assert_no_duplicates, ids};
pub use process::{Command, Output, Process, outboxd};
pub use proxy::Proxy;
pub use stack::Stack;
pub use wait::{PATIENCE, eventually, eventually_within};

/// Makes three tests, `NAME::kafka`, `NAME::rabbitmq` and `NAME::redis`, of each `async fn NAME(kind: Kind)`.
macro_rules! on_each_broker {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::support::on_each_broker!(@ $name, kafka, Kafka);
            $crate::support::on_each_broker!(@ $name, rabbitmq, RabbitMq);
            $crate::support::on_each_broker!(@ $name, redis, Redis);
        }
    )+};
    (@ $name:ident, $test:ident, $kind:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $test() {
            super::$name($crate::support::Kind::$kind).await;
        }
    };
}
pub(crate) use on_each_broker;

/// A name that no other test has, fit for a database, role, topic or queue.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

/// The same URL with another port.
pub fn at_port(url: &str, port: u16) -> String {
    let mut url = url::Url::parse(url).unwrap();
    url.set_port(Some(port)).unwrap();
    url.into()
}

/// Runs async clean-up from a `Drop`, on a runtime of its own because the test's may be blocked or ending.
pub fn clean_up(work: impl Future<Output = ()> + Send) {
    std::thread::scope(|scope| {
        let cleaner = scope.spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.is_ok() })
        });
        if !matches!(cleaner.join(), Ok(true)) {
            eprintln!("a clean-up did not finish; `scripts/stack down` removes what is left");
        }
    });
}
