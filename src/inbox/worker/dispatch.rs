//! Deciding what runs next: messages from the broker and stored ones that are due, one batch per aggregate at a time.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{Context, crashed, delivery::Delivery, queue::Queue, settle::settle, store};
use crate::Result;

/// How often to ask for stored messages that are due. The answer also shows that the database is there.
const POLL_EVERY: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(5);
/// How many stored messages of one handler are in memory at once.
const MAX_STORED: usize = 200;
/// How long running handlers get to finish. Under the 30 s that orchestrators usually allow.
const STOP_GRACE: Duration = Duration::from_secs(20);

struct Dispatcher {
    context: Arc<Context>,
    acknowledge: UnboundedSender<u64>,
    /// One per handler.
    queues: Vec<HandlerQueue>,
    batches: JoinSet<Batch>,
    /// What a handler gave up on during the stop. Kept, so that another handler does not become the last holder and
    /// acknowledge it.
    abandoned: Vec<Arc<Delivery>>,
    /// Handlers take turns at free transactions.
    next_handler: usize,
}

struct HandlerQueue {
    waiting: Queue<Arc<Delivery>>,
    /// The IDs of the stored messages that are queued or running.
    stored: HashSet<String>,
}

struct Batch {
    handler: usize,
    deliveries: Vec<Arc<Delivery>>,
    aggregates: Vec<u64>,
    /// False when it gave up because the worker is stopping.
    settled: bool,
}

/// Runs until `stop` completes or the feed ends.
pub(super) async fn run(
    context: &Arc<Context>,
    mut deliveries: UnboundedReceiver<Vec<Delivery>>,
    acknowledge: UnboundedSender<u64>,
    stop: impl Future,
) -> Result<()> {
    let queues = context.worker.handlers.iter().map(|_| HandlerQueue { waiting: Queue::new(), stored: HashSet::new() });
    let (queues, batches) = (queues.collect(), JoinSet::new());
    let mut dispatcher =
        Dispatcher { context: context.clone(), acknowledge, queues, batches, abandoned: Vec::new(), next_handler: 0 };
    let (mut stop, mut poll, mut next_poll) = (pin!(stop), JoinSet::new(), Instant::now());
    let mut next_warning = Instant::now();
    loop {
        dispatcher.start_batches();
        tokio::select! {
            _ = &mut stop => break,
            fetched = deliveries.recv() => match fetched {
                Some(fetched) => dispatcher.add_fetched(fetched),
                None => break,
            },
            Some(batch) = dispatcher.batches.join_next() => {
                if dispatcher.finish(batch.map_err(crashed)?) {
                    next_poll = Instant::now();
                }
            }
            () = sleep_until(next_poll), if poll.is_empty() => {
                let room = dispatcher.queues.iter().map(|queue| MAX_STORED - queue.stored.len());
                context.database.asked();
                poll.spawn(store::due(context.clone(), room.collect()));
                next_poll = Instant::now() + POLL_EVERY;
            }
            Some(due) = poll.join_next() => match due.map_err(crashed)? {
                Ok(due) => {
                    context.database.answered();
                    dispatcher.add_due(due);
                }
                Err(error) if Instant::now() >= next_warning => {
                    tracing::warn!(worker = context.worker.name, %error, "cannot look for retries");
                    next_warning = Instant::now() + WARN_EVERY;
                }
                Err(_) => {}
            },
        }
    }

    context.stopping.cancel();
    tracing::info!(worker = context.worker.name, running = dispatcher.batches.len(), "stopping");
    let drain = async {
        while let Some(batch) = dispatcher.batches.join_next().await {
            dispatcher.finish(batch.map_err(crashed)?);
        }
        Ok(())
    };
    timeout(STOP_GRACE, drain).await.unwrap_or_else(|_| {
        tracing::warn!(worker = context.worker.name, "handlers are still running; their work is rolled back");
        Ok(())
    })
}

impl Dispatcher {
    fn add_fetched(&mut self, fetched: Vec<Delivery>) {
        for delivery in fetched {
            let (aggregate, delivery) = (delivery.aggregate_hash(), Arc::new(delivery));
            self.queues.iter_mut().for_each(|queue| queue.waiting.push(aggregate, delivery.clone()));
        }
    }

    fn add_due(&mut self, due: Vec<Vec<Delivery>>) {
        for (queue, deliveries) in self.queues.iter_mut().zip(due) {
            for delivery in deliveries {
                if queue.stored.len() < MAX_STORED && queue.stored.insert(delivery.names.event_id.clone()) {
                    queue.waiting.push(delivery.aggregate_hash(), Arc::new(delivery));
                }
            }
        }
    }

    fn start_batches(&mut self) {
        let worker = &self.context.worker;
        let mut idle_handlers = 0;
        while self.batches.len() < worker.concurrency.into() && idle_handlers < self.queues.len() {
            let handler = self.next_handler;
            self.next_handler = (handler + 1) % self.queues.len();
            let Some((deliveries, aggregates)) = self.queues[handler].waiting.take(worker.handlers[handler].batch_size)
            else {
                idle_handlers += 1;
                continue;
            };
            idle_handlers = 0;
            let context = self.context.clone();
            self.batches.spawn(async move {
                let settled = settle(&context, &context.worker.handlers[handler], &deliveries).await.is_some();
                Batch { handler, deliveries, aggregates, settled }
            });
        }
    }

    /// Returns whether that was the last of a handler's stored messages in memory, so that more may be due.
    fn finish(&mut self, Batch { handler, deliveries, aggregates, settled }: Batch) -> bool {
        if !settled {
            self.abandoned.extend(deliveries);
            return false;
        }
        let queue = &mut self.queues[handler];
        queue.waiting.release(aggregates);
        let mut had_stored = false;
        // Each handler has one reference, so the last of them to finish gets the delivery.
        for delivery in deliveries.into_iter().filter_map(Arc::into_inner) {
            match delivery.ticket {
                Some(ticket) => drop(self.acknowledge.send(ticket)),
                None => had_stored |= queue.stored.remove(&delivery.names.event_id),
            }
        }
        had_stored && queue.stored.is_empty()
    }
}
