//! A deadline that measures silence, and not size.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::time::{Instant, sleep};

/// How much longer than the server the client waits, so that the server's clearer error comes first.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Runs `work` to its end, or until nothing has happened to it for `limit`.
///
/// A future that waits on a socket is woken whenever bytes move, so each of its wake-ups renews the deadline. That
/// needs no help from the driver.
pub(crate) async fn unless_silent<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let activity = Arc::new(Activity { woken: AtomicBool::new(true), task: AtomicWaker::new() });
    let waker = Waker::from(activity.clone());
    let (mut work, mut deadline) = (pin!(work), pin!(sleep(limit)));
    poll_fn(|context| {
        activity.task.register(context.waker());
        if activity.woken.swap(false, Ordering::AcqRel) {
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Poll::Ready(Some(output));
            }
            deadline.as_mut().reset(Instant::now() + limit);
        }
        deadline.as_mut().poll(context).map(|()| None)
    })
    .await
}

/// Tells the work's own wake-ups from those of other futures in the same task.
struct Activity {
    woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Activity {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.task.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_busy_neighbour_in_the_same_task_does_not_renew_the_deadline() {
        let neighbour = async {
            for _ in 0..10_000 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            output = unless_silent(Duration::from_millis(500), std::future::pending::<()>()) => assert_eq!(output, None),
            () = neighbour => panic!("the deadline never came"),
        }
    }
}
