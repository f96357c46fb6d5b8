//! The types of settings. A flag's text and a file's value go through the same checks, and end up
//! as the same JSON value.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use k8s_openapi::api::core::v1::Taint;
use plimsoll_config::duration;
use serde_json::{Value, json};

use crate::error::{InvalidPart, InvalidValue};
use crate::syntax;

type Checked = Result<(), InvalidValue>;

/// The type of a setting. Some types carry a function that checks the text.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ValueType {
    Bool,
    /// An integer, with its lowest and highest value.
    Int(i64, i64),
    Duration,
    Text(fn(&str) -> Checked),
    /// A path. In a file, a relative path starts at that file's folder.
    Path,
    List(fn(&str) -> Checked),
    /// A list whose flag is plain text to kubelet, so that the flag's last use replaces the others.
    LastList(fn(&str) -> Checked),
    /// A map, with the character that separates a key from its value in a flag.
    Map(char, fn(&str, &str) -> Checked),
    /// Feature gates: a map of booleans.
    FeatureGates,
    Taints,
    /// Any value. It is checked later, if it is used at all.
    Any,
    /// Like `Any`, but the uses of its flag are joined with `;`.
    Joined,
}

impl ValueType {
    /// Parses all uses of one flag. As in kubelet, lists and maps add up, and for taints and all
    /// other types the last use counts.
    pub fn parse(self, uses: &[&str]) -> Result<Value, InvalidPart> {
        let last = uses.last().copied().unwrap_or_default();
        let uses = if matches!(self, Self::Taints | Self::LastList(_)) {
            &[last]
        } else {
            uses
        };
        let items = || {
            uses.iter()
                .flat_map(|text| text.split(','))
                .map(str::trim)
                .filter(|item| !item.is_empty())
        };
        let value = match self {
            Self::Bool => boolean(last)?,
            Self::Int(..) => last
                .parse::<i64>()
                .map_or_else(|_| last.into(), Value::from),
            Self::Duration | Self::Text(_) | Self::Path | Self::Any => last.into(),
            Self::Joined => uses.join(";").into(),
            Self::List(_) | Self::LastList(_) => items().collect(),
            Self::Map(between, _) => items()
                .map(|item| pair(item, between))
                .collect::<Result<_, _>>()?,
            Self::FeatureGates => {
                let gate = |item| pair(item, '=').and_then(|(name, on)| Ok((name, boolean(on)?)));
                items().map(gate).collect::<Result<_, _>>()?
            }
            Self::Taints => items()
                .map(|item| syntax::taint(item).map(|t| json!(t)))
                .collect::<Result<_, _>>()?,
        };
        self.check(value)
    }

    /// Checks a value, and returns it in its canonical spelling.
    pub fn check(self, mut value: Value) -> Result<Value, InvalidPart> {
        match (self, &mut value) {
            (Self::Any | Self::Joined, _)
            | (Self::Bool, Value::Bool(_))
            | (Self::Path, Value::String(_)) => {}
            (Self::Int(min, max), Value::Number(number)) => {
                if number
                    .as_i64()
                    .is_none_or(|whole| !(min..=max).contains(&whole))
                {
                    let number = number.clone();
                    return Err(InvalidValue::OutOfRange { number, min, max }.into());
                }
            }
            (Self::Duration, Value::String(text)) => {
                *text = duration::format(duration::parse(text).map_err(InvalidValue::from)?)
            }
            (Self::Text(check), Value::String(text)) => check(text)?,
            (Self::List(check) | Self::LastList(check), Value::Array(items)) => {
                each(items, |item| match item.as_str() {
                    Some(text) => check(text),
                    None => Err(InvalidValue::WrongType {
                        expected: "text",
                        found: item.to_string(),
                    }),
                })?;
            }
            (Self::Taints, Value::Array(items)) => each(items, taint)?,
            (Self::Map(..) | Self::FeatureGates, Value::Object(entries)) => {
                for (key, entry) in entries {
                    self.check_entry(key, entry).map_err(|cause| InvalidPart {
                        part: format!(".{key}"),
                        cause,
                    })?;
                }
            }
            (_, found) => return Err(wrong_type(self.expected(), found).into()),
        }
        Ok(value)
    }

    /// Checks one entry of a map. A null is kept, since in a drop-in it removes the key.
    fn check_entry(self, key: &str, entry: &mut Value) -> Checked {
        if let (Self::Map(..), Value::Number(number)) = (self, &entry) {
            *entry = number.to_string().into();
        }
        match (self, &*entry) {
            (_, Value::Null) | (Self::FeatureGates, Value::Bool(_)) => Ok(()),
            (Self::Map(_, check), Value::String(text)) => check(key, text),
            (Self::FeatureGates, found) => Err(wrong_type("true or false", found)),
            (_, found) => Err(wrong_type("text", found)),
        }
    }

    /// Whether this is what Go writes for a field that was never set.
    pub fn is_zero(self, value: &Value) -> bool {
        match self {
            Self::Int(..) => value == 0,
            Self::Duration => value
                .as_str()
                .is_some_and(|text| duration::parse(text) == Ok(0)),
            Self::Text(_) | Self::Path => value == "",
            Self::Any => value == 0 || value == "",
            _ => false,
        }
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Bool => "true or false",
            Self::Int(..) => "a whole number",
            Self::Duration => "a duration with a unit, such as 30s",
            Self::Text(_) | Self::Path | Self::Any | Self::Joined => "text",
            Self::List(_) | Self::LastList(_) | Self::Taints => "a list",
            Self::Map(..) | Self::FeatureGates => "a map",
        }
    }
}

/// The error for a value that isn't what was `expected`.
pub(crate) fn wrong_type(expected: &'static str, found: &Value) -> InvalidValue {
    InvalidValue::WrongType {
        expected,
        found: describe(found),
    }
}

/// Describes a value briefly, for an error message.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a map".to_owned(),
        Value::String(text) => format!("the text {:?}", text.chars().take(60).collect::<String>()),
        other => other.to_string(),
    }
}

fn each(items: &[Value], check: impl Fn(&Value) -> Checked) -> Result<(), InvalidPart> {
    let check = |(index, item)| {
        check(item).map_err(|cause| InvalidPart {
            part: format!("[{index}]"),
            cause,
        })
    };
    items.iter().enumerate().try_for_each(check)
}

fn taint(item: &Value) -> Checked {
    let mut keys = item.as_object().into_iter().flat_map(|map| map.keys());
    keys.try_for_each(|key| syntax::one_of(key, &["key", "value", "effect", "timeAdded"]))?;
    syntax::check_taint(&serde_json::from_value::<Taint>(item.clone())?)
}

fn boolean(text: &str) -> Result<Value, InvalidValue> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true.into()),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false.into()),
        _ => Err(InvalidValue::malformed(text, "true or false")),
    }
}

fn pair(item: &str, between: char) -> Result<(&str, &str), InvalidValue> {
    let (key, value) = item
        .split_once(between)
        .ok_or_else(|| InvalidValue::NotKeyValue {
            text: item.to_owned(),
            between,
        })?;
    Ok((key.trim(), value.trim()))
}
