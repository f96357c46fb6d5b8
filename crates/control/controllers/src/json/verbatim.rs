//! Reading and writing any JSON that the API server accepts.
//!
//! Custom resources, a ControllerRevision's data and `fieldsV1` hold JSON of their users' choice.
//! It may be nested 10,000 deep, or have a number such as `1e999`, and then it fits no [`Value`].
//! No controller looks into such a part, so it is *wrapped*: its text is carried in a placeholder,
//! and put back unchanged when the object is written.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The one key of a placeholder, which no label or annotation can have. A user's own object with
/// this key is wrapped too, and so can't pass for a placeholder.
const PLACEHOLDER: &str = "(verbatim JSON)";
/// A field of this name is wrapped at any depth, so that a pod template reads the same in a
/// StatefulSet and in its revision.
const MANAGED_FIELDS: &str = "fieldsV1";
/// No built-in kind has a field nearly this deep.
const MAX_DEPTH: usize = 32;

/// Prepares text from the API server for [`read`]. It wraps the parts that must be wrapped even
/// though they fit a [`Value`]. Call it only once on a text. It fails only if the text isn't JSON.
pub fn normalize(text: String) -> serde_json::Result<String> {
    if text.contains(MANAGED_FIELDS) || text.contains(PLACEHOLDER) {
        Ok(read_wrapping(&text)?.to_string())
    } else {
        Ok(text)
    }
}

/// Reads text that has been through [`normalize`], or a part of such text.
pub fn read(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| read_wrapping(text))
}

fn read_wrapping(text: &str) -> serde_json::Result<Value> {
    Ok(read_part(serde_json::from_str(text)?, MAX_DEPTH))
}

fn read_part(part: &RawValue, depth_left: usize) -> Value {
    let text = part.get();
    let read = depth_left
        .checked_sub(1)
        .and_then(|depth_left| match text.as_bytes().first() {
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                let read_field = |(name, field): (String, &RawValue)| {
                    let value = if name == MANAGED_FIELDS {
                        wrap(field)
                    } else {
                        read_part(field, depth_left)
                    };
                    (name, value)
                };
                (!fields.contains_key(PLACEHOLDER))
                    .then(|| fields.into_iter().map(read_field).collect())
            }
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                Some(
                    items
                        .into_iter()
                        .map(|item| read_part(item, depth_left))
                        .collect(),
                )
            }
            _ => serde_json::from_str(text).ok(),
        });
    read.unwrap_or_else(|| wrap(part))
}

fn wrap(part: &RawValue) -> Value {
    match part.get() {
        // As the key of a label or an annotation, `fieldsV1` has plain text, which a controller may
        // need.
        text if text.starts_with('"') => {
            serde_json::from_str(text).unwrap_or_else(|_| json!({PLACEHOLDER: text}))
        }
        text => json!({PLACEHOLDER: text}),
    }
}

/// Writes JSON with every placeholder replaced by its text.
///
/// Strings are escaped as Go escapes them, because upstream compares the bytes of a stored revision
/// with those that it would write.
pub fn write(value: &Value) -> serde_json::Result<Vec<u8>> {
    let text = serde_json::to_string(&Unwrapped(value))?;
    let escape = |text: String, special: char| match text.contains(special) {
        true => text.replace(special, &format!("\\u{:04x}", u32::from(special))),
        false => text,
    };
    Ok(['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(text, escape)
        .into())
}

struct Unwrapped<'a>(&'a Value);

impl Serialize for Unwrapped<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Unwrapped)),
            Value::Object(fields) => match placeholder_text(fields) {
                Some(part) => part.serialize(serializer),
                None => serializer
                    .collect_map(fields.iter().map(|(name, field)| (name, Unwrapped(field)))),
            },
            scalar => scalar.serialize(serializer),
        }
    }
}

fn placeholder_text(fields: &serde_json::Map<String, Value>) -> Option<&RawValue> {
    serde_json::from_str(fields.get(PLACEHOLDER)?.as_str()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(answer: &[u8]) -> serde_json::Result<Value> {
        super::read(&normalize(String::from_utf8_lossy(answer).into_owned())?)
    }

    #[test]
    fn what_fits_no_value_is_written_back_as_it_was_and_the_rest_can_be_read() {
        let deep = format!("{}1{}", r#"{"a":["#.repeat(4000), "]}".repeat(4000));
        for odd in [
            &deep,
            "1e999",
            r#""\ud800""#,
            r#"{"\ud800":1}"#,
            r#"{"(verbatim JSON)":"5"}"#,
        ] {
            let text = format!(r#"{{"spec":{{"odd":{odd},"replicas":3}}}}"#);
            let value = read(text.as_bytes()).unwrap();
            assert_eq!(value["spec"]["replicas"], 3);
            assert!(serde_json::from_str::<Value>(&value.to_string()).is_ok());
            assert!(write(&value).unwrap() == text.as_bytes(), "{odd:.40}");
        }
        assert!(read(b"{\"a\":").is_err());
    }

    #[test]
    fn text_is_escaped_as_go_escapes_it() {
        assert_eq!(
            write(&json!("a<>&\u{2028}\u{2029}")).unwrap(),
            br#""a\u003c\u003e\u0026\u2028\u2029""#
        );
    }

    #[test]
    fn a_template_reads_the_same_at_any_depth() {
        let template = r#"{"metadata": {
            "labels": {"fieldsV1": "x"},
            "managedFields":[{"fieldsV1":{"a":{"b":1}}}]}}"#;
        let nested = read(format!(r#"{{"data":{{"spec":{template}}}}}"#).as_bytes()).unwrap();
        assert_eq!(nested["data"]["spec"], read(template.as_bytes()).unwrap());
        assert_eq!(
            nested["data"]["spec"]["metadata"]["labels"]["fieldsV1"],
            "x"
        );
    }
}
