//! `{{.Name}}` in a manifest. Each becomes a mark before the YAML is parsed and a value after, so
//! that no value can change the manifest's structure.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::Value;

/// These differ between an object's copies.
pub const LATE: [&str; 3] = ["Iteration", "Replica", "Namespace"];
/// From Unicode's private area. A mark is `OPEN name CLOSE`, or begins with `OPEN_BARE` if no quote
/// comes before it.
const OPEN: char = '\u{e000}';
const OPEN_BARE: char = '\u{e001}';
const CLOSE: char = '\u{e002}';
/// Go's way to write two braces.
const BRACES: &str = "{{\"{{\"}}";

pub type Values<'a> = BTreeMap<&'a str, &'a str>;

/// Keeps every line where it is.
pub fn mark(text: &str) -> String {
    let (mut marked, mut rest) = (String::new(), text);
    while let Some(start) = rest.find("{{") {
        marked += &rest[..start];
        rest = &rest[start..];
        if let Some(after) = rest.strip_prefix(BRACES) {
            (marked, rest) = (marked + "{{", after);
            continue;
        }
        let end = rest[2..]
            .find(['{', '}', '\n'])
            .map_or(rest.len(), |at| at + 2);
        let Some(after) = rest[end..].strip_prefix("}}") else {
            (marked, rest) = (marked + "{", &rest[1..]);
            continue;
        };
        // What isn't a variable is refused later, so that a comment may hold anything.
        let inside = rest[2..end].trim();
        let is_plain = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let name = inside
            .strip_prefix('.')
            .filter(is_plain)
            .unwrap_or_default();
        let is_quoted = marked.ends_with(['"', '\'']);
        marked.push(if is_quoted { OPEN } else { OPEN_BARE });
        marked += name;
        marked.push(CLOSE);
        rest = after;
    }
    marked + rest
}

/// The name of the first mark that has no value, which is empty for what isn't a variable at all.
pub fn unknown<'a>(text: &'a str, values: &Values) -> Option<&'a str> {
    let mut names = text
        .split([OPEN, OPEN_BARE])
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(CLOSE)?.0));
    names.find(|name| !values.contains_key(name) && !LATE.contains(name))
}

pub fn is_mark_of(text: &str, name: &str) -> bool {
    text.strip_prefix([OPEN, OPEN_BARE])
        .and_then(|rest| rest.strip_suffix(CLOSE))
        == Some(name)
}

/// Marks without a value stay. A bare mark that is a whole value gives a number or a boolean if it
/// reads as one.
pub fn fill(node: &Value, values: &Values) -> Value {
    match node {
        Value::Array(items) => items.iter().map(|item| fill(item, values)).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (fill_text(key, values), fill(value, values)))
            .collect(),
        Value::String(text) => {
            let whole = text
                .strip_prefix(OPEN_BARE)
                .and_then(|rest| values.get(rest.strip_suffix(CLOSE)?));
            let typed = whole
                .and_then(|value| value.parse::<Value>().ok())
                .filter(|it| it.is_i64() || it.is_boolean());
            typed.unwrap_or_else(|| fill_text(text, values).into())
        }
        other => other.clone(),
    }
}

fn fill_text<'a>(text: &'a str, values: &Values) -> Cow<'a, str> {
    if !text.contains(CLOSE) {
        return text.into();
    }
    let piece = |piece: &str| {
        let (before, name) = piece.strip_suffix(CLOSE)?.rsplit_once([OPEN, OPEN_BARE])?;
        Some(format!("{before}{}", values.get(name)?))
    };
    text.split_inclusive(CLOSE)
        .map(|each| piece(each).unwrap_or_else(|| each.into()))
        .collect::<String>()
        .into()
}
