//! The loop that makes the state machine's calls on the store and the brokers, and feeds the results back.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    task::JoinSet,
    time::{sleep_until, timeout},
};
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    chores,
    connection::{Connection, ConnectionChange, Connector},
    plan::Plan,
    state::{Call, RelayState, Reply},
    telemetry::Telemetry,
};
use crate::{
    ErrorKind, Result,
    broker::{Batch, Limits, Ticket},
    outcome::Outcome,
    report::Report,
    store::{Heartbeat, HeartbeatReply, Store, Targets},
};

/// After the last answer, how long recording it may take when the relay stops.
const LAST_RECORD: Duration = Duration::from_secs(1);
const LEAVING: Duration = Duration::from_secs(2);

/// A relay's place among those of its outbox.
pub(super) struct Membership {
    pub id: Uuid,
    pub store: Store,
    pub targets: Targets,
    /// As the configuration states it.
    pub retention: Option<Duration>,
    /// Whether to install or upgrade the schema at the start.
    pub migrate: bool,
}

pub(super) struct Runner {
    plan: Arc<Plan>,
    membership: Arc<Membership>,
    state: RelayState,
    telemetry: Telemetry,
    connections: Vec<Option<Arc<Connection>>>,
    calls: JoinSet<Reply>,
    /// Has a task while the relay works on lane 0.
    chores: JoinSet<()>,
    is_beating: bool,
    has_joined: bool,
}

impl Runner {
    pub fn new(plan: Plan, membership: Membership, telemetry: Telemetry) -> Self {
        let plan = Arc::new(plan);
        Self {
            state: RelayState::new(plan.clone(), Instant::now()),
            connections: vec![None; plan.names.len()],
            plan,
            membership: Arc::new(membership),
            telemetry,
            calls: JoinSet::new(),
            chores: JoinSet::new(),
            is_beating: false,
            has_joined: false,
        }
    }

    pub async fn run(mut self, connectors: Vec<Connector>, shutdown: impl Future<Output = ()>) {
        let (answer_sender, mut answers) = unbounded_channel();
        let (change_sender, mut changes) = unbounded_channel();
        let mut connecting = JoinSet::new();
        for (position, (connector, name)) in connectors.into_iter().zip(&self.plan.names).enumerate() {
            connecting.spawn(connector.keep_connected(position, name.clone(), change_sender.clone()));
        }
        let (mut shutdown, mut stop_by) = (pin!(shutdown), None);
        let (mut due, mut answered) = (Vec::new(), Vec::new());
        loop {
            let now = Instant::now();
            let wake_at = self.state.step(&mut due, now);
            self.telemetry.update(&self.state, now);
            due.drain(..).for_each(|call| self.start(call, &answer_sender));
            self.mind_chores();
            if self.state.is_stopped() || stop_by.is_some_and(|deadline| deadline <= now) {
                break;
            }
            tokio::select! {
                biased;
                () = &mut shutdown, if stop_by.is_none() => {
                    info!("stopping");
                    self.state.stop();
                    let limits = self.state.pipelines().iter().map(|pipeline| pipeline.limits.unwrap_or(Limits::ONE_AT_A_TIME));
                    stop_by = limits.map(|limits| Instant::now() + limits.deadline + LAST_RECORD).max();
                }
                // A batch's answers come before its end, and before the loss of its connection.
                _ = answers.recv_many(&mut answered, usize::MAX) => self.take_answers(&mut answered),
                Some(change) = changes.recv() => self.connection_changed(change),
                Some(call) = self.calls.join_next() => match call {
                    Ok(reply) => self.handle(reply),
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                () = sleep_until(wake_at.min(stop_by.unwrap_or(wake_at)).into()) => {}
            }
        }
        self.leave().await;
    }

    fn start(&mut self, call: Call, answers: &UnboundedSender<(Ticket, Outcome)>) {
        let membership = self.membership.clone();
        match call {
            Call::Publish(destination, messages) => {
                let (connection, batch) =
                    (self.connections[destination].clone(), Batch::new(messages, answers.clone()));
                self.calls.spawn(async move {
                    connection.expect("a pipeline sends only while it is connected").publish(batch).await;
                    Reply::Publish(destination)
                })
            }
            Call::Heartbeat(heartbeat) => {
                self.is_beating = true;
                let (report, has_joined) = (self.telemetry.report(), self.has_joined);
                self.calls
                    .spawn(async move { Reply::Heartbeat(membership.heartbeat(&heartbeat, &report, has_joined).await) })
            }
            Call::Record(record) => {
                self.telemetry.recording(&record);
                self.calls.spawn(async move { Reply::Record(membership.store.record(membership.id, &record).await) })
            }
            Call::Horizon => self.calls.spawn(async move { Reply::Horizon(membership.store.horizon().await) }),
            Call::ReadReady(query) => {
                self.calls.spawn(async move { Reply::ReadReady(membership.store.read_ready(&query).await) })
            }
            Call::FindOverlooked(query) => {
                self.calls.spawn(async move { Reply::FindOverlooked(membership.store.find_overlooked(&query).await) })
            }
            Call::ListParked(lanes) => {
                self.calls.spawn(async move { Reply::ListParked(membership.store.parked_topics(&lanes).await) })
            }
            Call::ReadParked(query) => {
                self.calls.spawn(async move { Reply::ReadParked(membership.store.read_parked(&query).await) })
            }
        };
    }

    fn handle(&mut self, reply: Reply) {
        let now = Instant::now();
        if let Reply::Heartbeat(result) = &reply {
            (self.is_beating, self.has_joined) = (false, self.has_joined || result.is_ok());
        }
        self.telemetry.replied(&reply, now);
        self.state.handle(reply, now);
    }

    fn take_answers(&mut self, answers: &mut Vec<(Ticket, Outcome)>) {
        let (now, time) = (Instant::now(), Timestamp::now());
        for (ticket, outcome) in answers.drain(..) {
            self.telemetry.answered(ticket.destination, self.state.delivery(ticket), &outcome, time);
            self.state.answer(ticket, outcome, now);
        }
    }

    fn connection_changed(&mut self, (destination, connection): ConnectionChange) {
        let limits = connection.as_ref().map(|connection| connection.limits()).map_err(Clone::clone);
        self.connections[destination] = connection.ok();
        self.state.connection_changed(destination, limits, Instant::now());
        self.telemetry.update_soon();
    }

    fn mind_chores(&mut self) {
        match (self.state.lanes().contains(&0), self.chores.is_empty()) {
            (true, true) => drop(self.chores.spawn(chores::run(self.membership.store.clone(), self.plan.clone()))),
            (false, false) => self.chores = JoinSet::new(),
            _ => {}
        }
    }

    async fn leave(mut self) {
        if self.state.in_flight() > 0 {
            warn!(
                events = self.state.in_flight(),
                "stopped before every outcome was recorded; those events will be sent again"
            );
        }
        self.chores.abort_all();
        let leave = async {
            // A heartbeat that landed afterwards would renew the lease.
            while self.is_beating && !matches!(self.calls.join_next().await, None | Some(Ok(Reply::Heartbeat(_)))) {}
            self.calls.abort_all();
            self.membership.store.leave(self.membership.id).await
        };
        // Failing that, the lease runs out.
        let _ = timeout(LEAVING, leave).await;
        info!("stopped");
    }
}

impl Membership {
    async fn heartbeat(&self, heartbeat: &Heartbeat, report: &Report, has_joined: bool) -> Result<HeartbeatReply> {
        let beat = async || self.store.heartbeat(self.id, heartbeat, report, &self.targets, self.retention).await;
        let (migrations, database) = (self.store.migrations(), self.store.database());
        match beat().await {
            // Only at the start, or a relay would undo the migration of the release that replaces it.
            Err(error) if error.kind() == ErrorKind::Schema && self.migrate && !has_joined => {
                migrations.apply(database).await?;
                beat().await
            }
            Err(error) if error.kind() == ErrorKind::Schema => {
                if has_joined {
                    // Failing that, the lease runs out.
                    let _ = self.store.leave(self.id).await;
                }
                // The check can say which release is the newer.
                migrations.check(database).await.and(Err(error))
            }
            reply => reply,
        }
    }
}
