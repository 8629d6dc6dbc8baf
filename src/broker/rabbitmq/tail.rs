//! Why RabbitMQ cannot be watched.

use crate::Error;

pub(crate) fn refusal() -> Error {
    Error::config(
        "cannot tail RabbitMQ: it would take a queue, and events held because no queue is bound would be routed to \
         that one and count as delivered",
    )
    .with_remedy("use `outboxd events list`")
}
