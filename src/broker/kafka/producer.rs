//! A librdkafka producer, with settings that keep the promises and calls that never block the caller.

use std::{
    sync::{Arc, Mutex, atomic::AtomicUsize},
    time::Duration,
};

use rdkafka::{
    ClientConfig, ClientContext,
    client::OAuthToken,
    error::{KafkaError, RDKafkaErrorCode as Code},
    metadata::Metadata,
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer},
};
use tokio::{sync::mpsc::UnboundedSender, task::spawn_blocking};

use super::{
    connect::{Login, creation_error},
    progress::Uploads,
    properties::client_config,
    settings::Kafka,
};
use crate::{Error, Result, broker::PUBLISH_DEADLINE};

/// The most that one request carries, unless it is a single record. Each request is acknowledged by itself, so even
/// a link of 40 KB/s shows progress before the deadline.
pub(super) const REQUEST_BYTES: usize = 256 * 1024;

/// What a destination's properties may change.
const DEFAULTS: &[(&str, &str)] = &[
    // The relay hands over whole batches, and each wait would be paid once per event of an aggregate.
    ("linger.ms", "0"),
    ("batch.size", "262144"),
    // Above the outbox's own limits, so that it is the topic that decides.
    ("message.max.bytes", "20000000"),
    // The longest that librdkafka allows. This timeout counts the time of an upload, however well it is going.
    ("socket.timeout.ms", "300000"),
    ("topic.metadata.propagation.max.ms", "1000"),
    ("reconnect.backoff.max.ms", "1000"),
];

/// What they may not: each property with the values that it may have, of which the first is set.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("acks", &["all", "-1"], "an event could be lost after it was acknowledged"),
    ("enable.idempotence", &["true"], "the client's own retries would duplicate events"),
    ("delivery.report.only.error", &["false"], "no event would ever be acknowledged"),
    ("transactional.id", &[], "a delivery report would no longer mean that consumers can read the event"),
    ("partitioner", &[], "the partition comes from the aggregate ID, which is what keeps order"),
];

type Overrides = &'static [(&'static str, &'static str)];

pub(crate) fn validate(settings: &Kafka) -> Result<()> {
    silence_limit(settings)?;
    let mut config = producer_config(settings)?;
    config.remove("bootstrap.servers");
    let producer: BaseProducer = config.create().map_err(creation_error)?;
    // Dropping it waits for any request that it has made to a token endpoint.
    std::thread::spawn(move || drop(producer));
    Ok(())
}

/// How long records may go without any progress. The user may set it as `message.timeout.ms`.
pub(super) fn silence_limit(settings: &Kafka) -> Result<Duration> {
    match client_config(settings, &[])?.get("message.timeout.ms").map(str::parse) {
        None => Ok(PUBLISH_DEADLINE),
        Some(Ok(millis @ 6000..=300_000)) => Ok(Duration::from_millis(millis)),
        Some(_) => Err(Error::config("the Kafka property `message.timeout.ms` must be from 6000 to 300000")
            .with_remedy("change it, or remove it")),
    }
}

fn producer_config(settings: &Kafka) -> Result<ClientConfig> {
    let mut config = client_config(settings, DEFAULTS)?;
    for (name, allowed, harm) in FIXED {
        if config.get(name).is_some_and(|value| !allowed.contains(&value)) {
            return Err(Error::config(format!("the Kafka property `{name}` is refused, because {harm}"))
                .with_remedy("remove it"));
        }
        if let Some(value) = allowed.first() {
            config.set(*name, *value);
        }
    }
    // librdkafka's own timeout would end a slow upload, and one partition's timeout would pause all the others.
    config.set("message.timeout.ms", "0");
    Ok(config)
}

/// Hands out one producer until that is retired, and then a new one.
///
/// librdkafka cannot take back single records, or be told that one connection is dead. So a producer with such a
/// fault gets no new work, finishes what it can, and takes the rest with it when its last user lets go.
pub(super) struct Slot {
    settings: Kafka,
    overrides: Overrides,
    current: Mutex<Option<Arc<Producer>>>,
}

impl Slot {
    pub fn new(settings: &Kafka, overrides: Overrides) -> Self {
        Self { settings: settings.clone(), overrides, current: Mutex::default() }
    }

    pub fn get(&self) -> Result<Arc<Producer>> {
        let mut current = self.current.lock().expect("nothing panics under this lock");
        match &*current {
            Some(producer) => Ok(producer.clone()),
            None => Ok(current.insert(Arc::new(Producer::new(&self.settings, self.overrides)?)).clone()),
        }
    }

    /// Does nothing if `producer` has been replaced already.
    pub fn retire(&self, producer: &Arc<Producer>) {
        self.current.lock().expect("nothing panics under this lock").take_if(|current| Arc::ptr_eq(current, producer));
    }
}

pub(super) struct Producer {
    /// It is `None` only while this is dropped.
    client: Option<ThreadedProducer<Context>>,
    /// The size of the largest record that it has been given.
    pub largest: AtomicUsize,
    /// How often it has been asked about a topic that it could not find.
    pub misses: AtomicUsize,
}

/// Travels with a record, and says where its report goes.
pub(super) struct Receipt {
    pub index: usize,
    pub reports: UnboundedSender<(usize, Result<(), Code>)>,
}

impl Producer {
    fn new(settings: &Kafka, overrides: Overrides) -> Result<Self> {
        let context = Context { login: Login::new(settings)?, uploads: Mutex::default() };
        let mut config = producer_config(settings)?;
        for (name, value) in overrides {
            config.set(*name, *value);
        }
        let client = config.create_with_context(context).map_err(creation_error)?;
        Ok(Self { client: Some(client), largest: 0.into(), misses: 0.into() })
    }

    fn client(&self) -> &ThreadedProducer<Context> {
        self.client.as_ref().expect("it is taken only on drop")
    }

    /// Queues a record. If that succeeds, a report follows.
    pub fn send(&self, record: BaseRecord<'_, str, [u8], Box<Receipt>>) -> Result<(), Code> {
        self.client().send(record).map_err(|(error, _)| code(&error))
    }

    /// Asks about one topic or all. It takes a thread until the answer comes.
    pub async fn metadata(self: Arc<Self>, topic: Option<Arc<str>>, deadline: Duration) -> Option<Metadata> {
        spawn_blocking(move || self.client().client().fetch_metadata(topic.as_deref(), deadline).ok()).await.ok()?
    }

    pub fn login(&self) -> &Login {
        &self.client().context().login
    }

    pub fn uploads(&self) -> std::sync::MutexGuard<'_, Uploads> {
        self.client().context().uploads.lock().expect("nothing panics under this lock")
    }

    /// A fatal error is for good: only a new producer helps.
    pub fn fatal_error(&self) -> Result<()> {
        match self.client().client().fatal_error() {
            Some((_, cause)) => Err(Error::failed(format!("the Kafka producer failed and is made anew: {cause}"))),
            None => Ok(()),
        }
    }
}

impl Drop for Producer {
    /// Dropping the client waits for its threads.
    fn drop(&mut self) {
        let client = self.client.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(client));
        }
    }
}

struct Context {
    login: Login,
    uploads: Mutex<Uploads>,
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = Login::ENABLE_REFRESH_OAUTH_TOKEN;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.login.generate_oauth_token(config)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.login.error(error, reason);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.uploads.lock().expect("nothing panics under this lock").observe(statistics);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Receipt>;

    fn delivery(&self, report: &DeliveryResult<'_>, receipt: Box<Receipt>) {
        let result = report.as_ref().map(drop).map_err(|(error, _)| code(error));
        // Nobody listens for a record that has been given up.
        let _ = receipt.reports.send((receipt.index, result));
    }
}

fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}
