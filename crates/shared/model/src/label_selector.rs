//! Label selectors, and the operators that they share with node selectors.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

/// An object's labels.
pub type Labels = BTreeMap<String, String>;

/// A label selector. All its requirements must hold, so an empty one matches everything.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "LabelSelector")]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| {
            let value = labels.get(&requirement.key).map(String::as_str);
            satisfies(value, &requirement.operator, &requirement.values)
        })
    }

    /// The selector that matches what both match.
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys of the labels that it looks at.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        let equals = |(key, value)| Requirement {
            key,
            operator: "In".into(),
            values: vec![value],
        };
        Self(labels.into_iter().map(equals).collect())
    }
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let requirements = selector.match_expressions.into_iter().flatten();
        let requirements = requirements.map(|it| Requirement {
            key: it.key,
            operator: it.operator,
            values: it.values.unwrap_or_default(),
        });
        Self::from(selector.match_labels.unwrap_or_default()).and(Self(requirements.collect()))
    }
}

/// Whether a label's `value`, which is `None` if the label is missing, meets a requirement.
pub(crate) fn satisfies(value: Option<&str>, operator: &str, values: &[String]) -> bool {
    let is_listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let compare = || {
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = values.first()?.parse().ok()?;
        Some(value.cmp(&bound))
    };
    match operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => compare().is_some_and(|order| order.is_gt()),
        "Lt" => compare().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}
