use super::*;

const FORMATS: [Format; 3] = [Format::Native, Format::Debezium, Format::CloudEvents];
const TRANSPORTS: [Transport; 3] = [Transport::Kafka, Transport::Amqp, Transport::Redis];

fn event() -> Event {
    Event {
        id: "0190aaaa-0000-7000-8000-000000000001".into(),
        event_type: "order.placed".into(),
        aggregate_type: "sales order".into(),
        aggregate_id: "42".into(),
        schema_version: 3,
        sequence: Some(7),
        content_type: "application/json".into(),
        created_at: Some("2026-01-02T03:04:05.678Z".parse().unwrap()),
        headers: owned(&[("id", "own"), ("tenant", "a")]),
        payload: Some(b"{}".to_vec()),
    }
}

fn owned(headers: &[(&str, &str)]) -> Vec<(String, String)> {
    headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn encode(event: &Event, envelope: &Envelope, transport: Transport) -> Vec<(String, String)> {
    let mut headers = Vec::new();
    envelope.headers(event, transport, |name, value| headers.push((name.to_owned(), value.to_owned())));
    headers
}

fn envelope(format: Format) -> Envelope {
    Envelope { format, key: Key::AggregateId, source: None }
}

/// The event as a consumer gets it. AMQP and Redis clients give the headers in no particular order.
fn round_trip(event: &Event, envelope: &Envelope, transport: Transport) -> Event {
    let key = if transport == Transport::Amqp { &event.id } else { envelope.key(event) };
    let mut headers = encode(event, envelope, transport);
    fastrand::shuffle(&mut headers);
    decode(headers, Some(key), event.payload.clone()).unwrap()
}

#[test]
fn no_own_header_wins_over_the_formats_value() {
    let attributes = ["specversion", "id", "source", "type", "subject", "time", "sequence", "aggregatetype"];
    let names = CLOUDEVENTS_PREFIXES.iter().flat_map(|prefix| attributes.map(|name| format!("{prefix}{name}")));
    let names: Vec<String> = names.chain(NATIVE.map(str::to_owned)).chain(["id".to_owned()]).collect();
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sent = event();
        sent.aggregate_id = random.choice(["42", "", &sent.id]).unwrap().to_owned();
        let share = random.choice([0.0, 0.1, 0.5, 1.0]).unwrap();
        let own = names.iter().filter_map(|name| {
            let value = random.choice(["99", "own", &sent.id]).unwrap();
            (random.f32() < share).then(|| (name.clone(), value.to_owned()))
        });
        sent.headers = own.collect();
        let (format, key) = (random.choice(FORMATS).unwrap(), random.choice([Key::EventId, Key::AggregateId]).unwrap());
        let got = round_trip(&sent, &Envelope { format, key, source: None }, random.choice(TRANSPORTS).unwrap());
        if format == Format::Debezium {
            let identity = (&got.id, &got.aggregate_id, &*got.aggregate_type, got.sequence);
            assert_eq!(identity, (&sent.id, &sent.aggregate_id, "", None), "seed {seed}");
        } else {
            assert!(Event { headers: vec![], ..got } == Event { headers: vec![], ..sent }, "seed {seed}");
        }
    }
}

#[test]
fn a_handler_still_sees_the_own_header() {
    let sent = Event { headers: owned(&[("sequence", "99"), ("ce_type", "own")]), ..event() };
    let got = |format| round_trip(&sent, &envelope(format), Transport::Kafka);
    assert_eq!(got(Format::Native).header("ce_type"), Some("own"));
    assert_eq!(got(Format::Debezium).header("sequence"), Some("99"));
    assert_eq!(got(Format::CloudEvents).header("sequence"), Some("99"));
}

#[test]
fn the_cloudevents_sequence_sorts_as_text() {
    let texts = [1, 9, 10, 1000, i64::MAX].map(|sequence| {
        let sent = Event { sequence: Some(sequence), ..event() };
        let headers = encode(&sent, &envelope(Format::CloudEvents), Transport::Kafka);
        headers.into_iter().find(|(name, _)| name == "ce_sequence").unwrap().1
    });
    assert!(texts.is_sorted(), "{texts:?}");
}

#[test]
fn a_counter_gives_way_to_the_idempotency_key() {
    let id_of = |original| {
        let sent = Event { headers: owned(&[(ORIGINAL_ID, original), ("sequence", "1")]), ..event() };
        round_trip(&sent, &envelope(Format::Debezium), Transport::Kafka).id
    };
    assert_eq!((id_of("42"), id_of("cjld2cjxh0000")), (event().id, "cjld2cjxh0000".into()));
}

#[test]
fn another_producers_id_is_scoped_unless_it_is_unique_anyway() {
    let uuid = event().id;
    let read = |headers: &[(&str, &str)]| read("orders", owned(headers), Some("1"), None);
    assert_eq!(read(&[("ce_id", "a:1"), ("ce_source", "urn:shop")]).id, "scoped:urn%3Ashop:a:1");
    assert_eq!(read(&[("ce_id", &uuid), ("ce_source", "urn:shop"), ("id", "own")]).id, uuid);
    assert_eq!(read(&[("id", "cjld2cjxh0000")]).id, "cjld2cjxh0000");
    let counted = read(&[("id", "1")]);
    assert_eq!((&*counted.id, &*counted.aggregate_id, counted.header("id")), ("scoped:orders/1:1", "1", Some("1")));
}

#[test]
fn own_headers_that_clash_are_left_out() {
    let sent =
        Event { headers: owned(&[("Event-Type", "x"), ("key", "x"), ("payload", "x"), ("kept", "x")]), ..event() };
    let names = |transport| -> Vec<String> {
        let headers = encode(&sent, &envelope(Format::Native), transport);
        headers.into_iter().skip(NATIVE.len()).map(|(name, _)| name).collect()
    };
    assert_eq!(names(Transport::Redis), ["kept"]);
    assert_eq!(names(Transport::Kafka), ["key", "payload", "kept"]);
}

#[test]
fn a_key_is_not_an_event_id() {
    assert!(decode(vec![], Some("42"), None).unwrap_err().to_string().contains("no event ID"));
}
