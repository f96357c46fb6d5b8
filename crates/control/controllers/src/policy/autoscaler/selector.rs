//! Label selectors as text. A scale gives its pods in that form, and the metrics APIs take it.

use std::slice;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use plimsoll_model::items;
use plimsoll_model::selectors::Selector;

/// The signs that take one value, with their operators. A sign comes before any that it begins
/// with.
const SIGNS: [(&str, &str); 5] = [
    ("==", "In"),
    ("=", "In"),
    ("!=", "NotIn"),
    (">", "Gt"),
    ("<", "Lt"),
];

/// `None` if the text is no selector.
pub fn parse(text: &str) -> Option<Selector> {
    let mut is_in_list = false;
    let ends_a_requirement = |character| {
        is_in_list = (is_in_list || character == '(') && character != ')';
        character == ',' && !is_in_list
    };
    let requirements = text
        .split(ends_a_requirement)
        .map(|requirement| parse_requirement(requirement.trim()))
        .collect::<Option<_>>()?;
    Some(Selector::from(LabelSelector {
        match_expressions: Some(requirements),
        match_labels: None,
    }))
}

/// Whether the character can be part of a label's key or value.
fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_./".contains(character)
}

fn parse_requirement(text: &str) -> Option<LabelSelectorRequirement> {
    let negated = text.strip_prefix('!');
    let text = negated.map_or(text, str::trim_start);
    let key_length = text.find(|character| !is_plain(character));
    let (key, rest) = text.split_at(key_length.unwrap_or(text.len()));
    let (operator, values) = match (negated, rest.trim_start()) {
        (None, "") => ("Exists", Vec::new()),
        (None, comparison) => parse_comparison(comparison)?,
        (Some(_), "") => ("DoesNotExist", Vec::new()),
        (Some(_), _) => return None,
    };
    let is_valid = !key.is_empty() && values.iter().all(|value| value.chars().all(is_plain));
    is_valid.then(|| LabelSelectorRequirement {
        key: key.into(),
        operator: operator.into(),
        values: Some(values.into_iter().map(String::from).collect()),
    })
}

/// Reads what follows a key, such as `in (a, b)` or `!= c`, as an operator and its values.
fn parse_comparison(text: &str) -> Option<(&'static str, Vec<&str>)> {
    for (word, operator) in [("in", "In"), ("notin", "NotIn")] {
        if let Some(rest) = text.strip_prefix(word) {
            let list = rest.trim_start().strip_prefix('(')?.strip_suffix(')')?;
            return Some((operator, list.split(',').map(str::trim).collect()));
        }
    }
    SIGNS.into_iter().find_map(|(sign, operator)| {
        let value = text.strip_prefix(sign)?.trim();
        Some((operator, vec![value]))
    })
}

/// `None` if the selector is invalid. The API server doesn't check a metric's selector, and a value
/// with a comma would become a requirement of its own.
pub fn format(selector: &LabelSelector) -> Option<String> {
    let labels = selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| {
        is_valid(key, slice::from_ref(value)).then(|| format!("{key}={value}"))
    });
    let requirements = items(&selector.match_expressions).iter();
    let parts = labels.chain(requirements.map(format_requirement));
    Some(parts.collect::<Option<Vec<_>>>()?.join(","))
}

fn format_requirement(requirement: &LabelSelectorRequirement) -> Option<String> {
    let key = &requirement.key;
    let values = items(&requirement.values);
    let text = match (requirement.operator.as_str(), values) {
        ("Exists", []) => key.clone(),
        ("DoesNotExist", []) => format!("!{key}"),
        ("In", [_, ..]) => format!("{key} in ({})", values.join(",")),
        ("NotIn", [_, ..]) => format!("{key} notin ({})", values.join(",")),
        _ => return None,
    };
    is_valid(key, values).then_some(text)
}

fn is_valid(key: &str, values: &[String]) -> bool {
    let in_values = values.iter().flat_map(|value| value.chars());
    !key.is_empty() && key.chars().chain(in_values).all(is_plain)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::view;

    #[test]
    fn reads_every_kind_of_requirement() {
        let labels = view(&json!({"app": "web", "example.com/size": "5"}));
        let matches = |text| parse(text).map(|selector| selector.matches(&labels));
        for text in [
            "app=web",
            "app == web,!x",
            "app in (a, web),app notin(b,c),app",
            "example.com/size>4,x!=",
        ] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["app!=web", "app=", "!app", "example.com/size<5"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["", "app=web,", "app in (web", "!app=web", "app=a b", "=web"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }

    #[test]
    fn writes_every_kind_of_requirement() {
        let selector = view(&json!({
            "matchLabels": {"a": "x"},
            "matchExpressions": [
                {"key": "b", "operator": "NotIn", "values": ["1", "2"]},
                {"key": "c", "operator": "DoesNotExist"},
            ],
        }));
        assert_eq!(format(&selector).unwrap(), "a=x,b notin (1,2),!c");
    }

    #[test]
    fn refuses_to_write_an_invalid_selector() {
        let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for selector in [
            json!({"matchLabels": {"queue": "a,env=prod"}}),
            json!({"matchLabels": {"": "a"}}),
            expression("!queue", "Exists", &[]),
            expression("queue", "Exists", &["a"]),
            expression("queue", "In", &[]),
            expression("queue", "In", &["a),env in (prod"]),
            expression("queue", "Like", &["a"]),
        ] {
            assert_eq!(format(&view(&selector)), None, "{selector}");
        }
    }
}
