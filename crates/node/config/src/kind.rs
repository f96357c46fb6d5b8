//! The types of settings. A flag's text and a file's value are checked alike, and end in the same
//! JSON.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use k8s_openapi::api::core::v1::Taint;
use serde_json::{Value, json};

use crate::{duration, syntax};

type Checked = Result<(), String>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Bool,
    /// With its least and greatest value.
    Int(i64, i64),
    Duration,
    Text(fn(&str) -> Checked),
    /// Relative to the file that names it.
    Path,
    List(fn(&str) -> Checked),
    /// A list whose flag is plain text to kubelet, so that its last use replaces the others.
    LastList(fn(&str) -> Checked),
    /// With the character between a key and its value in a flag.
    Map(char, fn(&str, &str) -> Checked),
    Gates,
    Taints,
    /// Not looked into here.
    Any,
    /// The same, but the uses of its flag add up, with `;` between them.
    Joined,
}

/// What is wrong with a value.
pub(crate) struct Fault {
    /// The way to the bad part, such as `[2]` or `.cpu`. Empty for the whole value.
    pub part: String,
    pub message: String,
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self {
            part: String::new(),
            message,
        }
    }
}

impl Kind {
    /// Reads every use of one flag. As in kubelet, lists and maps add up, and for taints and the
    /// rest the last use counts.
    pub fn parse(self, uses: &[&str]) -> Result<Value, Fault> {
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
            Self::Gates => {
                let gate = |item| pair(item, '=').and_then(|(name, on)| Ok((name, boolean(on)?)));
                items().map(gate).collect::<Result<_, _>>()?
            }
            Self::Taints => items()
                .map(|item| syntax::taint(item).map(|t| json!(t)))
                .collect::<Result<_, _>>()?,
        };
        self.check(value)
    }

    /// Checks a value, and gives it its one canonical spelling.
    pub fn check(self, mut value: Value) -> Result<Value, Fault> {
        match (self, &mut value) {
            (Self::Any | Self::Joined, _)
            | (Self::Bool, Value::Bool(_))
            | (Self::Path, Value::String(_)) => {}
            (Self::Int(least, most), Value::Number(number)) => {
                if number
                    .as_i64()
                    .is_none_or(|whole| !(least..=most).contains(&whole))
                {
                    return Err(
                        format!("{number} is not a whole number from {least} to {most}").into(),
                    );
                }
            }
            (Self::Duration, Value::String(text)) => {
                *text = duration::format(duration::parse(text).map_err(|error| error.to_string())?)
            }
            (Self::Text(check), Value::String(text)) => check(text)?,
            (Self::List(check) | Self::LastList(check), Value::Array(items)) => {
                each(items, |item| {
                    check(
                        item.as_str()
                            .ok_or_else(|| format!("expected text, found {item}"))?,
                    )
                })?;
            }
            (Self::Taints, Value::Array(items)) => each(items, taint)?,
            (Self::Map(..) | Self::Gates, Value::Object(entries)) => {
                for (key, entry) in entries {
                    self.check_entry(key, entry).map_err(|message| Fault {
                        part: format!(".{key}"),
                        message,
                    })?;
                }
            }
            (_, found) => {
                return Err(
                    format!("expected {}, found {}", self.expected(), describe(found)).into(),
                );
            }
        }
        Ok(value)
    }

    /// A null stays, since in a drop-in it removes the key.
    fn check_entry(self, key: &str, entry: &mut Value) -> Checked {
        if let (Self::Map(..), Value::Number(number)) = (self, &entry) {
            *entry = number.to_string().into();
        }
        match (self, &*entry) {
            (_, Value::Null) | (Self::Gates, Value::Bool(_)) => Ok(()),
            (Self::Map(_, check), Value::String(text)) => check(key, text),
            (Self::Gates, found) => {
                Err(format!("expected true or false, found {}", describe(found)))
            }
            (_, found) => Err(format!("expected text, found {}", describe(found))),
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
            Self::Map(..) | Self::Gates => "a map",
        }
    }
}

pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a map".to_owned(),
        Value::String(text) => format!("the text {:?}", text.chars().take(60).collect::<String>()),
        other => other.to_string(),
    }
}

fn each(items: &[Value], check: impl Fn(&Value) -> Checked) -> Result<(), Fault> {
    let check = |(index, item)| {
        check(item).map_err(|message| Fault {
            part: format!("[{index}]"),
            message,
        })
    };
    items.iter().enumerate().try_for_each(check)
}

fn taint(item: &Value) -> Checked {
    let mut keys = item.as_object().into_iter().flat_map(|map| map.keys());
    keys.try_for_each(|key| syntax::one_of(key, &["key", "value", "effect", "timeAdded"]))?;
    syntax::check_taint(
        &serde_json::from_value::<Taint>(item.clone()).map_err(|error| error.to_string())?,
    )
}

fn boolean(text: &str) -> Result<Value, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true.into()),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false.into()),
        _ => Err(format!("{text:?} is not true or false")),
    }
}

fn pair(item: &str, between: char) -> Result<(&str, &str), String> {
    let (key, value) = item
        .split_once(between)
        .ok_or_else(|| format!("{item:?} is not KEY{between}VALUE"))?;
    Ok((key.trim(), value.trim()))
}
