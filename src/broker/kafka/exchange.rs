//! Sending records to one partition, and waiting for their reports for as long as there is progress.

use std::{
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::Duration,
};

use rdkafka::{
    error::RDKafkaErrorCode as Code,
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};
use tokio::{
    sync::mpsc::unbounded_channel,
    time::{Instant, timeout},
};

use super::{
    classify::is_collateral,
    producer::{Producer, Receipt},
    progress::Link,
};
use crate::{
    broker::{Batch, Message, Outcome},
    wire::Transport,
};

/// How often records that have no report yet look for other signs of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Where some of a batch's messages go.
#[derive(Clone, Copy)]
pub(super) struct Partition<'a> {
    pub batch: &'a Batch,
    pub topic: &'a Arc<str>,
    pub number: i32,
    /// How many partitions the topic has.
    pub of: usize,
}

/// What a record that the client refuses at once means for those after it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// They are sent all the same.
    Any,
    /// They are not sent.
    Kept,
}

/// What became of the records that were not acknowledged.
#[derive(Default)]
pub(super) struct Failures {
    pub refused: Vec<(usize, Code)>,
    /// Whether some were given up with no report.
    pub fell_silent: bool,
    /// How often a broker hung up before then, if the producer keeps statistics.
    pub hangups: usize,
}

pub(super) struct Exchanges {
    link: Mutex<Link>,
    silence_limit: Duration,
}

impl Exchanges {
    pub fn new(silence_limit: Duration) -> Self {
        Self { link: Mutex::default(), silence_limit }
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().expect("nothing panics under this lock")
    }

    /// Whether the cluster has taken anything within this time.
    pub fn progressed_within(&self, time: Duration) -> bool {
        self.link().alive.is_some_and(|alive| alive.elapsed() < time)
    }

    /// Sends the messages at `indexes`. It answers for those that are acknowledged, and leaves the rest to the caller.
    pub async fn run(&self, producer: &Producer, to: Partition<'_>, indexes: &[usize], order: Order) -> Failures {
        let (sent, earlier_hangups) = (Instant::now(), producer.uploads().hangups);
        let (sender, mut receiver) = unbounded_channel();
        let mut failures = Failures::default();
        for &index in indexes {
            let message = &to.batch.messages[index];
            match producer.send(record(message, to.number, Receipt { index, reports: sender.clone() })) {
                Ok(()) => drop(producer.largest.fetch_max(size(message), Relaxed)),
                Err(code) => failures.refused.push((index, code)),
            }
            if order == Order::Kept && !failures.refused.is_empty() {
                break;
            }
        }
        // The channel closes with the last report.
        drop(sender);

        let (mut reports, mut last_report, mut patience) = (Vec::new(), sent, None);
        loop {
            match timeout(PROGRESS_INTERVAL, receiver.recv_many(&mut reports, indexes.len())).await {
                Ok(0) => return failures,
                Ok(_) => last_report = Instant::now(),
                Err(_) if patience.is_some_and(|patience| last_report.elapsed() > patience) => return failures,
                Err(_) if self.is_silent(producer, last_report) => {
                    let hangups = producer.uploads().hangups - earlier_hangups;
                    return Failures { fell_silent: true, hangups, ..failures };
                }
                Err(_) => {}
            }
            if reports.iter().any(|(_, report)| report.is_ok()) {
                self.link().acknowledged(sent, Instant::now());
            }
            let was_refused = reports.iter().any(|(_, report)| report.is_err_and(|code| !is_collateral(code)));
            for (index, report) in reports.drain(..) {
                match report {
                    Ok(()) => to.batch.answer(index, Outcome::Acked),
                    Err(code) => failures.refused.push((index, code)),
                }
            }
            // The records behind the one that ended a producer may never get a report. Any that is still to come is
            // for a request that has left already, so it takes no longer than this one did.
            if was_refused && patience.is_none() && producer.fatal_error().is_err() {
                patience = Some(sent.elapsed());
            }
        }
    }

    fn is_silent(&self, producer: &Producer, last_report: Instant) -> bool {
        let mut link = self.link();
        link.uploaded(producer.uploads().moved);
        link.is_silent(last_report, self.silence_limit, Instant::now())
    }
}

/// About how many bytes its record has.
pub(super) fn size(Message { event, .. }: &Message) -> usize {
    let headers: usize = event.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    headers + event.payload.as_ref().map_or(0, Vec::len)
}

fn record(message: &Message, partition: i32, receipt: Receipt) -> BaseRecord<'_, str, [u8], Box<Receipt>> {
    let Message { event, envelope, topic, .. } = message;
    let mut headers = Some(OwnedHeaders::new_with_capacity(8 + event.headers.len()));
    envelope.headers(event, Transport::Kafka, |key, value| {
        headers = headers.take().map(|headers| headers.insert(Header { key, value: Some(value) }));
    });
    BaseRecord {
        topic,
        partition: Some(partition),
        payload: event.payload.as_deref(),
        key: Some(envelope.key(event)),
        // The client's clock, because a broker may refuse a record that is dated too far from its own.
        timestamp: None,
        headers,
        delivery_opaque: Box::new(receipt),
    }
}
