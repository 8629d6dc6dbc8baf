//! A message's headers as the inbox stores them.

use std::fmt;

use serde::{Deserializer, Serializer, de};
use serde_json::Value;

use crate::broker::{Headers, text};

/// The JSON object that the inbox stores. It keeps the order of the headers, and names that occur twice.
pub(super) fn headers_to_json(headers: &Headers) -> String {
    let mut json = Vec::new();
    // Writing strings to memory cannot fail.
    let _ = serde_json::Serializer::new(&mut json).collect_map(headers.iter().map(|(name, value)| (name, value)));
    text(json)
}

/// The reverse. Anything but an object counts as no headers.
pub(super) fn headers_from_json(json: &str) -> Headers {
    struct InOrder;

    impl<'de> de::Visitor<'de> for InOrder {
        type Value = Headers;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Headers, A::Error> {
            let mut headers = Vec::new();
            while let Some((name, value)) = map.next_entry::<String, Value>()? {
                headers.push((name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
            }
            Ok(headers)
        }
    }

    serde_json::Deserializer::from_str(json).deserialize_map(InOrder).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_headers_come_back_as_they_were() {
        let headers = [("z", "1"), ("a", "\0\"é"), ("z", "2")].map(|(name, value)| (name.into(), value.into())).into();
        assert_eq!(headers_from_json(&headers_to_json(&headers)), headers);
    }
}
