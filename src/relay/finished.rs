//! Finished jobs, gathered for one record.

use smallvec::SmallVec;

use super::job::{Job, Verdict};
use crate::store::{Budget, Mark};

/// The most events in one record. It bounds the time that a statement takes, and the memory for its text.
pub(super) const RECORD: usize = 6000;

#[derive(Default)]
pub(super) struct Finished {
    /// The events that went well.
    pub marks: Vec<Mark>,
    /// The jobs that did not.
    pub troubled: Vec<usize>,
    /// Parked jobs among the marks. Until those are recorded, their lines keep them from being read again.
    pub unparked: Vec<usize>,
    /// What the other marked events count for. Their jobs are gone: a mark is all that is left of each.
    pub delivered: Budget,
    /// What all of them count for.
    pub all: Budget,
}

/// What must be kept of a finished job until it is recorded.
#[derive(PartialEq)]
pub(super) enum Need {
    Job,
    OnlyMark,
}

impl Finished {
    /// Adds a job with a verdict on every delivery.
    pub fn add(&mut self, id: usize, job: &Job) -> Need {
        self.all.add(job.size);
        let (mut acked, mut reason) = (SmallVec::new(), None);
        for delivery in &job.deliveries {
            match &delivery.verdict {
                Some(Verdict::Acked) => acked.push(delivery.destination),
                Some(Verdict::Dropped(why)) if !job.parked => reason = reason.or(Some(why)),
                _ => {
                    self.troubled.push(id);
                    return Need::Job;
                }
            }
        }
        let event = (job.place, job.seq, job.id);
        let is_alike =
            |mark: &&mut Mark| (mark.parked, &mark.acked, mark.reason.as_ref()) == (job.parked, &acked, reason);
        match self.marks.iter_mut().rfind(is_alike) {
            Some(mark) => mark.events.push(event),
            None => self.marks.push(Mark { parked: job.parked, acked, reason: reason.cloned(), events: vec![event] }),
        }
        if job.parked {
            self.unparked.push(id);
            Need::Job
        } else {
            self.delivered.add(job.size);
            Need::OnlyMark
        }
    }

    /// The sequence numbers of the `delivered` events.
    pub fn delivered_seqs(&self) -> impl Iterator<Item = i64> {
        self.marks.iter().filter(|mark| !mark.parked).flat_map(|mark| mark.events.iter().map(|&(_, seq, _)| seq))
    }
}
