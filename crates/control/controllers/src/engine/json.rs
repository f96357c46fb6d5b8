//! Reading and editing objects as plain JSON, which keeps the fields that we don't know.

#![deny(clippy::arithmetic_side_effects)]

use serde_json::{Value, json};

use super::{now, parse_time, stamp};

/// What is absent reads as null, zero, false or empty.
pub trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn int_or(&self, default: i64) -> i64;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// In seconds since 1970, like all times here.
    fn time(&self) -> Option<i64>;
    /// Of a status.
    fn condition(&self, kind: &str) -> &Value;
    /// Whether a status has this condition as `True`.
    fn is(&self, kind: &str) -> bool;
    /// A number, or a percentage of `whole`. Like every count in the API, the result fits 32 bits.
    fn share_of(&self, whole: i64, rounds_up: bool) -> i64;
    fn remove(&mut self, key: &str);
    fn push(&mut self, item: Value);
    fn retain(&mut self, keep: impl Fn(&Value) -> bool);
    /// Equal but for the zeros and the empty values that the API server leaves out.
    fn says_the_same(&self, other: &Value) -> bool;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.int_or(0)
    }

    /// Annotations hold their numbers as text.
    fn int_or(&self, default: i64) -> i64 {
        self.as_i64()
            .or_else(|| self.text().parse().ok())
            .unwrap_or(default)
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn time(&self) -> Option<i64> {
        parse_time(self.as_str()?)
    }

    fn condition(&self, kind: &str) -> &Value {
        self["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn share_of(&self, whole: i64, rounds_up: bool) -> i64 {
        // The API server takes any number of digits.
        let percent = match self.text().strip_suffix('%').map(str::parse::<i64>) {
            Some(Ok(percent)) => percent,
            Some(Err(error)) if *error.kind() == std::num::IntErrorKind::PosOverflow => i64::MAX,
            _ => return self.int(),
        };
        let hundredths =
            percent
                .saturating_mul(whole)
                .saturating_add(if rounds_up { 99 } else { 0 });
        (hundredths / 100).clamp(i32::MIN.into(), i32::MAX.into())
    }

    fn remove(&mut self, key: &str) {
        self.as_object_mut().map(|fields| fields.remove(key));
    }

    fn push(&mut self, item: Value) {
        match self.as_array_mut() {
            Some(items) => items.push(item),
            None => *self = json!([item]),
        }
    }

    fn retain(&mut self, keep: impl Fn(&Value) -> bool) {
        self.as_array_mut()
            .into_iter()
            .for_each(|items| items.retain(&keep));
    }

    fn says_the_same(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Array(own), Value::Array(theirs)) => {
                own.len() == theirs.len()
                    && own
                        .iter()
                        .zip(theirs)
                        .all(|(own, theirs)| own.says_the_same(theirs))
            }
            (Value::Object(_), Value::Object(_) | Value::Null)
            | (Value::Null, Value::Object(_)) => {
                self.entries()
                    .all(|(key, value)| value.says_the_same(&other[key]))
                    && other.entries().all(|(key, value)| {
                        self.get(key).is_some() || value.says_the_same(&Value::Null)
                    })
            }
            (Value::Null, value) | (value, Value::Null) => {
                value.is_null()
                    || *value == 0
                    || *value == ""
                    || value.as_array().is_some_and(Vec::is_empty)
            }
            _ => self == other,
        }
    }
}

/// Returns the condition, whose time of transition moves only with its state.
pub fn set_condition<'a>(
    status: &'a mut Value,
    kind: &str,
    state: &str,
    reason: &str,
    message: &str,
) -> &'a mut Value {
    let known = status["conditions"]
        .items()
        .iter()
        .position(|condition| condition["type"] == kind);
    let index = known.unwrap_or_else(|| {
        let end = status["conditions"].items().len();
        status["conditions"].push(json!({"type": kind}));
        end
    });
    let condition = &mut status["conditions"][index];
    if condition["status"] != state {
        (condition["status"], condition["lastTransitionTime"]) = (json!(state), stamp(now()));
    }
    (condition["reason"], condition["message"]) = (json!(reason), json!(message));
    condition
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_server_leaves_out_is_no_difference_but_false_is() {
        assert!(
            json!({"a": 0, "b": {"c": []}, "d": [{"e": ""}]}).says_the_same(&json!({"d": [{}]}))
        );
        assert!(
            !json!({"a": 1}).says_the_same(&json!({}))
                && !json!({}).says_the_same(&json!({"ready": false}))
        );
    }

    #[test]
    fn shares_round_as_asked() {
        assert_eq!(
            [
                json!("25%").share_of(10, true),
                json!("25%").share_of(10, false),
                json!(4).share_of(10, true)
            ],
            [3, 2, 4]
        );
        assert_eq!(json!("3000000000%").share_of(2, true), 60_000_000);
        assert_eq!(
            json!("99999999999999999999%").share_of(2, true),
            i64::from(i32::MAX)
        );
        assert_eq!(
            json!(format!("{}%", i64::MAX)).share_of(i32::MAX.into(), true),
            i64::from(i32::MAX)
        );
    }
}
