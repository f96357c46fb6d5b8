//! Decodes a document's tree into a Rust type.
//!
//! Like Kubernetes' decoder, it takes a number for a quantity, and null for an empty string.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Error, Value};

use super::tree::{Content, Node};

pub(super) struct Decoder<'a>(pub &'a Node);

impl<'de> IntoDeserializer<'de, Error> for Decoder<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Decoder<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.content {
            Content::Scalar(value) => value.deserialize_any(visitor),
            Content::List(items) => {
                SeqDeserializer::new(items.iter().map(Decoder)).deserialize_any(visitor)
            }
            Content::Map(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, node)| (key.as_str(), Decoder(node)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (name, &self.0.content) {
            ("Quantity", Content::Scalar(value @ (Value::Number(_) | Value::String(_)))) => {
                // k8s-openapi takes any text for a quantity. It is checked here, while its line is
                // still known.
                let text = value
                    .as_str()
                    .map_or_else(|| value.to_string(), |text| text.trim().to_owned());
                text.parse::<plimsoll_model::Quantity>()
                    .map_err(de::Error::custom)?;
                visitor.visit_newtype_struct(text.into_deserializer())
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.content {
            Content::Scalar(Value::Null) => visitor.visit_str(""),
            // Parsing has lost how it was written (1.10, 0644, yes), so it can't become text again.
            Content::Scalar(value @ (Value::Number(_) | Value::Bool(_))) => Err(de::Error::custom(
                format!("expected text, but this reads as {value}: put it in quotes"),
            )),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.to_json().deserialize_enum(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct identifier ignored_any
    }
}
