//! From jobs that did not go well to what the database is told.

use std::time::Duration;

use super::{
    job::{Delivery, Job, Verdict},
    retry::delay_after,
};
use crate::{
    config::Retry,
    store::{Kind, Outcome},
};

/// How long a delivery waits when it alone cannot go, through no fault of its own.
const LATER: Duration = Duration::from_secs(2);

pub(super) fn outcomes<'a>(
    jobs: impl Iterator<Item = &'a Job>,
    names: &'a [String],
    retry: &Retry,
) -> Vec<Outcome<'a>> {
    let name = |delivery: &Delivery| names.get(delivery.destination).map_or("", String::as_str);
    let of_job = |job: &'a Job| {
        let opens = !job.parked || job.verdicts().any(|verdict| verdict == Some(&Verdict::Void));
        job.deliveries.iter().filter_map(move |delivery| outcome(job, delivery, name(delivery), opens, retry))
    };
    jobs.flat_map(of_job).collect()
}

fn outcome<'a>(
    job: &'a Job,
    delivery: &Delivery,
    destination: &'a str,
    opens: bool,
    retry: &Retry,
) -> Option<Outcome<'a>> {
    let (kind, reason, delay) = match delivery.verdict.as_ref()? {
        Verdict::Acked => (Kind::Acked, None, None),
        Verdict::Void => (Kind::Void, None, None),
        Verdict::Dropped(reason) => (Kind::Dropped, Some(reason), None),
        Verdict::Rejected(reason) => (Kind::Rejected, Some(reason), delay_after(retry, delivery.attempts + 1)),
        Verdict::Unavailable(reason) => (Kind::Waiting, Some(reason), Some(Duration::ZERO)),
        Verdict::Later(reason) => (Kind::Waiting, Some(reason), Some(LATER)),
        Verdict::Held if opens => (Kind::Waiting, None, None),
        // It is parked already, and nothing has happened to it.
        Verdict::Held => return None,
    };
    let stays = matches!(kind, Kind::Rejected | Kind::Waiting);
    Some(Outcome {
        id: job.id,
        seq: job.seq,
        line: delivery.line.key,
        destination,
        kind,
        opens,
        topic: stays.then_some(&job.topic),
        owner: job.owner().filter(|_| stays),
        reason: reason
            .map(|reason| if destination.is_empty() { reason.to_string() } else { format!("{destination}: {reason}") }),
        attempts: stays.then_some(delivery.attempts),
        delay_ms: delay.map(|delay| delay.as_millis()),
    })
}
