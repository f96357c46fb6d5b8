//! Fills in the `{{.Name}}` variables of a manifest.
//!
//! Each variable is replaced with a mark before the YAML is parsed, and the mark with its value
//! afterwards. So no value can change the manifest's structure.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;

/// The variables whose values differ between an object's copies.
pub const PER_COPY: [&str; 3] = ["Iteration", "Replica", "Namespace"];
/// A mark is `OPEN`, the name and `CLOSE`. It starts with `OPEN_BARE` instead if no quote comes
/// before it. The characters are from Unicode's private use area.
const OPEN: char = '\u{e000}';
const OPEN_BARE: char = '\u{e001}';
const CLOSE: char = '\u{e002}';
/// How a Go template writes two literal braces.
const ESCAPED_BRACES: &str = "{{\"{{\"}}";

/// The variables' values, by name.
pub type Values<'a> = BTreeMap<&'a str, &'a str>;

/// Replaces each `{{ }}` with a mark. Every line keeps its number.
pub fn mark(text: &str) -> String {
    let mut marked = String::new();
    let mut rest = text;
    while let Some(start) = rest.find("{{") {
        marked += &rest[..start];
        rest = &rest[start..];
        if let Some(after) = rest.strip_prefix(ESCAPED_BRACES) {
            marked += "{{";
            rest = after;
        } else if let Some((inside, after)) = split_action(rest) {
            let is_quoted = marked.ends_with(['"', '\'']);
            marked.push(if is_quoted { OPEN } else { OPEN_BARE });
            // Anything else gets an empty name, and is refused after parsing. That way a comment
            // may hold anything.
            marked += variable_name(inside).unwrap_or_default();
            marked.push(CLOSE);
            rest = after;
        } else {
            marked += "{";
            rest = &rest[1..];
        }
    }
    marked + rest
}

/// If `text` starts with `{{ }}` on one line, returns what is inside and what comes after.
fn split_action(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix("{{")?;
    let (inside, rest) = text.split_at(text.find(['{', '}', '\n'])?);
    Some((inside.trim(), rest.strip_prefix("}}")?))
}

fn variable_name(action: &str) -> Option<&str> {
    let name = action.strip_prefix('.')?;
    name.chars()
        .all(|c| c.is_alphanumeric() || c == '_')
        .then_some(name)
}

/// The name in the first mark that has no value. It is empty for a `{{ }}` that isn't a variable.
pub fn first_unknown<'a>(text: &'a str, values: &Values) -> Option<&'a str> {
    let mut names = text
        .split([OPEN, OPEN_BARE])
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(CLOSE)?.0));
    names.find(|name| !values.contains_key(name) && !PER_COPY.contains(name))
}

/// Whether `text` is exactly the mark of the variable `name`.
pub fn is_mark_of(text: &str, name: &str) -> bool {
    text.strip_prefix([OPEN, OPEN_BARE])
        .and_then(|rest| rest.strip_suffix(CLOSE))
        == Some(name)
}

/// Replaces the marks that have a value, and leaves the others. An unquoted mark that is a whole
/// YAML value becomes a number or a boolean, if its value reads as one.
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
    let fill_piece = |piece: &str| {
        let (before, name) = piece.strip_suffix(CLOSE)?.rsplit_once([OPEN, OPEN_BARE])?;
        Some(format!("{before}{}", values.get(name)?))
    };
    text.split_inclusive(CLOSE)
        .map(|piece| fill_piece(piece).unwrap_or_else(|| piece.into()))
        .collect::<String>()
        .into()
}
