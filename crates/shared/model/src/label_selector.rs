//! Choosing objects by their labels.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use crate::selectors::{Labels, holds};

/// Rules that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "LabelSelector")]
pub struct Selector(Vec<Rule>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Rule {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|rule| {
            holds(
                &rule.operator,
                &rule.values,
                labels.get(&rule.key).map(String::as_str),
            )
        })
    }

    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|rule| rule.key.as_str())
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        Self(
            labels
                .into_iter()
                .map(|(key, value)| Rule {
                    key,
                    operator: "In".into(),
                    values: vec![value],
                })
                .collect(),
        )
    }
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let rules = selector.match_expressions.into_iter().flatten();
        let rules = rules.map(|it| Rule {
            key: it.key,
            operator: it.operator,
            values: it.values.unwrap_or_default(),
        });
        Self::from(selector.match_labels.unwrap_or_default()).and(Self(rules.collect()))
    }
}
