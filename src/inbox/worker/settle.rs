//! Seeing a batch through, until each message is either committed or stored as failed.

use std::sync::Arc;

use tokio::time::sleep;

use super::{
    Context, Handler,
    attempt::{Failure, attempt},
    backoff,
    delivery::Delivery,
    store::{self, Verdict},
};

/// How often a handler runs again at no cost when the fault may not be the message's. Not without end, because a
/// message can itself be what kills the connection.
const FREE_RETRIES: usize = 5;

/// `None` if the worker stops first.
pub(super) async fn settle(context: &Context, handler: &Handler, deliveries: &[Arc<Delivery>]) -> Option<()> {
    // A stack with the earliest part on top, so that splitting keeps the order.
    let mut parts = vec![deliveries];
    // Whether the messages run one at a time in the process, because one of them may end it.
    let mut alone = false;
    while let Some(part) = parts.pop() {
        let failure = match part.iter().find_map(|delivery| delivery.undecodable.clone()) {
            Some(reason) => Failure::Handler(reason),
            None => match run(context, handler, part, alone).await? {
                Ok(verdicts) => {
                    context.database.answered();
                    report(handler, part, &verdicts);
                    continue;
                }
                Err(failure) => failure,
            },
        };
        match (part, failure) {
            (_, Failure::Suspect) => {
                let (consumer, messages) = (&handler.consumer, part.len());
                tracing::warn!(consumer, messages, "a process ended while it had these messages; running each alone");
                context.attempt_log.refill();
                alone = true;
                parts.push(part);
                parts = parts.into_iter().flat_map(|part| part.chunks(1).rev()).collect();
            }
            ([delivery], failure) => record(context, handler, delivery, &failure.to_string()).await?,
            // Halving would wait out the timeout again at each step.
            (_, Failure::TimedOut(_)) => parts.extend(part.chunks(1).rev()),
            _ => parts.extend(part.chunks(part.len().div_ceil(2)).rev()),
        }
        if context.stopping.is_cancelled() && !parts.is_empty() {
            return None;
        }
    }
    Some(())
}

/// Attempts a transaction until it commits or the messages are to blame.
async fn run(
    context: &Context,
    handler: &Handler,
    part: &[Arc<Delivery>],
    alone: bool,
) -> Option<Result<Vec<Verdict>, Failure>> {
    let mut free_retries = 0..FREE_RETRIES;
    for delay in backoff() {
        match attempt(context, handler, part, alone).await {
            Err(Failure::Conflict) => {}
            Err(Failure::Database(error)) => {
                tracing::warn!(consumer = handler.consumer, %error, "cannot claim messages; trying again");
            }
            Err(Failure::Outage(reason)) => {
                tracing::warn!(consumer = handler.consumer, reason, "the handler is unavailable; trying again");
            }
            Err(Failure::Interrupted(reason)) if free_retries.next().is_some() => {
                tracing::debug!(consumer = handler.consumer, reason, "the transaction was interrupted; trying again");
            }
            outcome => return Some(outcome),
        }
        context.stopping.run_until_cancelled(sleep(delay)).await?;
    }
    None
}

/// Stores a failure, however long that takes: until then the message may not be acknowledged, nor its aggregate go on.
async fn record(context: &Context, handler: &Handler, delivery: &Delivery, reason: &str) -> Option<()> {
    let (consumer, owner, event_id) = (&handler.consumer, &handler.owner, &delivery.names.event_id);
    for delay in backoff() {
        match store::fail(context, handler, delivery, reason).await {
            Ok(status) => {
                match status.as_deref() {
                    // The commit went through after all, or another worker's did.
                    None => count(handler, "repeat", 1),
                    Some("DEAD") => {
                        count(handler, "dead", 1);
                        tracing::error!(consumer, owner, event_id, reason, "gave up; see `outboxd inbox list`");
                    }
                    Some(_) => {
                        count(handler, "failed", 1);
                        tracing::warn!(consumer, owner, event_id, reason, "the handler failed; it will run again");
                    }
                }
                return Some(());
            }
            Err(error) => tracing::warn!(consumer, event_id, %error, "cannot store a failed message; trying again"),
        }
        context.stopping.run_until_cancelled(sleep(delay)).await?;
    }
    None
}

fn report(handler: &Handler, part: &[Arc<Delivery>], verdicts: &[Verdict]) {
    for (verdict, outcome) in [(Verdict::Run, "handled"), (Verdict::Repeat, "repeat"), (Verdict::Held, "held")] {
        count(handler, outcome, verdicts.iter().filter(|&&own| own == verdict).count());
    }
    let delay = metrics::histogram!("outboxd_inbox_delay_seconds", "consumer" => handler.consumer.clone());
    let now = jiff::Timestamp::now();
    let handled = part.iter().zip(verdicts).filter(|(_, verdict)| **verdict == Verdict::Run);
    for created_at in handled.filter_map(|(delivery, _)| delivery.event.created_at) {
        delay.record(now.duration_since(created_at).as_secs_f64().max(0.0));
    }
}

fn count(handler: &Handler, outcome: &'static str, messages: usize) {
    let (consumer, owner) = (handler.consumer.clone(), handler.owner.clone().unwrap_or_default());
    metrics::counter!("outboxd_inbox_messages_total", "consumer" => consumer, "owner" => owner, "outcome" => outcome)
        .increment(messages as u64);
}
