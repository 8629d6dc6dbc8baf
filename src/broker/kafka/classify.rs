//! From librdkafka's errors to outcomes.

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::{Error, broker::Outcome};

/// The outcome of a record that was refused, by the client or by the broker.
pub(super) fn refused(code: Code, topic: &str) -> Outcome {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            Outcome::Suspect(Error::failed("it is too large for Kafka").with_remedy(
                "raise the topic's max.message.bytes (and the property message.max.bytes, if set) and replay it, or \
                 discard it",
            ))
        }
        Code::InvalidRecord | Code::InvalidMessage | Code::InvalidDifferentRecord => Outcome::Suspect(
            Error::failed(format!("Kafka refused the record: {code}"))
                .with_remedy("correct it and replay it, or discard it"),
        ),
        code if is_stale_metadata(code) => {
            Outcome::Later(Error::failed(format!("the partitions of the Kafka topic `{topic}` have changed")))
        }
        Code::QueueFull => Outcome::Later(
            Error::failed("the Kafka client's queue is full").with_remedy("raise its queue.buffering limits"),
        ),
        code if is_collateral(code) || code == Code::ClusterAuthorizationFailed => {
            Outcome::Unavailable(Error::failed(format!("the Kafka producer failed: {code}")))
        }
        code => Outcome::TopicUnavailable(topic_error(code, topic)),
    }
}

/// Whether a record failed only because its producer did.
pub(super) fn is_collateral(code: Code) -> bool {
    matches!(code, Code::Fatal | Code::PurgeQueue | Code::PurgeInflight)
}

/// Whether a record was sent to a partition that its producer does not know, though a look-up had found it.
pub(super) fn is_stale_metadata(code: Code) -> bool {
    matches!(code, Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition)
}

/// Why nothing can be written to a topic.
pub(super) fn topic_error(code: Code, topic: &str) -> Error {
    match code {
        Code::UnknownTopicOrPartition | Code::LeaderNotAvailable => {
            Error::failed(format!("the Kafka topic `{topic}` does not exist")).with_remedy("create it")
        }
        Code::TopicAuthorizationFailed => {
            Error::failed(format!("this login may not write to the Kafka topic `{topic}`")).with_remedy("add an ACL")
        }
        _ => Error::failed(format!("Kafka refused a write to `{topic}`: {code}")).with_remedy("check the topic"),
    }
}

pub(super) fn illegal_topic(topic: &str) -> Option<Outcome> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let cause = "its topic is not a legal Kafka name, which is up to 249 ASCII letters, digits, dots, hyphens and \
                 underscores";
    (topic.len() > 249 || matches!(topic, "" | "." | "..") || !topic.bytes().all(legal))
        .then(|| Outcome::Rejected(Error::failed(cause).with_remedy("correct the route or the event and replay it")))
}

pub(super) fn silent(topic: &str, on_every_partition: bool) -> Outcome {
    let error = Error::failed(format!("Kafka does not acknowledge writes to `{topic}`"))
        .with_remedy("check its leaders and in-sync replicas");
    if on_every_partition { Outcome::TopicUnavailable(error) } else { Outcome::Later(error) }
}

pub(super) fn hung_up_on() -> Outcome {
    Outcome::Suspect(
        Error::failed("Kafka closes the connection each time it is sent, as it does on a request that is too large")
            .with_remedy("raise the broker's socket.request.max.bytes and replay it, or discard it"),
    )
}
