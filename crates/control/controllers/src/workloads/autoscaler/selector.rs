//! Label selectors as text, in which a scale gives its pods and the metrics APIs take their
//! filters.

use plimsoll_model::selectors::Selector;

use crate::engine::{Json, Value, json};

/// `None` if the text is no selector.
pub fn parse(text: &str) -> Option<Selector> {
    let mut is_in_list = false;
    let ends_a_rule = |character| {
        is_in_list = (is_in_list || character == '(') && character != ')';
        character == ',' && !is_in_list
    };
    let rules = text
        .split(ends_a_rule)
        .map(|rule| parse_rule(rule.trim()))
        .collect::<Option<Vec<_>>>()?;
    serde_json::from_value(json!({"matchExpressions": rules})).ok()
}

fn parse_rule(text: &str) -> Option<Value> {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    let (is_negated, text) = text
        .strip_prefix('!')
        .map_or((false, text), |rest| (true, rest.trim_start()));
    let (key, rest) = text.split_at(
        text.find(|character| !is_plain(character))
            .unwrap_or(text.len()),
    );
    let rest = rest.trim_start();
    let list_after = |word: &str| {
        rest.strip_prefix(word)?
            .trim_start()
            .strip_prefix('(')?
            .strip_suffix(')')
    };
    let (operator, values): (_, Vec<_>) = if rest.is_empty() {
        (
            if is_negated { "DoesNotExist" } else { "Exists" },
            Vec::new(),
        )
    } else if is_negated {
        return None;
    } else if let Some(list) = list_after("in") {
        ("In", list.split(',').map(str::trim).collect())
    } else if let Some(list) = list_after("notin") {
        ("NotIn", list.split(',').map(str::trim).collect())
    } else {
        let signs = [
            ("==", "In"),
            ("=", "In"),
            ("!=", "NotIn"),
            (">", "Gt"),
            ("<", "Lt"),
        ];
        signs
            .into_iter()
            .find_map(|(sign, operator)| Some((operator, vec![rest.strip_prefix(sign)?.trim()])))?
    };
    let is_valid = !key.is_empty() && values.iter().all(|value| value.chars().all(is_plain));
    is_valid.then(|| json!({"key": key, "operator": operator, "values": values}))
}

/// The text of a LabelSelector.
pub fn format(selector: &Value) -> String {
    let labels = selector["matchLabels"]
        .entries()
        .map(|(key, value)| format!("{key}={}", value.text()));
    let rules = selector["matchExpressions"].items().iter().map(|rule| {
        let (key, values) = (
            rule["key"].text(),
            rule["values"]
                .items()
                .iter()
                .map(Json::text)
                .collect::<Vec<_>>(),
        );
        match rule["operator"].text() {
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    labels.chain(rules).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_kind_of_rule() {
        let labels = [("app", "web"), ("example.com/size", "5")]
            .map(|(key, value)| (key.into(), value.into()))
            .into();
        let matches = |text| parse(text).map(|selector| selector.matches(&labels));
        for text in [
            "app=web",
            "app == web,!x",
            "app in (a, web),app notin(b,c),app",
            "example.com/size>4,x!=",
        ] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        assert_eq!(
            ["app!=web", "app=", "!app", "example.com/size<5"].map(matches),
            [Some(false); 4]
        );
        assert_eq!(
            ["", "app=web,", "app in (web", "!app=web", "app=a b", "=web"].map(matches),
            [None; 6]
        );
    }

    #[test]
    fn writes_every_kind_of_rule() {
        let rules = json!([{"key": "b", "operator": "NotIn", "values": ["1", "2"]}, {"key": "c", "operator": "DoesNotExist"}]);
        assert_eq!(
            format(&json!({"matchLabels": {"a": "x"}, "matchExpressions": rules})),
            "a=x,b notin (1,2),!c"
        );
    }
}
