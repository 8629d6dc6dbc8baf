//! The broker's side of a worker: reads while there is room, acknowledges what is finished, and reconnects.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::{Instant, sleep_until, timeout},
};

use super::{Context, delivery::Delivery};
use crate::{
    Error, Result,
    broker::{self, Consumer, Reconnect},
    inbox::Source,
};

const MAX_BYTES: usize = 64 << 20;
const MAX_FETCH: usize = 500;
const CHECK_EVERY: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(15);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);

/// Runs until `tickets` closes, which is after the last handler has finished.
pub(super) async fn run(
    context: Arc<Context>,
    source: Source,
    deliver: UnboundedSender<Vec<Delivery>>,
    tickets: UnboundedReceiver<u64>,
) -> Result<()> {
    let worker = &context.worker;
    let largest_batch = worker.handlers.iter().map(|handler| handler.batch_size).max().unwrap_or(1);
    // Enough for every transaction to be full, and to see past a run of one aggregate's events.
    let capacity = (largest_batch * usize::from(worker.concurrency)).max(2000);
    let feed = Feed { context, deliver, tickets, capacity, sizes: HashMap::new(), bytes: 0, next_ticket: 0 };
    feed.run(&source).await
}

struct Feed {
    context: Arc<Context>,
    deliver: UnboundedSender<Vec<Delivery>>,
    tickets: UnboundedReceiver<u64>,
    capacity: usize,
    /// The size of each unfinished message, by ticket. Those of an earlier session still take room.
    sizes: HashMap<u64, usize>,
    bytes: usize,
    next_ticket: u64,
}

/// Why a session that has not failed is over.
enum End {
    Stopped,
    DatabaseLost,
}

impl Feed {
    async fn run(mut self, source: &Source) -> Result<()> {
        let context = self.context.clone();
        let (worker, stopping) = (&context.worker.name, &context.stopping);
        let subscription = source.subscription(worker);
        let open = || async {
            context.database.regained(source.takeover).await;
            in_time(broker::subscribe(&source.destination, &subscription)).await
        };
        let (mut reconnect, mut first) = (Reconnect::new(), true);
        while let Some(opened) = stopping.run_until_cancelled(open()).await {
            let error = match opened {
                // Later on, a missing secret may be in the middle of a rotation.
                Err(error) if first && error.kind() == crate::ErrorKind::Config => return Err(error),
                Err(error) => error,
                Ok(mut session) => {
                    let served = self.serve(&mut *session, source.takeover).await;
                    let _ = timeout(CLOSE_DEADLINE, session.close()).await;
                    metrics::gauge!("outboxd_inbox_active", "worker" => worker.clone()).set(0);
                    metrics::gauge!("outboxd_inbox_lag_messages", "worker" => worker.clone()).set(f64::NAN);
                    match served {
                        Ok(End::Stopped) => break,
                        Ok(End::DatabaseLost) => {
                            tracing::warn!(worker, "the database is out of reach; giving way until it is back");
                            first = false;
                            continue;
                        }
                        Err(error) => error,
                    }
                }
            };
            tracing::warn!(worker, %error, "cannot consume; trying again");
            first = false;
            stopping.run_until_cancelled(reconnect.pause()).await;
        }
        Ok(())
    }

    async fn serve(&mut self, session: &mut dyn Consumer, takeover: Duration) -> Result<End> {
        let mut receipts = HashMap::new();
        let mut finished = Vec::new();
        let (mut next_check, mut active) = (Instant::now(), None);
        loop {
            let is_last_round = self.tickets.is_closed();
            finished.extend(std::iter::from_fn(|| self.tickets.try_recv().ok()));
            self.bytes -= finished.iter().filter_map(|ticket| self.sizes.remove(ticket)).sum::<usize>();
            // A ticket from an earlier session has no receipt. The broker sends that message again.
            let done: Vec<_> = finished.drain(..).filter_map(|ticket| receipts.remove(&ticket)).collect();
            if !done.is_empty() {
                in_time(session.acknowledge(done)).await?;
            }
            if is_last_round {
                return Ok(End::Stopped);
            }
            if self.context.database.is_lost_for(takeover) {
                return Ok(End::DatabaseLost);
            }
            if Instant::now() >= next_check {
                self.check(session, &mut active).await?;
                next_check = Instant::now() + CHECK_EVERY;
            }

            let room = self.room();
            let fetched = if room > 0 { in_time(session.fetch(room)).await? } else { Vec::new() };
            if fetched.is_empty() {
                tokio::select! {
                    () = session.wait(), if room > 0 => {}
                    ticket = self.tickets.recv() => finished.extend(ticket),
                    () = sleep_until(next_check) => {}
                }
                continue;
            }
            let deliveries = fetched.into_iter().map(|(message, receipt)| {
                let (ticket, size) = (self.next_ticket, message.size());
                self.next_ticket += 1;
                self.bytes += size;
                self.sizes.insert(ticket, size);
                receipts.insert(ticket, receipt);
                Delivery::new(message, Some(ticket))
            });
            // This fails only on the way out, and then the messages go to the next worker.
            let _ = self.deliver.send(deliveries.collect());
            tokio::task::yield_now().await;
        }
    }

    /// How many messages to ask for.
    fn room(&self) -> usize {
        if self.context.stopping.is_cancelled() {
            return 0;
        }
        // Sizes are known only afterwards, so go by the messages in hand, and start small without any.
        let Some(typical) = self.bytes.checked_div(self.sizes.len()) else { return 32 };
        let by_size = MAX_BYTES.saturating_sub(self.bytes) / typical.max(1);
        self.capacity.saturating_sub(self.sizes.len()).min(by_size).min(MAX_FETCH)
    }

    async fn check(&mut self, session: &mut dyn Consumer, was_active: &mut Option<bool>) -> Result<()> {
        let standing = in_time(session.check()).await?;
        let worker = &self.context.worker.name;
        if was_active.replace(standing.active) != Some(standing.active) {
            tracing::info!(worker, "{}", if standing.active { "consuming" } else { "on standby" });
        }
        metrics::gauge!("outboxd_inbox_active", "worker" => worker.clone()).set(u8::from(standing.active));
        let lag = standing.lag.map_or(f64::NAN, |lag| lag as f64);
        metrics::gauge!("outboxd_inbox_lag_messages", "worker" => worker.clone()).set(lag);
        Ok(())
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(DEADLINE, call).await.unwrap_or_else(|_| Err(Error::failed("the broker did not answer in time")))
}
