//! From a message to AMQP properties. Whatever would close the channel or the connection is refused here, where
//! only this message suffers.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable, ShortString},
};

use crate::{Error, broker::Message, wire::Transport};

const PERSISTENT: u8 = 2;
/// Room in the header frame for the properties other than headers.
const OTHER_PROPERTIES: usize = 1024;
/// A header's length prefixes and type tag.
const PER_HEADER: usize = 6;

/// The routing key and the properties, or why the message can never be sent. `frame_max` is 0 for no limit.
pub(super) fn encode(message: &Message, frame_max: usize) -> Result<(ShortString, BasicProperties), Error> {
    let Message { event, envelope, topic, .. } = message;
    let (mut headers, mut size, mut fault) = (FieldTable::default(), OTHER_PROPERTIES, None);
    envelope.headers(event, Transport::Amqp, |name, value| {
        size += name.len() + value.len() + PER_HEADER;
        match short(name, "a header's name") {
            Ok(_) if matches!(name, "CC" | "BCC") => {
                fault = Some(
                    Error::failed(format!("RabbitMQ takes a header called {name} for routing keys"))
                        .with_remedy("rename it and replay the event"),
                );
            }
            Ok(name) => drop(headers.insert(name, AMQPValue::LongString(value.into()))),
            Err(reason) => fault = Some(reason),
        }
    });
    if let Some(reason) = fault {
        return Err(reason);
    }
    if frame_max > 0 && size > frame_max {
        return Err(Error::failed("its headers do not fit in one of RabbitMQ's frames")
            .with_remedy("shrink them and replay it"));
    }
    let properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(short(&event.id, "its ID")?)
        .with_type(short(&event.event_type, "its event type")?)
        .with_content_type(short(&event.content_type, "its content type")?)
        .with_timestamp(event.created_at.unwrap_or_default().as_second().try_into().unwrap_or(0))
        .with_headers(headers);
    Ok((short(topic, "its routing key")?, properties))
}

/// The conversion by `into` panics on a long text.
pub(super) fn short(text: &str, what: &str) -> Result<ShortString, Error> {
    ShortString::try_new(text).map_err(|_| {
        Error::failed(format!("{what} is longer than the 255 bytes that RabbitMQ allows"))
            .with_remedy("shorten it and replay the event")
    })
}
