//! From librdkafka's delivery reports and errors to answers.

use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use rdkafka::{
    ClientContext,
    client::OAuthToken,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{DeliveryResult, ProducerContext},
};
use tokio::sync::Notify;

use super::connect::Login;
use crate::broker::{Batch, Outcome};

/// Travels with a record, and comes back with its report.
pub(super) struct Receipt {
    pub batch: Arc<Batch>,
    pub index: usize,
    pub partition: i32,
    /// Whether it is the one record that tries a stalled partition.
    pub probe: bool,
}

/// The partitions on which a record has timed out, as happens without a leader or with too few replicas. Each is
/// tried by one record at a time, or its records would fill the relay while they wait and so hold up the others.
#[derive(Default)]
pub(super) struct Stalls(Mutex<HashMap<Arc<str>, HashMap<i32, Stall>>>);

#[derive(PartialEq)]
enum Stall {
    Idle,
    Probing,
}

impl Stalls {
    fn topics(&self) -> MutexGuard<'_, HashMap<Arc<str>, HashMap<i32, Stall>>> {
        self.0.lock().expect("nothing panics under this lock")
    }

    /// Whether a record goes as a probe, or its answer if it does not go.
    pub fn admit(&self, topic: &str, partition: i32, partitions: usize) -> Result<bool, Outcome> {
        let mut topics = self.topics();
        let Some(stalled) = topics.get_mut(topic) else { return Ok(false) };
        let all_stalled = stalled.len() >= partitions;
        match stalled.get_mut(&partition).map(|stall| std::mem::replace(stall, Stall::Probing)) {
            Some(Stall::Probing) => Err(timed_out(topic, all_stalled)),
            stall => Ok(stall.is_some()),
        }
    }

    fn clear(&self, topic: &str, partition: i32) {
        let mut topics = self.topics();
        if let Some(stalled) = topics.get_mut(topic) {
            stalled.remove(&partition);
        }
        topics.retain(|_, stalled| !stalled.is_empty());
    }
}

pub(super) struct Reports {
    /// Tells that there are reports to serve.
    pub arrived: Notify,
    stalls: Arc<Stalls>,
    pub login: Login,
}

impl Reports {
    pub fn new(stalls: Arc<Stalls>, login: Login) -> Self {
        Self { arrived: Notify::new(), stalls, login }
    }

    pub fn failed(&self, receipt: &Receipt, error: &KafkaError) {
        let topic = &receipt.batch.messages[receipt.index].topic;
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        if code == Code::MessageTimedOut {
            self.stalls.topics().entry(topic.clone()).or_default().insert(receipt.partition, Stall::Idle);
        } else if receipt.probe {
            self.stalls.clear(topic, receipt.partition);
        }
        receipt.batch.answer(receipt.index, classify(code, topic));
    }
}

impl ClientContext for Reports {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = Login::ENABLE_REFRESH_OAUTH_TOKEN;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.login.generate_oauth_token(config)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.login.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Receipt>;

    fn delivery(&self, report: &DeliveryResult<'_>, receipt: Box<Receipt>) {
        match report {
            Ok(_) => {
                if receipt.probe {
                    self.stalls.clear(&receipt.batch.messages[receipt.index].topic, receipt.partition);
                }
                receipt.batch.answer(receipt.index, Outcome::Acked);
            }
            Err((error, _)) => self.failed(&receipt, error),
        }
    }
}

pub(super) fn classify(code: Code, topic: &str) -> Outcome {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            Outcome::Suspect(crate::Error::failed("it is too large for Kafka").with_remedy(
                "raise the topic's max.message.bytes (and the property message.max.bytes, if \
             set) and replay it, or discard it",
            ))
        }
        Code::InvalidRecord | Code::InvalidMessage | Code::InvalidDifferentRecord => Outcome::Suspect(
            crate::Error::failed(format!("Kafka refused the record: {code}"))
                .with_remedy("correct it and replay it, or discard it"),
        ),
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => Outcome::TopicUnavailable(
            crate::Error::failed(format!("the Kafka topic `{topic}` does not exist")).with_remedy("create it"),
        ),
        Code::TopicAuthorizationFailed => Outcome::TopicUnavailable(
            crate::Error::failed(format!("this login may not write to the Kafka topic `{topic}`"))
                .with_remedy("add an ACL"),
        ),
        Code::MessageTimedOut => timed_out(topic, false),
        Code::QueueFull => Outcome::Later(
            crate::Error::failed("the Kafka client's queue is full").with_remedy("raise its queue.buffering limits"),
        ),
        Code::Fatal | Code::PurgeQueue | Code::PurgeInflight | Code::ClusterAuthorizationFailed => {
            Outcome::Unavailable(crate::Error::failed(format!("the Kafka producer failed: {code}")))
        }
        _ => Outcome::TopicUnavailable(
            crate::Error::failed(format!("Kafka refused a write to `{topic}`: {code}")).with_remedy("check the topic"),
        ),
    }
}

fn timed_out(topic: &str, on_every_partition: bool) -> Outcome {
    let reason = crate::Error::failed(format!(
        "Kafka does not acknowledge writes to `{topic}`; check its leaders and in-sync replicas"
    ));
    if on_every_partition { Outcome::TopicUnavailable(reason) } else { Outcome::Later(reason) }
}
