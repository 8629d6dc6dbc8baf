//! Publishing to RabbitMQ. Acknowledged means a publisher confirm with no return.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join_all};
use lapin::{
    Channel, Connection, ExchangeKind,
    options::{BasicQosOptions, ConfirmSelectOptions, ExchangeDeclareOptions},
    types::{FieldTable, ShortString},
};
use tokio::time::{sleep, timeout};

use super::{
    confirms::{Confirms, Verdict},
    connect::{ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, Server, lost, reply_code},
    encode::{encode, short},
    overdue::Overdue,
    settings::RabbitMq,
};
use crate::{
    Error, Result,
    broker::{Batch, Limits, Message, Outcome, Publisher, locked, socket::Traffic},
    wire::Transport,
};

/// How often a wait looks for an alarm, and for confirms that have overtaken the one it waits for.
const TICK: Duration = Duration::from_millis(200);
/// How long the queues may take to confirm what the broker has read, before their routing keys are held.
const CONFIRM_DEADLINE: Duration = Duration::from_secs(4);

pub(crate) struct RabbitMqPublisher {
    connection: Connection,
    traffic: Arc<Traffic>,
    exchange: ShortString,
    allow_unroutable: bool,
    /// For checks, which must not close a channel that has messages under way.
    control: Channel,
    /// Whether this login may ask if the exchange exists. RabbitMQ 4.2 can refuse that to one who may only write.
    pub(super) sees_exchange: bool,
    budget: ChannelBudget,
    /// Channels in confirm mode with nothing under way. A channel carries one batch at a time.
    idle: Mutex<Vec<Arc<Channel>>>,
    overdue: Mutex<Overdue>,
    /// The largest body that the broker has taken. It does not tell its limit.
    proven_size: AtomicUsize,
}

/// How the channels that the broker allows on a connection are shared out.
struct ChannelBudget {
    batches: usize,
    channels_per_batch: usize,
    overdue: usize,
}

impl ChannelBudget {
    fn of(connection: &Connection) -> Self {
        let most = usize::from(connection.configuration().channel_max());
        let batches = (most / 4).clamp(1, 16);
        Self { batches, channels_per_batch: (most / 2 / batches).clamp(1, 16), overdue: (most / 4).min(256) }
    }
}

/// Why a batch has to end early.
enum Halt {
    /// The broker has said that it takes nothing. The connection is still of use.
    Unavailable(Error),
    Lost(Error),
}

pub(crate) fn validate(settings: &RabbitMq) -> Result<()> {
    Server::of(settings)?;
    exchange_name(settings).map(drop)
}

fn exchange_name(settings: &RabbitMq) -> Result<ShortString> {
    short(&settings.exchange, "").map_err(|_| Error::config("`exchange` is longer than 255 bytes"))
}

impl RabbitMqPublisher {
    pub async fn connect(settings: &RabbitMq) -> Result<Self> {
        let exchange = exchange_name(settings)?;
        let (connection, traffic) = Server::of(settings)?.connect().await?;
        let opening = async {
            let control = connection.create_channel().await?;
            match find_exchange(&control, &exchange).await {
                // The refusal has closed the channel.
                Err(error) if reply_code(&error) == Some(ACCESS_REFUSED) => {
                    Ok((connection.create_channel().await?, false))
                }
                found => found.map(|()| (control, true)),
            }
        };
        let opened = traffic.watch(opening).await.map_err(lost)?;
        let (control, sees_exchange) = opened.map_err(|error| Halt::after(&error, &exchange).into_error())?;
        let budget = ChannelBudget::of(&connection);
        Ok(Self {
            connection,
            traffic,
            exchange,
            allow_unroutable: settings.allow_unroutable,
            control,
            sees_exchange,
            idle: Mutex::default(),
            overdue: Overdue::new(budget.overdue).into(),
            budget,
            proven_size: AtomicUsize::new(1024),
        })
    }

    /// Gives each routing key a channel of its own, as far as there are enough. A quorum queue whose leader is frozen
    /// stops all that follows on a channel.
    async fn publish_all(&self, batch: &Batch) -> Result<(), Halt> {
        // During an alarm no queue confirms anything, so the alarm is the reason to give, even for an overdue key.
        self.call(async { Ok(()) }).await?;
        let mut groups = vec![Vec::new(); self.budget.channels_per_batch];
        for (number, (_, indexes)) in batch.by_topic().into_iter().enumerate() {
            groups[number % self.budget.channels_per_batch].extend(indexes);
        }
        groups.retain(|group| !group.is_empty());
        join_all(groups.into_iter().map(|group| self.publish_group(group, batch))).await.into_iter().collect()
    }

    async fn publish_group(&self, mut indexes: Vec<usize>, batch: &Batch) -> Result<(), Halt> {
        // A body past the limit closes the channel and leaves its neighbours' fate unknown, so one of a size not
        // yet proven goes alone. The order is free: a batch has one message per aggregate.
        let size = |index: usize| body_size(&batch.messages[index]);
        indexes.sort_by_key(|&index| size(index));
        while let Some(largest) = indexes.pop_if(|last| size(*last) > self.proven_size.load(Ordering::Relaxed)) {
            self.publish_together(vec![largest], batch).await?;
        }
        self.publish_together(indexes, batch).await
    }

    async fn publish_together(&self, mut indexes: Vec<usize>, batch: &Batch) -> Result<(), Halt> {
        self.answer_from_overdue(&mut indexes, batch);
        if indexes.is_empty() {
            return Ok(());
        }
        let mut confirms = Confirms::on(self.call(self.channel()).await?);
        let frame_max = self.connection.configuration().frame_max() as usize;
        indexes.retain(|&index| {
            let message = &batch.messages[index];
            let encoded = encode(message, frame_max).map_err(|reason| batch.answer(index, Outcome::Rejected(reason)));
            encoded.map(|(key, properties)| confirms.publish(message, self.exchange.clone(), key, properties)).is_ok()
        });

        let answer = |confirms: &mut Confirms| {
            let verdicts = confirms.verdicts();
            for (&index, verdict) in indexes.iter().zip(&verdicts) {
                verdict.inspect(|&verdict| batch.answer(index, self.judge(verdict, &batch.messages[index].topic)));
            }
            verdicts
        };
        let waited = self.wait(&mut confirms, |confirms| drop(answer(confirms))).await;
        let verdicts = answer(&mut confirms);
        let open = indexes.iter().enumerate().filter(|&(position, _)| verdicts[position].is_none());
        if let Err(Halt::Lost(_)) = waited {
            return waited;
        }
        if let Some(failure) = confirms.failure() {
            for (_, &index) in open {
                batch.answer(index, self.blame(failure, &batch.messages[index])?);
            }
            return Ok(());
        }
        if waited.is_ok() {
            let largest = indexes.last().map_or(0, |&index| body_size(&batch.messages[index]));
            self.proven_size.fetch_max(largest, Ordering::Relaxed);
        }
        if confirms.are_finished() {
            locked(&self.idle).push(confirms.channel);
            return waited;
        }
        // Kept before they are answered, so that the relay's next try finds them there.
        locked(&self.overdue).keep(confirms, open.clone().map(|(position, &index)| (position, &batch.messages[index])));
        waited?;
        open.for_each(|(_, &index)| batch.answer(index, unconfirmed(&batch.messages[index].topic)));
        Ok(())
    }

    /// Answers for the messages that need not or must not be sent, and leaves the others.
    fn answer_from_overdue(&self, indexes: &mut Vec<usize>, batch: &Batch) {
        let mut overdue = locked(&self.overdue);
        overdue.update();
        indexes.retain(|&index| {
            let message = &batch.messages[index];
            if overdue.acknowledged.take(message, Transport::Amqp) {
                batch.answer(index, Outcome::Acked);
            } else if overdue.holds(&message.topic) {
                batch.answer(index, unconfirmed(&message.topic));
            } else {
                return true;
            }
            false
        });
    }

    /// Waits until every message is confirmed, or until the broker has had the rest for too long. It calls `on_tick`
    /// meanwhile, so that a slow queue does not delay the answers for others.
    async fn wait(&self, confirms: &mut Confirms, on_tick: impl Fn(&mut Confirms)) -> Result<(), Halt> {
        let finishes_soon = async |confirms: &mut Confirms| {
            let is_finished = timeout(TICK, confirms.finish()).await.is_ok();
            if !is_finished {
                on_tick(confirms);
            }
            is_finished
        };
        let sending = async {
            while !finishes_soon(confirms).await && !confirms.are_sent() {}
            Ok(())
        };
        self.call(sending).await?;
        if confirms.are_finished() {
            return Ok(());
        }
        let deadline = async {
            // The broker reads in order. So once it has answered this, it is there and it has the messages.
            self.call(round_trip(&self.control)).await?;
            self.call(sleep(CONFIRM_DEADLINE).map(Ok)).await
        };
        tokio::select! {
            biased;
            () = async { while !finishes_soon(confirms).await {} } => Ok(()),
            halted = deadline => halted,
        }
    }

    /// Runs a call until the broker falls silent or raises an alarm.
    async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            // The connection stays: it cannot be closed while it is blocked, and a new one would be blocked too.
            () = self.blocked() => Err(Halt::Unavailable(
                Error::failed("RabbitMQ blocks publishers because of a memory or disk alarm").with_remedy("clear the alarm"),
            )),
            outcome = self.traffic.watch(call) => {
                outcome.map_err(|silent| Halt::Lost(lost(silent)))?.map_err(|error| Halt::after(&error, &self.exchange))
            }
        }
    }

    /// Ends once the broker has stopped reading from this connection. It then gives no other sign.
    async fn blocked(&self) {
        let status = self.connection.status();
        while !(status.blocked() && status.connected()) {
            sleep(TICK).await;
        }
    }

    async fn channel(&self) -> lapin::Result<Arc<Channel>> {
        if let Some(channel) = locked(&self.idle).pop() {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Arc::new(channel))
    }

    fn judge(&self, verdict: Verdict, routing_key: &str) -> Outcome {
        let unroutable =
            || Error::failed(format!("no queue is bound to `{}` for the routing key `{routing_key}`", self.exchange));
        match verdict {
            Verdict::Taken => Outcome::Acked,
            Verdict::Unroutable if self.allow_unroutable => Outcome::Dropped(unroutable()),
            Verdict::Unroutable => {
                Outcome::TopicUnavailable(unroutable().with_remedy("bind one, or set allow_unroutable"))
            }
            Verdict::Refused => Outcome::TopicUnavailable(
                Error::failed(format!("a queue bound for `{routing_key}` refuses messages"))
                    .with_remedy("see whether it is full or has no quorum"),
            ),
        }
    }

    /// The outcome for a message whose channel has closed. The broker does not say which message made it do that.
    fn blame(&self, failure: &lapin::Error, message: &Message) -> Result<Outcome, Halt> {
        Ok(match reply_code(failure) {
            Some(ACCESS_REFUSED) if message.alone => Outcome::TopicUnavailable(
                Error::failed(format!("RabbitMQ refused access: {failure}")).with_remedy("grant the permission"),
            ),
            // The broker's own words hold the message's size.
            Some(PRECONDITION_FAILED) if failure.to_string().contains("message size") => Outcome::Suspect(
                Error::failed("its payload is larger than RabbitMQ's max_message_size")
                    .with_remedy("raise that and replay it, or discard it"),
            ),
            Some(ACCESS_REFUSED | PRECONDITION_FAILED) => Outcome::Suspect(
                Error::failed(format!("RabbitMQ refused it: {failure}"))
                    .with_remedy("correct the event, and replay it"),
            ),
            _ => return Err(Halt::after(failure, &self.exchange)),
        })
    }
}

#[async_trait]
impl Publisher for RabbitMqPublisher {
    fn limits(&self) -> Limits {
        // No chains: later messages overtake one that a full queue refuses. A channel always has credit for 200
        // messages, and with more for a stuck queue the broker would stop reading the whole connection.
        Limits { batch: 200, batches: self.budget.batches, ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        match self.publish_all(batch).await {
            Err(Halt::Lost(error)) => return Err(error),
            Err(Halt::Unavailable(reason)) => batch.answer_rest(&Outcome::Unavailable(reason)),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        locked(&self.overdue).update();
        locked(&self.overdue).acknowledged.expire();
        let asking = async {
            if self.sees_exchange {
                find_exchange(&self.control, &self.exchange).await
            } else {
                round_trip(&self.control).await
            }
        };
        match self.call(asking).await {
            // An alarm leaves the control channel open, and a missing exchange closes it.
            Err(Halt::Unavailable(_)) if self.control.status().connected() => Ok(()),
            checked => checked.map_err(Halt::into_error),
        }
    }
}

impl Halt {
    fn after(error: &lapin::Error, exchange: &ShortString) -> Self {
        match reply_code(error) {
            Some(NOT_FOUND) => Self::Unavailable(
                Error::failed(format!("the RabbitMQ exchange `{exchange}` does not exist")).with_remedy("declare it"),
            ),
            _ => Self::Lost(lost(error)),
        }
    }

    fn into_error(self) -> Error {
        let (Self::Unavailable(error) | Self::Lost(error)) = self;
        error
    }
}

async fn find_exchange(channel: &Channel, exchange: &ShortString) -> lapin::Result<()> {
    // The default exchange always exists, and may not be declared.
    if exchange.as_str().is_empty() {
        return round_trip(channel).await;
    }
    let passive = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
    channel.exchange_declare(exchange.clone(), ExchangeKind::Topic, passive, FieldTable::default()).await
}

/// A request that needs no permission and changes nothing.
async fn round_trip(channel: &Channel) -> lapin::Result<()> {
    channel.basic_qos(0, BasicQosOptions::default()).await
}

fn unconfirmed(routing_key: &str) -> Outcome {
    Outcome::TopicUnavailable(
        Error::failed(format!("a queue bound for `{routing_key}` does not confirm messages"))
            .with_remedy("see whether it has a quorum, and check its node's disk"),
    )
}

fn body_size(message: &Message) -> usize {
    message.event.payload.as_deref().map_or(0, <[u8]>::len)
}
