//! Finds the places where two JSON values differ.

use std::collections::BTreeSet;
use std::fmt;

use plimsoll_harness::ObjectExt;
use plimsoll_model::Quantity;
use serde_json::Value;

/// One place where the two sides differ. An absent value is null.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The keys and indexes that lead to the place, each after a dot.
    pub path: String,
    pub ours: Value,
    pub upstream: Value,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            path,
            ours,
            upstream,
        } = self;
        write!(
            formatter,
            "{path}\n    ours:     {ours}\n    upstream: {upstream}"
        )
    }
}

/// Every innermost place where the values differ. Arrays of different lengths differ as a whole.
pub fn differences(ours: &Value, upstream: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    collect("", ours, upstream, &mut found);
    found
}

fn collect(path: &str, ours: &Value, upstream: &Value, found: &mut Vec<Difference>) {
    if ours == upstream {
        return;
    }
    match (ours, upstream) {
        (Value::Object(left), Value::Object(right)) => {
            for key in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
                collect(&format!("{path}.{key}"), &ours[key], &upstream[key], found);
            }
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for (index, (left, right)) in left.iter().zip(right).enumerate() {
                collect(&format!("{path}.{index}"), left, right, found);
            }
        }
        _ => found.push(Difference {
            path: path.to_owned(),
            ours: ours.clone(),
            upstream: upstream.clone(),
        }),
    }
}

/// The value without the fields and items that are null, at any depth.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items
            .into_iter()
            .filter(|item| !item.is_null())
            .map(without_nulls)
            .collect(),
        other => other,
    }
}

/// A quantity's amount, whatever its spelling.
pub fn in_thousandths(quantity: &Value) -> Value {
    let quantity: Quantity = quantity.text().parse().expect("the API server took it");
    quantity.milli().to_string().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_difference_is_found_at_its_innermost_place() {
        let ours = json!({"same": 1, "a": {"b": [1, 2]}, "list": [1], "extra": true});
        let upstream = json!({"same": 1, "a": {"b": [1, 3]}, "list": [1, 2], "missing": 0});
        let found = differences(&ours, &upstream);
        let paths: Vec<_> = found.iter().map(|it| it.path.as_str()).collect();
        assert_eq!(paths, [".a.b.1", ".extra", ".list", ".missing"]);
        assert_eq!((&found[0].ours, &found[0].upstream), (&json!(2), &json!(3)));
    }
}
