//! Results as Markdown, and the page in the docs.

mod chart;
mod targets;

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::results::{Origin, Results, Sample, Series};

/// Every figure, in the order of the tables' columns, with its heading.
const FIGURES: [(&str, &str); 22] = [
    ("rows", "Rows"),
    ("events", "Events"),
    ("seconds", "Seconds"),
    ("rate", "Per second"),
    ("load", "Written per second"),
    ("p50_ms", "p50, ms"),
    ("p99_ms", "p99, ms"),
    ("first_ms", "First event, ms"),
    ("wait_ms", "Longest wait, ms"),
    ("ms", "ms"),
    ("repeats", "Repeats"),
    ("threads", "Threads"),
    ("peak_mb", "Peak MB"),
    ("resident_mb", "Memory, MB"),
    ("tables_mb", "Tables, MB"),
    ("relay_us", "Relay µs"),
    ("database_us", "Database µs"),
    ("broker_us", "Broker µs"),
    ("relay_cpu", "Relay CPU %"),
    ("database_cpu", "Database CPU %"),
    ("waiting_cpu", "Database CPU %, median"),
    ("cpu", "Both, CPU %"),
];

/// Each table's title and cases, and the headings of the three parts of a key. An empty one is left out.
const TABLES: [(&str, &[&str], [&str; 3]); 17] = [
    ("Draining a backlog", &["drain"], ["", "Broker", "Contender"]),
    ("Against the textbook dispatcher", &["textbook"], ["", "Broker", "Contender"]),
    ("Commit to consumer", &["100/s", "2000/s"], ["Load", "Broker", "Contender"]),
    ("Larger payloads", &["1 KB", "16 KB", "512 KB"], ["Payload", "Broker", "Contender"]),
    ("One hot aggregate", &["hot"], ["", "Broker", "Contender"]),
    ("After a silence", &["idle"], ["", "Broker", ""]),
    ("Replicas (the CPU percentages are while idle)", &["replicas"], ["", "Broker", "Replicas"]),
    ("Application commits", &["writers"], ["", "", "Statement"]),
    ("Adverse conditions", &["history", "waiting", "snapshot", "held"], ["Case", "Broker", "Measured"]),
    ("Two destinations", &["both healthy", "one slow", "one down"], ["Case", "Broker", "Measured"]),
    ("A healthy event behind trouble", &["isolation"], ["", "Its broker", "Behind"]),
    ("200 writers, with the relay 30 ms from the database", &["long-writers"], ["", "Broker", "Transactions"]),
    ("Light load after many holds were released", &["released-holds"], ["", "Broker", "With"]),
    ("Steady load with retention", &["soak"], ["", "Broker", "Period"]),
    ("Calls", &["calls"], ["", "Input", "Call"]),
    ("Commands and pages", &["commands"], ["", "Table", "Command"]),
    ("Commands on many events", &["bulk"], ["", "Size", "Command"]),
];

/// Three significant digits, or a whole number with separators.
fn number(value: f64) -> String {
    match value {
        ..10.0 if value.fract() != 0.0 => format!("{value:.2}"),
        ..100.0 if value.fract() != 0.0 => format!("{value:.1}"),
        _ => {
            let digits = format!("{value:.0}");
            let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            groups.join(",")
        }
    }
}

pub fn one_line(sample: &Sample) -> String {
    let figures = FIGURES.iter().filter_map(|(name, _)| {
        let over = if sample.0.contains_key(&format!("{name}_over")) { "over " } else { "" };
        Some(format!("{name} {over}{}", number(*sample.0.get(*name)?)))
    });
    figures.collect::<Vec<_>>().join("  ")
}

fn table(title: &str, headings: &[&str], rows: &[Vec<String>]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rows: String = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("### {title}\n\n| {} |\n{}|\n{rows}\n", headings.join(" | "), "|---".repeat(headings.len()))
}

fn cell(series: &Series, figure: &str) -> String {
    let Some(median) = series.median(figure).map(number) else { return String::new() };
    match series.values(figure)[..] {
        [lowest, .., highest] if figure == "rate" => format!("{median} ({} to {})", number(lowest), number(highest)),
        _ if series.is_over(figure) => format!("over {median}"),
        _ => median,
    }
}

/// Everything, or else only the cases that were measured in `latest`.
pub fn markdown(results: &Results, latest: Option<&Origin>) -> String {
    let is_shown = |origin: &Origin| latest.is_none_or(|latest| latest == origin);
    let mut page = targets::table(results, is_shown);
    for (title, cases, parts) in TABLES {
        let in_case = |&case: &&'static str| results.series.iter().filter(move |series| series.key[0] == case);
        let series: Vec<_> = cases.iter().flat_map(in_case).collect();
        if !series.iter().any(|series| is_shown(&series.origin)) {
            continue;
        }
        let figures: Vec<_> =
            FIGURES.iter().filter(|(name, _)| series.iter().any(|series| series.median(name).is_some())).collect();
        let named = || (0..3).filter(|&part| !parts[part].is_empty());
        let headings: Vec<_> = named()
            .map(|part| parts[part])
            .chain(figures.iter().map(|(_, heading)| *heading))
            .chain(["Runs"])
            .collect();
        let row = |series: &&Series| {
            let cells = figures.iter().map(|(name, _)| cell(series, name));
            named().map(|part| series.key[part].clone()).chain(cells).chain([series.runs.len().to_string()]).collect()
        };
        page += &table(title, &headings, &series.iter().map(row).collect::<Vec<_>>());
    }
    if let Some((_, text)) = results.workers.as_ref().filter(|(origin, _)| is_shown(origin)) {
        page += &format!("### Inbox workers\n\n```text\n{}\n```\n\n", text.trim());
    }
    page
}

/// Replaces what lies between the page's two markers, and writes the chart and the raw results beside it.
pub fn publish(results: &Results) -> Result<()> {
    const PAGE: &str = "docs/benchmarks.md";
    const BEGIN: &str = "<!-- Written by scripts/bench --publish -->\n";
    const END: &str = "<!-- End of the figures -->\n";

    let workers = results.workers.iter().map(|(origin, _)| ("workers".to_owned(), origin));
    let origins: Vec<_> =
        results.series.iter().map(|series| (series.key.join(", "), &series.origin)).chain(workers).collect();
    let (_, Origin { machine, .. }) = origins.first().context("there are no results: run scripts/bench")?;
    for (name, origin) in &origins {
        ensure!(origin.publishable, "`{name}` was measured with --debug or --count-only: run it again without");
        ensure!(origin.machine == *machine, "`{name}` was measured on another machine: run it again here");
    }
    let page = fs::read_to_string(PAGE)?;
    let (before, (_, after)) = page
        .split_once(BEGIN)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?)))
        .with_context(|| format!("{PAGE} has lost its markers"))?;
    let figures = format!(
        "\nMeasured on {machine}. [Every run](benchmarks.json).\n\n\
         ![Events per second while draining a backlog](benchmarks.svg)\n\n{}",
        markdown(results, None)
    );
    fs::write(PAGE, format!("{before}{BEGIN}{figures}{END}{after}"))?;
    fs::write("docs/benchmarks.svg", chart::drain_rates(results))?;
    results.save("docs/benchmarks.json".as_ref())
}
