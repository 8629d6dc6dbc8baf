//! Finding out how many partitions a topic has, and whether the cluster answers.
//!
//! These questions have clients of their own, so that they never wait behind records. Each question blocks a thread,
//! so only a few ask for a topic by name. When there are more, they share one list of all topics.

use std::{
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use rdkafka::{
    error::RDKafkaErrorCode as Code,
    metadata::{Metadata, MetadataTopic},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{classify::topic_error, producer::Slot, settings::Kafka};
use crate::{Error, Result};

/// How old a topic's number of partitions may be before it is asked for again.
const REFRESH_AFTER: Duration = Duration::from_secs(30);
/// A topic that nobody has wanted for this long is forgotten.
const FORGET_AFTER: Duration = Duration::from_mins(5);
/// How long the first events of a topic wait for the broker to create it.
const CREATION_WAIT: Duration = Duration::from_secs(1);
const LISTING_INTERVAL: Duration = Duration::from_millis(250);
/// After this long a question is also put to a new client, because the first may be connected to a frozen broker.
const SECOND_CLIENT_AFTER: Duration = Duration::from_secs(1);
/// librdkafka keeps each topic that it could not find, and asks for it every second. Only a new client stops that.
const MISSES_PER_CLIENT: usize = 200;

/// Neither client sends records, so neither needs a producer ID.
const READER: &[(&str, &str)] = &[("enable.idempotence", "false"), ("allow.auto.create.topics", "false")];
const CREATOR: &[(&str, &str)] = &[("enable.idempotence", "false")];

/// A topic's number of partitions, or why it has none.
type Answer = Result<usize, Code>;
type Listing = Result<Arc<HashMap<String, usize>>>;

pub(super) struct Topics {
    reader: Slot,
    /// Asks in the way that makes a broker create the topic, if it is set to.
    creator: Slot,
    deadline: Duration,
    known: Mutex<Known>,
    /// Topics that are known to be unavailable have their own turns, so that they take none from a new topic.
    first_turns: Semaphore,
    retry_turns: Semaphore,
    /// The latest list of all topics, and when it was asked for.
    listing: tokio::sync::Mutex<Option<(Listing, Instant)>>,
}

#[derive(Default)]
struct Known {
    answers: HashMap<Arc<str>, (Answer, Instant)>,
    /// A topic that exists and that this login may describe, for checks to ask about.
    sample: Option<Arc<str>>,
}

impl Topics {
    pub fn new(settings: &Kafka, deadline: Duration) -> Arc<Self> {
        Arc::new(Self {
            reader: Slot::new(settings, READER),
            creator: Slot::new(settings, CREATOR),
            deadline,
            known: Mutex::default(),
            first_turns: Semaphore::new(4),
            retry_turns: Semaphore::new(1),
            listing: tokio::sync::Mutex::default(),
        })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("nothing panics under this lock")
    }

    /// Makes one round trip. It creates nothing, and asks for nothing that an ACL would deny and log.
    pub async fn check(&self) -> Result<()> {
        let sample = self.known().sample.clone();
        let metadata = self.ask(&self.reader, sample).await?;
        let mut known = self.known();
        known.sample = metadata.topics().iter().find(|topic| answer(topic).is_ok()).map(|topic| topic.name().into());
        known.answers.retain(|_, (_, asked)| asked.elapsed() < FORGET_AFTER);
        Ok(())
    }

    /// The number of partitions, or why nothing can be written to the topic. It waits only if that is not known.
    pub async fn partitions(self: &Arc<Self>, topic: &Arc<str>) -> Result<usize> {
        let earlier = self.known().answers.get(topic).copied();
        let answer = match earlier {
            Some((Ok(count), asked)) => {
                if asked.elapsed() > REFRESH_AFTER {
                    self.remember(topic, Ok(count));
                    let (topics, topic) = (self.clone(), topic.clone());
                    tokio::spawn(async move { topics.look_up(&topic, &topics.retry_turns).await });
                }
                Ok(count)
            }
            Some((Err(_), _)) => self.look_up(topic, &self.retry_turns).await?,
            None => self.look_up_new(topic).await?,
        };
        answer.map_err(|code| topic_error(code, topic))
    }

    pub async fn all(&self) -> Result<Metadata> {
        self.ask(&self.reader, None).await
    }

    pub fn forget(&self, topic: &str) {
        self.known().answers.remove(topic);
    }

    fn remember(&self, topic: &Arc<str>, answer: Answer) {
        self.known().answers.insert(topic.clone(), (answer, Instant::now()));
    }

    async fn look_up_new(&self, topic: &Arc<str>) -> Result<Answer> {
        let give_up = Instant::now() + CREATION_WAIT;
        let mut answer = match self.first_turns.try_acquire() {
            Ok(_turn) => self.describe(topic).await?,
            Err(_) => match self.list().await?.get(&**topic) {
                Some(&count) => Ok(count),
                None => {
                    let cause = || format!("the Kafka topic `{topic}` does not exist, or is hidden from this login");
                    let turn = timeout(CREATION_WAIT, self.first_turns.acquire()).await;
                    let _turn = turn.map_err(|_| Error::failed(cause()).with_remedy("create it, or add an ACL"))?;
                    self.describe(topic).await?
                }
            },
        };
        self.remember(topic, answer);
        // A broker that creates topics on demand denies knowing one until it has.
        while is_missing(answer) && Instant::now() < give_up {
            sleep(Duration::from_millis(100)).await;
            answer = self.look_up(topic, &self.retry_turns).await?;
        }
        Ok(answer)
    }

    /// Asks by name if one of `turns` is free, and otherwise goes by the list.
    async fn look_up(&self, topic: &Arc<str>, turns: &Semaphore) -> Result<Answer> {
        let answer = match turns.try_acquire() {
            Ok(_turn) => self.describe(topic).await?,
            Err(_) => {
                // The list does not say why a topic is not on it, so the last reason stands.
                let reason = self.known().answers.get(topic).and_then(|(answer, _)| answer.err());
                self.list().await?.get(&**topic).copied().ok_or(reason.unwrap_or(Code::UnknownTopicOrPartition))
            }
        };
        self.remember(topic, answer);
        Ok(answer)
    }

    async fn describe(&self, topic: &Arc<str>) -> Result<Answer> {
        let ask = async |slot: &Slot| {
            let metadata = self.ask(slot, Some(topic.clone())).await?;
            Ok(metadata.topics().first().map_or(Err(Code::UnknownTopicOrPartition), answer))
        };
        match ask(&self.reader).await? {
            answer if is_missing(answer) => ask(&self.creator).await,
            answer => Ok(answer),
        }
    }

    /// All topics that this login may see, as of some moment after this call began.
    async fn list(&self) -> Listing {
        let called = Instant::now();
        let mut latest = self.listing.lock().await;
        match &*latest {
            Some((listing, asked)) if *asked >= called => return listing.clone(),
            Some((_, asked)) => sleep_until(*asked + LISTING_INTERVAL).await,
            None => {}
        }
        let asked = Instant::now();
        let listing = self.all().await.map(|metadata| {
            let counts = metadata.topics().iter().filter_map(|it| Some((it.name().to_owned(), answer(it).ok()?)));
            Arc::new(counts.collect())
        });
        latest.insert((listing, asked)).0.clone()
    }

    async fn ask(&self, slot: &Slot, topic: Option<Arc<str>>) -> Result<Metadata> {
        let client = slot.get()?;
        let second = async {
            sleep(SECOND_CLIENT_AFTER).await;
            slot.retire(&client);
            slot.get().ok()?.metadata(topic.clone(), self.deadline - SECOND_CLIENT_AFTER).await
        };
        let metadata = tokio::select! {
            Some(metadata) = client.clone().metadata(topic.clone(), self.deadline) => metadata,
            Some(metadata) = second => metadata,
            else => return Err(client.login().unreachable()),
        };
        let missed = topic.is_some() && metadata.topics().iter().any(|topic| topic.error().is_some());
        if missed && client.misses.fetch_add(1, Relaxed) >= MISSES_PER_CLIENT {
            slot.retire(&client);
        }
        Ok(metadata)
    }
}

fn answer(topic: &MetadataTopic) -> Answer {
    match (topic.error(), topic.partitions().len()) {
        (Some(error), _) => Err(error.into()),
        (None, 0) => Err(Code::LeaderNotAvailable),
        (None, count) => Ok(count),
    }
}

fn is_missing(answer: Answer) -> bool {
    matches!(answer, Err(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable))
}
