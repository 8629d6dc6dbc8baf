//! Choosing events, and the SQL conditions that a choice comes to. Each condition is on a row named `e`.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

use crate::{
    Error, Result,
    db::{Schema, literal},
};

/// When a finished event finished, spelled as the history's indexes spell it.
pub(super) const FINISHED_AT: &str = "coalesce(e.processed_at, e.created_at)";

/// The `status` column. It is read in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE", try_from = "String")]
pub enum EventStatus {
    /// Still to be delivered somewhere.
    Pending,
    /// Out of attempts at a destination.
    Dead,
    /// Acknowledged by its destinations.
    Processed,
    /// Given up, by an operator or on purpose by a route.
    Discarded,
}

/// Which events. An event must meet every part that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Any of these IDs. An empty list is refused: a caller that found no IDs does not mean all of them.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "never_null")]
    pub ids: Option<Vec<Uuid>>,
    /// This status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<EventStatus>,
    /// This event type, in which `*` stands for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_type: Option<String>,
    /// This aggregate type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_type: Option<String>,
    /// This aggregate ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_id: Option<String>,
    /// Held or DEAD at this destination or, once finished, delivered to it. An action touches no other destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// Held or DEAD on the way to this topic. The history keeps no topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// Held or DEAD on a route with this owner. The history keeps no owners.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// With this text in the reason for a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Only the events of one group of failures in `status`: `reason` is the whole text, `status` is the status at
    /// that destination, and a `destination`, `topic` or `owner` that is not set means that there is none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
    /// Finished, or if undelivered created, at or after this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Finished, or if undelivered created, before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl EventStatus {
    /// Whether such events are in the history.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Processed | Self::Discarded)
    }
}

impl fmt::Display for EventStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "PENDING",
            Self::Dead => "DEAD",
            Self::Processed => "PROCESSED",
            Self::Discarded => "DISCARDED",
        })
    }
}

impl FromStr for EventStatus {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Pending, Self::Dead, Self::Processed, Self::Discarded]
            .into_iter()
            .find(|status| status.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::config("a status is PENDING, DEAD, PROCESSED or DISCARDED"))
    }
}

impl TryFrom<String> for EventStatus {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Filter {
    pub(crate) fn check(&self) -> Result<()> {
        let fault = if self.ids.as_ref().is_some_and(Vec::is_empty) {
            "`ids` is empty: give at least one, or leave it out"
        } else if [&self.reason, &self.destination, &self.topic, &self.owner].contains(&&Some(String::new())) {
            // An unset shell variable must not widen an action: every reason holds the empty text.
            "a reason, destination, topic or owner to match must not be empty"
        } else if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            "the time range is empty: `since` must be earlier than `until`"
        } else if self.exact && (self.reason.is_none() || self.status.is_none()) {
            "`exact` picks one group of failures: give its status and its whole reason too"
        } else if self.leaves_out_history() && self.status.is_some_and(EventStatus::is_finished) {
            "`topic`, `owner` and `exact` match only PENDING and DEAD events: choose finished ones by type"
        } else {
            return Ok(());
        };
        Err(Error::config(fault))
    }

    /// Whether it asks about what only an outstanding delivery records.
    pub(super) fn leaves_out_history(&self) -> bool {
        self.topic.is_some() || self.owner.is_some() || self.exact
    }

    /// Whether an undelivered event can match only through one of its deliveries.
    fn needs_delivery(&self) -> bool {
        self.destination.is_some() || self.reason.is_some() || self.leaves_out_history()
    }

    /// The part of the aggregate that the indexes can test without visiting a row.
    pub(super) fn aggregate_key(&self, schema: &Schema) -> String {
        let Some(id) = &self.aggregate_id else { return "true".to_owned() };
        let aggregate_type = literal(self.aggregate_type.as_deref().unwrap_or_default());
        let key = format!(r#""{schema}".aggregate_key({aggregate_type}, {})"#, literal(id));
        match self.aggregate_type {
            Some(_) => format!("e.aggregate_key = {key}"),
            None => format!("e.aggregate_key BETWEEN ({key} & -4294967296) AND ({key} | 4294967295)"),
        }
    }

    pub(super) fn time_range(&self, time: &str) -> String {
        all([
            self.since.map(|since| format!("{time} >= '{since}'")),
            self.until.map(|until| format!("{time} < '{until}'")),
        ])
    }

    /// All but the IDs, for a row that is undelivered.
    pub(super) fn on_undelivered(&self, schema: &Schema) -> String {
        let delivery = self.needs_delivery().then(|| self.has_delivery(schema, &self.on_delivery()));
        all([Some(self.on_any()), Some(self.time_range("e.created_at")), delivery])
    }

    /// All but the IDs and the time range, for a row of the history.
    pub(super) fn on_finished(&self) -> String {
        let delivered = self.destination.as_deref().map(|name| format!("{} = ANY (e.delivered_to)", literal(name)));
        all([Some(self.on_any()), delivered, self.has_reason("e.last_error")])
    }

    /// Whether the event has a delivery `d`, at the chosen destination if there is one, that meets `condition`.
    pub(super) fn has_delivery(&self, schema: &Schema, condition: &str) -> String {
        let there = all([self.destination.as_deref().map(|name| format!("d.destination = {}", literal(name)))]);
        // Not EXISTS, which the planner may turn into a pass over the whole table.
        format!(
            r#"(SELECT true FROM "{schema}".outstanding(e.id, e.seq, e.stage, e.waiting_for, e.last_error, e.attempts, e.reroute_at) d
                WHERE ({there} AND {condition}) IS TRUE LIMIT 1)"#
        )
    }

    /// The condition on the deliveries `d` that an action may touch. `None` when it is for whole events.
    pub(super) fn picks_deliveries(&self) -> Option<String> {
        let only_dead = (self.status == Some(EventStatus::Dead)).then(|| "d.next_try_at = 'infinity'".to_owned());
        (self.needs_delivery() || only_dead.is_some()).then(|| all([Some(self.on_delivery()), only_dead]))
    }

    /// The condition on a delivery `d`.
    fn on_delivery(&self) -> String {
        let dead = self.status == Some(EventStatus::Dead);
        let equals = |column: &str, wanted: &Option<String>| {
            let wanted = wanted.as_deref().or(self.exact.then_some(""))?;
            Some(format!("coalesce(d.{column}, '') = {}", literal(wanted)))
        };
        all([
            (self.exact || dead).then(|| format!("(d.next_try_at = 'infinity') = {dead}")),
            equals("destination", &self.destination),
            equals("topic", &self.topic),
            equals("owner", &self.owner),
            if self.exact { equals("reason", &self.reason) } else { self.has_reason("d.reason") },
        ])
    }

    /// The status that the event itself must have. One that is DEAD somewhere can still be PENDING elsewhere.
    pub(super) fn event_status(&self) -> Option<EventStatus> {
        self.status.filter(|status| !(self.exact && *status == EventStatus::Pending))
    }

    fn has_reason(&self, column: &str) -> Option<String> {
        self.reason.as_deref().map(|text| format!("strpos({column}, {}) > 0", literal(text)))
    }

    fn on_any(&self) -> String {
        let like = |glob: &str| glob.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_").replace('*', "%");
        all([
            self.event_status().map(|status| format!("e.status = '{status}'")),
            self.event_type.as_deref().map(|glob| format!("e.event_type LIKE {}", literal(&like(glob)))),
            self.aggregate_type.as_deref().map(|name| format!("e.aggregate_type = {}", literal(name))),
            self.aggregate_id.as_deref().map(|id| format!("e.aggregate_id = {}", literal(id))),
        ])
    }
}

/// Some languages write an empty list as `null`, which must not come to mean any ID.
fn never_null<'de, D: Deserializer<'de>>(ids: D) -> Result<Option<Vec<Uuid>>, D::Error> {
    Vec::deserialize(ids).map(Some)
}

fn all(conditions: impl IntoIterator<Item = Option<String>>) -> String {
    conditions.into_iter().flatten().reduce(|left, right| format!("{left} AND {right}")).unwrap_or("true".to_owned())
}
