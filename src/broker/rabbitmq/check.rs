//! Whether the exchange exists. AMQP shows bindings only to a publisher, so relays report those.

use super::{publish::RabbitMqPublisher, settings::RabbitMq};
use crate::{
    Result,
    finding::{Finding, Severity},
};

pub(crate) async fn check(settings: &RabbitMq) -> Result<Vec<Finding>> {
    let is_hidden = !RabbitMqPublisher::connect(settings).await?.sees_exchange;
    let problem = format!("this login may not ask whether the exchange `{}` exists", settings.exchange);
    let finding =
        Severity::Unchecked.finding(problem, "run doctor with a login that has the `configure` permission on it");
    Ok(is_hidden.then_some(finding).into_iter().collect())
}
