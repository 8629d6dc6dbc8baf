//! From an event to its destinations and topic.

use std::{
    collections::BTreeSet,
    fmt::Write,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use globset::{Glob, GlobMatcher};

use crate::{
    Error, Event, Result, config,
    wire::{Envelope, Format, Key},
};

/// What to do about an event that no route matches.
pub(crate) const UNROUTED_REMEDY: &str = "add one, with `to = []` to drop it";

/// The routes of a configuration, checked and ready to match.
#[derive(Debug)]
pub struct Router {
    routes: Vec<Arc<Route>>,
    fingerprint: String,
    /// All that decides where an event goes and in what form, with the defaults filled in.
    effect: serde_json::Value,
}

/// Where the events that match a route go.
#[derive(Debug)]
pub struct Route {
    /// `None` matches every event, without the cost of a pattern.
    matcher: Option<GlobMatcher>,
    topic: Vec<Part>,
    /// Positions in the list of names that the router was built with.
    pub destinations: Vec<usize>,
    /// Who to ask about these events.
    pub owner: Option<Arc<str>>,
    /// Whether an event waits for the earlier ones of its aggregate.
    pub ordered: bool,
    /// How its events are wrapped.
    pub envelope: Arc<Envelope>,
}

#[derive(Debug, serde::Serialize)]
enum Part {
    Text(String),
    AggregateType,
    EventType,
    SchemaVersion,
}

impl Router {
    /// Checks `routes` against the names of the destinations.
    ///
    /// # Errors
    /// When a route is not valid, or there is none and not exactly one destination.
    pub fn new(routes: &[config::Route], destinations: &[String]) -> Result<Self> {
        let plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if let Some(name) = destinations.iter().find(|name| !plain(name) || !(1..=64).contains(&name.len())) {
            let rule = "use 1 to 64 letters, digits, dots, hyphens and underscores";
            return Err(Error::config(format!("the destination name `{name}` is not valid: {rule}")));
        }
        let routes = match (routes, destinations) {
            (_, []) => {
                let fix = "pass --to URL, or add [destinations.NAME] to a file given with --config";
                return Err(Error::config("no destination is configured").with_remedy(fix));
            }
            ([], [only]) => &[config::Route::new("*", [only])],
            ([], _) => {
                return Err(Error::config("with several destinations, add [[routes]] to say what goes where"));
            }
            _ => routes,
        };
        let mut hasher = DefaultHasher::new();
        serde_json::json!(routes).to_string().hash(&mut hasher);
        let compile = |(number, route): (usize, &config::Route)| {
            Route::new(route, destinations)
                .map(Arc::new)
                .map_err(|cause| Error::config(format!("route {number} (events = \"{}\"): {cause}", route.events)))
        };
        let compiled: Vec<_> = (1..).zip(routes).map(compile).collect::<Result<_>>()?;
        let effect = |(given, route): (&config::Route, &Arc<Route>)| {
            let (to, Envelope { format, key, source }) = (BTreeSet::from_iter(&given.to), &*route.envelope);
            serde_json::json!([given.events, to, route.topic, route.ordered, format, key, source])
        };
        let effect = routes.iter().zip(&compiled).map(effect).collect();
        Ok(Self { routes: compiled, fingerprint: format!("{:016x}", hasher.finish()), effect })
    }

    /// The first route that matches.
    pub fn route(&self, event_type: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.matcher.as_ref().is_none_or(|matcher| matcher.is_match(event_type)))
    }

    /// The topics at `destination` that are the same for every event of their route.
    pub(crate) fn fixed_topics(&self, destination: usize) -> impl Iterator<Item = String> {
        let routes = self.routes.iter().filter(move |route| route.destinations.contains(&destination));
        let fixed = routes.filter(|route| route.topic.iter().all(|part| matches!(part, Part::Text(_))));
        fixed.map(|route| route.topic(&Event::default()))
    }

    /// The same for routers that send every event to the same place in the same form.
    pub(crate) fn effect(&self) -> &serde_json::Value {
        &self.effect
    }

    /// The same for routers of one release that route alike.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}

impl Route {
    fn new(route: &config::Route, names: &[String]) -> Result<Self, String> {
        let mut destinations = Vec::new();
        for name in &route.to {
            let position = names.iter().position(|known| known == name);
            let position =
                position.ok_or_else(|| format!("`{name}` is not a destination; there are: {}", names.join(", ")))?;
            if !destinations.contains(&position) {
                destinations.push(position);
            }
        }
        let (default_topic, default_key) = match route.format {
            Format::Debezium => ("outbox.event.{aggregate_type}", Key::AggregateId),
            Format::Native | Format::CloudEvents => ("outbox.{aggregate_type}", Key::EventId),
        };
        if route.source.as_ref().is_some_and(|source| source.is_empty() || route.format != Format::CloudEvents) {
            return Err("`source` must not be empty, and needs format = \"cloudevents\"".into());
        }
        let glob = Glob::new(&route.events).map_err(|error| error.kind().to_string())?;
        let key = route.key.unwrap_or(default_key);
        Ok(Self {
            matcher: (route.events != "*").then(|| glob.compile_matcher()),
            topic: parse_topic(route.topic.as_deref().unwrap_or(default_topic))?,
            destinations,
            owner: route.owner.as_deref().map(Into::into),
            ordered: route.ordered,
            envelope: Arc::new(Envelope { format: route.format, key, source: route.source.clone() }),
        })
    }

    /// The topic of `event`.
    pub fn topic(&self, event: &Event) -> String {
        let mut topic = String::new();
        self.write_topic(event, &mut topic);
        topic
    }

    /// The same, appended to `topic`.
    pub(crate) fn write_topic(&self, event: &Event, topic: &mut String) {
        for part in &self.topic {
            match part {
                Part::Text(text) => topic.push_str(text),
                Part::AggregateType => topic.push_str(&event.aggregate_type),
                Part::EventType => topic.push_str(&event.event_type),
                Part::SchemaVersion => drop(write!(topic, "{}", event.schema_version)),
            }
        }
    }
}

/// `{{` and `}}` stand for braces, as a Redis Cluster hash tag needs.
fn parse_topic(mut template: &str) -> Result<Vec<Part>, String> {
    if template.is_empty() {
        return Err("`topic` is empty".into());
    }
    let mut parts = Vec::new();
    while let Some(brace) = template.find(['{', '}']) {
        parts.push(Part::Text(template[..brace].to_owned()));
        let tokens = [
            ("{aggregate_type}", Part::AggregateType),
            ("{event_type}", Part::EventType),
            ("{schema_version}", Part::SchemaVersion),
            ("{{", Part::Text("{".into())),
            ("}}", Part::Text("}".into())),
        ];
        let (rest, part) =
            tokens.into_iter().find_map(|(token, part)| Some((template[brace..].strip_prefix(token)?, part))).ok_or(
                "`topic` may use only {aggregate_type}, {event_type} and {schema_version}; double a brace to keep it",
            )?;
        parts.push(part);
        template = rest;
    }
    parts.push(Part::Text(template.to_owned()));
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn router(routes: &str) -> Result<Router> {
        Router::new(&routes.parse::<config::Config>()?.routes, &["a".into(), "b".into()])
    }

    #[test]
    fn the_first_match_wins() {
        let router = router(
            r#"routes = [
                { events = "order.*", to = ["b", "a", "b"], topic = "{{x}}.{event_type}.v{schema_version}" },
                { events = "order.placed", to = [] },
            ]"#,
        )
        .unwrap();
        let event = Event { event_type: "order.placed".into(), schema_version: 2, ..Event::default() };
        let route = router.route(&event.event_type).unwrap();
        assert_eq!((&route.destinations[..], &*route.topic(&event)), (&[1, 0][..], "{x}.order.placed.v2"));
        assert!(router.route("order.a/b\nc").is_some());
        assert!(router.route("invoice.sent").is_none());
    }

    #[test]
    fn mistakes_are_named() {
        for (routes, cause) in [
            ("", "add [[routes]]"),
            (r#"routes = [{ to = ["c"] }]"#, "`c` is not a destination"),
            (r#"routes = [{ to = ["a"], topic = "{aggregate_id}" }]"#, "may use only"),
            (r#"routes = [{ to = ["a"], events = "[" }]"#, "unclosed"),
        ] {
            let message = router(routes).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
