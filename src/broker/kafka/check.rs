//! Whether Kafka's topics exist, and how many brokers stand behind an acknowledgement.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    inspect::{Topic, inspect},
    settings::Kafka,
};
use crate::{
    Result,
    finding::{Finding, Severity, listed},
};

/// What is wrong with a topic, and the fix.
type Fault = (Severity, &'static str, &'static str);

const MISSING: Fault = (
    Severity::Error,
    "missing, or hidden from this login",
    "kafka-topics.sh --bootstrap-server BROKER --create --topic TOPIC --partitions 12 --replication-factor 3 \
     --config min.insync.replicas=2\nor give this login the Write permission on it",
);
const TO_BE_CREATED: Fault = (
    Severity::Warning,
    "missing, so the first event creates it with the broker's defaults, if this login may",
    "create it with the partitions that you want: adding some later breaks order for a moment",
);

pub(crate) async fn check(settings: &Kafka, topics: &BTreeSet<String>) -> Result<Vec<Finding>> {
    let cluster = inspect(settings, topics).await?;
    let absent = if cluster.creates_topics { TO_BE_CREATED } else { MISSING };
    let mut faults: BTreeMap<Fault, Vec<&String>> = BTreeMap::new();
    for name in topics {
        if let Some(fault) = cluster.topics.get(name).map_or(Some(absent), judge) {
            faults.entry(fault).or_default().push(name);
        }
    }
    let finding = |((severity, problem, fix), names): (Fault, Vec<&String>)| {
        severity.finding(format!("topic {}: {problem}", listed(names)), fix)
    };
    Ok(faults.into_iter().map(finding).collect())
}

/// Whether an acknowledgement may rest on one broker, on a topic that keeps the cluster's defaults.
pub(crate) async fn durability(settings: &Kafka) -> Result<Vec<Finding>> {
    let cluster = inspect(settings, &BTreeSet::new()).await?;
    let (problem, fix) = match (cluster.brokers, cluster.min_in_sync) {
        (_, Some(2..)) | (2.., None) => return Ok(Vec::new()),
        (..2, _) => (
            "Kafka has one broker, so acknowledged events can be lost with it",
            "run three, and give topics three replicas and min.insync.replicas=2",
        ),
        _ => (
            "Kafka's default min.insync.replicas is 1, so an acknowledgement may rest on one broker",
            "set it to 2 on the cluster or on each topic; `outboxd doctor` checks the topics",
        ),
    };
    Ok(vec![Severity::Warning.finding(problem, fix)])
}

fn judge(topic: &Topic) -> Option<Fault> {
    Some(match topic.min_in_sync {
        _ if !topic.has_leaders => {
            (Severity::Error, "a partition has no leader", "bring back a broker that has its replicas")
        }
        Some(minimum) if topic.in_sync < minimum.min(topic.replicas) => (
            Severity::Error,
            "fewer replicas are in sync than min.insync.replicas, so its events wait",
            "bring back the brokers that lag",
        ),
        Some(..2) if topic.replicas < 2 => (
            Severity::Warning,
            "it has one replica and min.insync.replicas is 1, so acknowledged events can be lost with that broker",
            "give it three replicas, and min.insync.replicas=2",
        ),
        Some(..2) => (
            Severity::Warning,
            "min.insync.replicas is 1, so an acknowledgement may rest on one broker",
            "kafka-configs.sh --bootstrap-server BROKER --alter --topic TOPIC --add-config min.insync.replicas=2",
        ),
        Some(minimum) if minimum >= topic.replicas => (
            Severity::Warning,
            "min.insync.replicas leaves no replica to spare, so its events wait whenever a broker restarts",
            "give it one more replica than min.insync.replicas",
        ),
        Some(_) => return None,
        None => (
            Severity::Unchecked,
            "min.insync.replicas could not be read",
            "use a login with the DescribeConfigs permission, and not one by `oauth_token`",
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replication_is_judged() {
        for (replicas, in_sync, min_in_sync, expected) in [
            (3, 2, Some(2), None),
            (3, 3, Some(1), Some("is 1")),
            (3, 1, Some(2), Some("fewer replicas")),
            (2, 2, Some(2), Some("to spare")),
            (1, 1, Some(1), Some("one replica")),
            (3, 3, None, Some("could not be read")),
        ] {
            let problem = judge(&Topic { has_leaders: true, replicas, in_sync, min_in_sync }).map(|fault| fault.1);
            assert_eq!(problem.is_some(), expected.is_some(), "{problem:?}");
            assert!(problem.unwrap_or_default().contains(expected.unwrap_or_default()), "{problem:?}");
        }
    }
}
