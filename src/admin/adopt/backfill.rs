//! Which of the rows that the table already has are to become events, and in what order.

use super::{
    Options, Question,
    mapping::{Mapping, Part, Source},
    marker::{self, Marker},
    probe::{Probe, invalid},
    table::Kind,
    tidy::Tidy,
};
use crate::{
    Error, Result,
    db::literal,
    store::adoption::{Adoption, Stage},
};

/// Without an ID, old rows cannot be told from new ones, so writers wait while they are copied.
const MOST_ROWS_WITH_NO_ID: u64 = 10_000;

#[derive(Default)]
pub(super) struct Backfill {
    /// The condition on the rows to copy, besides `--where`.
    pub rows: Option<String>,
    /// The same for people, or why there are none.
    pub description: String,
    pub order: String,
    /// Whether, once it is done, every undelivered row has become an event.
    pub complete: bool,
    /// Otherwise, a condition on rows that all have.
    pub forwarded: Option<String>,
    /// How many rows the old dispatcher gave up on. They stay where they are.
    pub given_up: u64,
}

/// What is known about the rows, apart from the mapping.
#[derive(Default)]
pub(super) struct Evidence {
    /// Why it is not certain which rows are undelivered, and the likeliest condition.
    pub unclear: Option<(String, Option<String>)>,
    /// A condition from `--undelivered` that describes only the backlog.
    pub backlog: Option<String>,
    /// Whether `--undelivered` has changed the stored marker.
    pub new_marker: bool,
}

impl Backfill {
    pub async fn plan(
        probe: Probe<'_>,
        mapping: &Mapping,
        options: &Options,
        earlier: Option<&Adoption>,
        evidence: Evidence,
        questions: &mut Vec<Question>,
    ) -> Result<Self> {
        let intact = earlier.filter(|earlier| earlier.gap.is_none() && earlier.stage != Stage::Copying);
        let mut plan = Self {
            complete: intact.is_some_and(|earlier| earlier.complete),
            forwarded: intact.and_then(|earlier| earlier.undelivered.clone()),
            order: mapping.order_by.clone().unwrap_or_else(|| order(probe, mapping)),
            ..Self::default()
        };
        let asked = options.backfill == Some(true);
        let described = mapping.marker.as_ref().map_or("in the table".to_owned(), |marker| format!("where {marker}"));
        match (earlier, evidence.backlog) {
            _ if options.backfill == Some(false) => return Ok(plan.without_rows("--no-backfill")),
            (_, Some(backlog)) if plan.forwarded.as_ref() != Some(&backlog) => {
                plan.description = format!("where {backlog}");
                plan.rows = Some(format!("({backlog}\n)"));
                plan.forwarded = Some(backlog);
            }
            (None, _) if !asked && evidence.unclear.is_some() && probe.any("true").await? => {
                questions.extend(ask_which(probe, mapping, evidence.unclear).await?);
                return Ok(plan.without_rows("not yet chosen"));
            }
            (earlier, None) if earlier.is_none() || evidence.new_marker || asked && !plan.complete => {
                (plan.rows, plan.description, plan.complete) = (Some(undelivered(mapping)), described, true);
            }
            (Some(earlier), _) if intact.is_none() => {
                let mut conditions = Vec::from_iter(earlier.backfill.clone());
                if earlier.gap.is_some() {
                    conditions.push(missed(probe, mapping, earlier, questions).await?);
                }
                plan.rows = Some(format!("(({}\n))", conditions.join("\n) OR (")));
                plan.description = "that may have been missed; those that the outbox has are not sent again".to_owned();
                (plan.complete, plan.forwarded) = (earlier.complete, earlier.undelivered.clone());
            }
            // Another backfill would resend whatever retention has forgotten.
            _ => return Ok(plan.without_rows("the table is adopted already")),
        }
        plan.count(probe, mapping, questions).await?;
        Ok(plan)
    }

    fn without_rows(self, reason: &str) -> Self {
        Self { description: format!("none: {reason}"), ..self }
    }

    /// The condition on the rows to copy, with `--where`.
    pub fn condition(&self, mapping: &Mapping) -> String {
        filtered(mapping, self.rows.as_deref().unwrap_or("false"))
    }

    /// The condition on the rows that are events once it is done. Only those are ever marked or deleted.
    pub fn tidy_condition(&self, mapping: &Mapping) -> Option<String> {
        let known = [self.complete.then(|| undelivered(mapping)), self.forwarded.clone(), self.rows.clone()];
        let known: Vec<_> = known.into_iter().flatten().collect();
        (!known.is_empty()).then(|| filtered(mapping, &format!("({}\n)", known.join("\n) OR ("))))
    }

    /// Counts the rows, which also finds a mistake in the user's SQL before anything has changed.
    async fn count(&mut self, probe: Probe<'_>, mapping: &Mapping, questions: &mut Vec<Question>) -> Result<()> {
        let (source, condition, order) = (probe.source(), self.condition(mapping), &self.order);
        let sorted = format!("ARRAY(SELECT 1 FROM {source} ORDER BY {order}\n LIMIT 0)");
        probe.attempt::<Vec<u8>>(&sorted).await?.map_err(|cause| invalid("--order-by", &cause))?;
        let given_up = mapping.marker.as_ref().and_then(Marker::given_up).unwrap_or_else(|| "false".to_owned());
        let counts = format!(
            "SELECT ARRAY[count(*) FILTER (WHERE {condition}), count(*) FILTER (WHERE {given_up} AND NOT ({condition}))] FROM {source}"
        );
        let count: u64;
        (count, self.given_up) =
            probe.attempt(&counts).await?.map_err(|cause| invalid("--undelivered or --where", &cause))?;
        self.description = format!("{count} rows {}", self.description);
        if count > MOST_ROWS_WITH_NO_ID && !mapping.parts.contains_key(&Part::Id) {
            return Err(Error::config("a backfill this large needs an ID to tell old rows from new ones")
                .with_remedy("pass --id, or --no-backfill"));
        }
        if count > 1 && questions.is_empty() && order_is_lost(probe, mapping, &condition).await? {
            let text = "updates have hidden the order in which some rows of one aggregate were written: pass --order-by \
                        with a column that tells, or accept this estimate";
            questions.push(Question::new(text.to_owned(), ["--order-by", &self.order]));
        }
        Ok(())
    }
}

fn undelivered(mapping: &Mapping) -> String {
    mapping.marker.as_ref().map_or("true".to_owned(), |marker| marker.sql(""))
}

fn filtered(mapping: &Mapping, condition: &str) -> String {
    match &mapping.filter {
        Some(filter) => format!("({condition}) AND ({filter}\n)"),
        None => format!("({condition})"),
    }
}

async fn ask_which(
    probe: Probe<'_>,
    mapping: &Mapping,
    unclear: Option<(String, Option<String>)>,
) -> Result<Option<Question>> {
    let Some((reason, likely)) = unclear else { return Ok(None) };
    let count: u64 = probe.value(&format!("SELECT count(*) FROM {}", probe.source())).await?;
    let (details, likeliest) = marker::likely_columns(probe, mapping).await?;
    let text = format!(
        "the table has {count} rows, and {reason}: pass --undelivered with a condition, --backfill to send them all, \
         or --no-backfill to send none"
    );
    let question = match likely.or(likeliest) {
        Some(condition) => Question::new(text, ["--undelivered", &condition]),
        None => Question::new(text, ["--backfill"]),
    };
    Ok(Some(Question { details, ..question }))
}

/// The condition on the undelivered rows that were written during a gap. The copy leaves out those that the outbox
/// has, so the doubt is only about old rows whose events it may have purged.
async fn missed(
    probe: Probe<'_>,
    mapping: &Mapping,
    earlier: &Adoption,
    questions: &mut Vec<Question>,
) -> Result<String> {
    let mut condition = undelivered(mapping);
    let since = earlier.healthy_xid.as_ref().filter(|_| earlier.same_table);
    if let Some(xid) = since {
        // The lower bound leaves out rows so old that their transaction IDs have wrapped around.
        condition += &format!(" AND age(xmin) BETWEEN -100000000 AND age({}::xid)", literal(xid));
    }
    let leaves_a_trace = match mapping.tidy {
        Tidy::Keep => false,
        Tidy::Mark(_) => mapping.marker.is_some(),
        Tidy::Delete => true,
    };
    let has_id = mapping.parts.contains_key(&Part::Id);
    if earlier.complete && (leaves_a_trace || earlier.remembered && has_id) {
        return Ok(condition);
    }
    let created = mapping.column(probe.table, Part::CreatedAt).zip(earlier.healthy_at.as_ref());
    let recent = created.map(|(column, time)| format!("{} >= '{time}'::timestamptz - interval '1 min'", column.sql));
    let doubtful = match &recent {
        Some(recent) if has_id => format!("({recent}) IS NOT TRUE"),
        None if has_id && since.is_some() => return Ok(condition),
        _ => "true".to_owned(),
    };
    if probe.any(&format!("{condition} AND {doubtful}")).await? {
        let text = "some rows may have been missed, or may be older ones that the outbox does not remember: pass \
                    --undelivered with a condition that picks the missed ones, --backfill to send every undelivered row \
                    that it does not remember, or --no-backfill to send none"
            .to_owned();
        questions.push(match (recent, &mapping.marker) {
            (Some(recent), Some(_)) => {
                Question::new(text, ["--undelivered", &format!("{} AND {recent}", undelivered(mapping))])
            }
            (Some(recent), None) => Question::new(text, ["--undelivered", &recent]),
            (None, _) => Question::new(text, ["--backfill"]),
        });
    }
    Ok(condition)
}

/// A column that numbers the rows as they are written.
fn counter(probe: Probe<'_>, mapping: &Mapping) -> Option<String> {
    let id = mapping.column(probe.table, Part::Id).filter(|id| id.kind() == Kind::Integer);
    probe.table.columns.iter().find(|column| column.counter).or(id).map(|column| column.sql.clone())
}

fn creation_time(probe: Probe<'_>, mapping: &Mapping) -> Option<String> {
    match mapping.parts.get(&Part::CreatedAt)? {
        Source::Expression { sql, .. } => Some(format!("({sql}\n)")),
        source => source.column(probe.table).map(|column| column.sql.clone()),
    }
}

/// The best evidence of the order in which the rows were written.
fn order(probe: Probe<'_>, mapping: &Mapping) -> String {
    counter(probe, mapping).unwrap_or_else(|| {
        // One transaction's rows share a time. Among them the transaction, the command and the place on disk tell, but
        // an update changes all three, so a row that the dispatcher has tried is taken to be ahead of the others.
        let is_attempts = "attempts attemptcount retries retrycount";
        let attempts = probe.table.columns.iter().find(|c| c.is_named(is_attempts) && c.kind() == Kind::Integer);
        let tried = attempts.map(|column| format!("{} DESC NULLS LAST", column.sql));
        let physical = "age(xmin) DESC, cmin::text::bigint, ctid".to_owned();
        creation_time(probe, mapping).into_iter().chain(tried).chain([physical]).collect::<Vec<_>>().join(", ")
    })
}

/// Whether two rows of one aggregate have only their transactions to order them, in a table that has been updated.
async fn order_is_lost(probe: Probe<'_>, mapping: &Mapping, condition: &str) -> Result<bool> {
    let Some(aggregate) = mapping.parts.get(&Part::AggregateId) else { return Ok(false) };
    let is_known = mapping.order_by.is_some() || counter(probe, mapping).is_some() || !probe.table.updated;
    if is_known || *aggregate == Source::Unordered {
        return Ok(false);
    }
    let ties = format!(
        "EXISTS (SELECT FROM {} WHERE {condition} GROUP BY concat(ROW({}, {})) HAVING min(age(xmin)) <> max(age(xmin)))",
        probe.source(),
        super::functions::text(probe.table, mapping, aggregate, ""),
        creation_time(probe, mapping).unwrap_or_else(|| "NULL".to_owned()),
    );
    // A row on which the aggregate's expression fails is kept, and takes no place in any order.
    Ok(probe.attempt(&ties).await?.unwrap_or(false))
}
