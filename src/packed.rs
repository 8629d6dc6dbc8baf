//! An event as the relay holds it, and the view through which that and an [`Event`] look alike.

use jiff::Timestamp;

use crate::Event;

/// Its names share one allocation: five small ones would each cost a cache miss to make, to read and to free.
#[derive(Default)]
pub(crate) struct PackedEvent {
    pub names: Names,
    pub schema_version: i32,
    pub sequence: i64,
    pub created_at: Option<Timestamp>,
    pub headers: Vec<(String, String)>,
    pub payload: Option<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Names {
    text: String,
    lengths: [usize; 5],
}

/// The fields of an [`Event`], borrowed.
#[derive(Clone, Copy)]
pub(crate) struct EventView<'a> {
    pub id: &'a str,
    pub event_type: &'a str,
    pub aggregate_type: &'a str,
    pub aggregate_id: &'a str,
    pub schema_version: i32,
    pub sequence: Option<i64>,
    pub content_type: &'a str,
    pub created_at: Option<Timestamp>,
    pub headers: &'a [(String, String)],
    pub payload: Option<&'a [u8]>,
}

impl Names {
    pub fn new(id: &str, event_type: &str, aggregate_type: &str, aggregate_id: &str, content_type: &str) -> Self {
        let names = [id, event_type, aggregate_type, aggregate_id, content_type];
        Self { text: names.concat(), lengths: names.map(str::len) }
    }
}

impl PackedEvent {
    pub fn view(&self) -> EventView<'_> {
        let mut rest = self.names.text.as_str();
        let [id, event_type, aggregate_type, aggregate_id, content_type] = self.names.lengths.map(|length| {
            let name;
            (name, rest) = rest.split_at(length);
            name
        });
        EventView {
            id,
            event_type,
            aggregate_type,
            aggregate_id,
            schema_version: self.schema_version,
            sequence: Some(self.sequence),
            content_type,
            created_at: self.created_at,
            headers: &self.headers,
            payload: self.payload.as_deref(),
        }
    }
}

impl Event {
    pub(crate) fn view(&self) -> EventView<'_> {
        EventView {
            id: &self.id,
            event_type: &self.event_type,
            aggregate_type: &self.aggregate_type,
            aggregate_id: &self.aggregate_id,
            schema_version: self.schema_version,
            sequence: self.sequence,
            content_type: &self.content_type,
            created_at: self.created_at,
            headers: &self.headers,
            payload: self.payload.as_deref(),
        }
    }
}

impl<'a> EventView<'a> {
    pub fn header(self, name: &str) -> Option<&'a str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn to_event(self) -> Event {
        Event {
            id: self.id.into(),
            event_type: self.event_type.into(),
            aggregate_type: self.aggregate_type.into(),
            aggregate_id: self.aggregate_id.into(),
            schema_version: self.schema_version,
            sequence: self.sequence,
            content_type: self.content_type.into(),
            created_at: self.created_at,
            headers: self.headers.into(),
            payload: self.payload.map(Into::into),
        }
    }
}
