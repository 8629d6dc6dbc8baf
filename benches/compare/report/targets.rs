//! The targets, each with whether it is met. One whose figures are missing is left out.

use super::number;
use crate::{
    cases::{
        NO_SNAPSHOT, OLD_SNAPSHOT, PLAIN,
        fan_out::{CATCHING_UP, HEALTHY},
        isolation::TROUBLES,
        long_writers::LONG,
    },
    drain::Contender,
    results::{Key, Origin, Results},
    support::Kind,
};

const OURS: &str = Contender::Outboxd.name();
const DEBEZIUM: &str = Contender::Debezium.name();

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}
use Bound::{AtLeast, AtMost};

struct Targets<'a, F> {
    results: &'a Results,
    is_shown: F,
    rows: Vec<Vec<String>>,
}

pub fn table(results: &Results, is_shown: impl Fn(&Origin) -> bool) -> String {
    let mut targets = Targets { results, is_shown, rows: Vec::new() };
    for group in [Targets::rates, Targets::latencies, Targets::memory, Targets::conditions, Targets::isolation] {
        Kind::ALL.into_iter().for_each(|broker| group(&mut targets, broker));
    }
    targets.calls();
    let mut table = super::table("Targets", &["Figure", "Measured", "Target", "Result"], &targets.rows);
    if table.contains('†') {
        table += "† The two sides were measured in separate calls of `scripts/bench`.\n\n";
    }
    table
}

impl<F: Fn(&Origin) -> bool> Targets<'_, F> {
    fn rates(&mut self, broker: Kind) {
        let on = broker.title();
        let mut rate = |what: &str, case: &str, who: &str, rival: &str, least: f64| {
            self.ratio(&format!("{on}: {what}"), "rate", [case, on, who], [case, on, rival], AtLeast(least));
        };
        if broker == Kind::RabbitMq {
            rate("drain rate, to Debezium's", "drain", OURS, DEBEZIUM, 1.0);
            rate("drain rate, to the broker's limit", "drain", OURS, Contender::Limit.name(), 0.85);
        } else {
            rate("drain rate, to Debezium's", "drain", OURS, DEBEZIUM, 2.0);
            rate("drain rate with no history, to Debezium's", "drain", Contender::NoHistory.name(), DEBEZIUM, 3.0);
            rate("drain rate, to the textbook dispatcher's", "textbook", OURS, Contender::Textbook.name(), 5.0);
        }
        rate("rate with 1 KB payloads, to Debezium's", "1 KB", OURS, DEBEZIUM, 1.0);
        rate("rate with 16 KB payloads, to Debezium's", "16 KB", OURS, DEBEZIUM, 1.0);
        if broker == Kind::Redis {
            rate("rate of one hot aggregate, to Debezium's", "hot", OURS, DEBEZIUM, 1.0);
        }
    }

    fn latencies(&mut self, broker: Kind) {
        let on = broker.title();
        for load in ["100/s", "2000/s"] {
            for (what, figure, most) in [("p50", "p50_ms", 0.5), ("p99", "p99_ms", 1.0), ("CPU", "cpu", 1.0)] {
                let label = format!("{on}: {what} at {load}, to Debezium's");
                self.ratio(&label, figure, [load, on, OURS], [load, on, DEBEZIUM], AtMost(most));
            }
        }
        self.at_most(&format!("{on}: first event after a silence"), "first_ms", ["idle", on, OURS], 100.0, " ms");
        self.at_most(&format!("{on}: idle CPU, relay and database"), "cpu", ["idle", on, OURS], 1.0, "%");
    }

    fn memory(&mut self, broker: Kind) {
        let on = broker.title();
        let (ours, theirs) = (["drain", on, OURS], ["drain", on, DEBEZIUM]);
        self.ratio(&format!("{on}: Debezium's peak memory, to outboxd's"), "peak_mb", theirs, ours, AtLeast(20.0));
        let limits = [
            ("drain", OURS, "draining", 48.0),
            ("textbook", OURS, "against the textbook dispatcher", 64.0),
            ("waiting", OURS, "with the large table waiting", 48.0),
            ("waiting", "outboxd, to the end", "draining the whole large table", 48.0),
            ("one down", CATCHING_UP, "after an outage", 48.0),
            ("16 KB", OURS, "with 16 KB payloads", 128.0),
            ("512 KB", OURS, "with 512 KB payloads", 128.0),
        ];
        for (case, who, when, most) in limits {
            self.at_most(&format!("{on}: peak memory {when}"), "peak_mb", [case, on, who], most, " MB");
        }
    }

    fn conditions(&mut self, broker: Kind) {
        let on = broker.title();
        let conditions = [
            ("history", "with a large history", 0.85),
            ("waiting", "with the large table waiting", 0.85),
            ("snapshot", "under an old snapshot", 0.85),
            ("held", "with events held behind a DEAD one", 0.85),
        ];
        for (case, when, least) in conditions {
            let label = |what: &str| format!("{on}: {what} {when}, to the plain one");
            self.ratio(&label("rate"), "rate", [case, on, OURS], [case, on, PLAIN], AtLeast(least));
            self.ratio(&label("p50"), "p50_ms", [case, on, OURS], [case, on, PLAIN], AtMost(2.0));
            self.ratio(&label("p99"), "p99_ms", [case, on, OURS], [case, on, PLAIN], AtMost(2.0));
        }
        for (replicas, count) in [("3", 3.0), ("20", 20.0)] {
            let (many, one) = (["replicas", on, replicas], ["replicas", on, "1"]);
            let label = |what: &str| format!("{on}: {what} {replicas} replicas, to that with one");
            self.ratio(&label("rate with"), "rate", many, one, AtLeast(1.0));
            self.ratio(&label("idle database CPU with"), "database_cpu", many, one, AtMost(count));
        }
        // The first quarter is left to filling the history and the caches.
        for (what, figure) in [("table size", "tables_mb"), ("memory", "resident_mb"), ("p50", "p50_ms")] {
            let label = format!("{on}: {what} in the last quarter of a long run, to the second");
            self.ratio(&label, figure, ["soak", on, "quarter 4"], ["soak", on, "quarter 2"], AtMost(1.2));
        }
    }

    fn isolation(&mut self, broker: Kind) {
        let on = broker.title();
        for (case, row, when) in [
            ("one slow", HEALTHY, "while another destination is slow"),
            ("one down", HEALTHY, "while another destination is down"),
            ("one down", CATCHING_UP, "catching up after its outage"),
        ] {
            let label = format!("{on}: rate {when}, to the plain one");
            self.ratio(&label, "rate", [case, on, row], [case, on, PLAIN], AtLeast(0.7));
        }
        for (trouble, _) in TROUBLES.iter().filter(|(_, kind)| *kind == broker) {
            let (behind, key) = (trouble.name(), ["isolation", on, trouble.name()]);
            self.at_most(&format!("{on}: an event's wait behind {behind}"), "wait_ms", key, trouble.target_ms(), " ms");
            self.at_most(&format!("{on}: database CPU while {behind} wait"), "waiting_cpu", key, 10.0, "%");
        }
        self.at_most(&format!("{on}: p99 with long writers"), "p99_ms", ["long-writers", on, LONG], 1000.0, " ms");
        let holds = |row| ["released-holds", on, row];
        let label = format!("{on}: CPU after released holds under an old snapshot, to that without");
        self.ratio(&label, "cpu", holds(OLD_SNAPSHOT), holds(NO_SNAPSHOT), AtMost(2.0));
    }

    fn calls(&mut self) {
        let writers = |statement| ["writers", "32 writers", statement];
        let label = "Commits of 32 writers, to those into a plain table";
        self.ratio(label, "rate", writers("INSERT"), writers("plain table"), AtLeast(0.75));
        let label = "Commits into an adopted table, to those into the same table before";
        self.ratio(label, "rate", writers("own table, adopted"), writers("own table"), AtLeast(0.6));
        self.at_most("A backfill of a million rows", "ms", ["bulk", "1000000 events", "adopt"], 20_000.0, " ms");

        let is_probe = |command: &str| matches!(command, "status" | "GET /metrics");
        for (what, probes, most) in [("`status` and a scrape", true, 100.0), ("the other commands", false, 1000.0)] {
            let slowest = (self.results.series.iter())
                .filter(|series| series.key[0] == "commands" && series.key[1] != "small")
                .filter(|series| is_probe(&series.key[2]) == probes)
                .max_by(|a, b| a.median("ms").partial_cmp(&b.median("ms")).unwrap_or(std::cmp::Ordering::Equal));
            if let Some(series) = slowest {
                let key = series.key.each_ref().map(String::as_str);
                self.at_most(&format!("The slowest of {what} (`{}`; {})", key[2], key[1]), "ms", key, most, " ms");
            }
        }
    }

    fn ratio(&mut self, label: &str, figure: &str, over: Key, under: Key, bound: Bound) {
        let (Some(over), Some(under)) = (self.results.get(over), self.results.get(under)) else { return };
        let Some((a, b)) = over.median(figure).zip(under.median(figure)) else { return };
        if (self.is_shown)(&over.origin) || (self.is_shown)(&under.origin) {
            self.add(&format!("{label}{}", if over.origin == under.origin { "" } else { " †" }), "", a / b, "×", bound);
        }
    }

    fn at_most(&mut self, label: &str, figure: &str, key: Key, most: f64, unit: &str) {
        let series = self.results.get(key).filter(|series| (self.is_shown)(&series.origin));
        if let Some((series, value)) = series.and_then(|series| Some((series, series.median(figure)?))) {
            self.add(label, if series.is_over(figure) { "over " } else { "" }, value, unit, AtMost(most));
        }
    }

    fn add(&mut self, label: &str, over: &str, value: f64, unit: &str, bound: Bound) {
        let (target, met) = match bound {
            AtLeast(least) => (format!("at least {}{unit}", number(least)), value >= least),
            AtMost(most) => (format!("at most {}{unit}", number(most)), value <= most),
        };
        let result = if met { "met" } else { "**missed**" };
        self.rows.push(vec![label.into(), format!("{over}{}{unit}", number(value)), target, result.into()]);
    }
}
