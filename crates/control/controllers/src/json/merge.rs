//! The three-way merge that carries an edit of a view over to the object's JSON.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;
use serde_json::{Map, Value};

/// An item of a list that has changed is recognised by the first of these fields that it has.
const MERGE_KEYS: [&str; 2] = ["type", "name"];

/// Changes `object` wherever the view `after` differs from the view `before`, which was read from
/// `object`.
pub fn apply_changes<V: Serialize>(
    object: &mut Value,
    before: &V,
    after: &V,
) -> serde_json::Result<()> {
    let before = serde_json::to_value(before)?;
    let after = serde_json::to_value(after)?;
    merge(object, &before, after);
    Ok(())
}

fn merge(original: &mut Value, before: &Value, after: Value) {
    if *before == after {
        return;
    }
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            let fields = match original.take() {
                Value::Object(fields) => fields,
                _ => Map::new(),
            };
            *original = merge_fields(fields, before, after).into();
        }
        (Value::Array(before), Value::Array(after)) => {
            let items = match original.take() {
                Value::Array(items) => items,
                _ => Vec::new(),
            };
            *original = merge_items(items, before, after).into();
        }
        (_, after) => *original = after,
    }
}

fn merge_fields(
    mut original: Map<String, Value>,
    before: &Map<String, Value>,
    after: Map<String, Value>,
) -> Map<String, Value> {
    original.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
    for (name, new) in after {
        let old = before.get(&name).unwrap_or(&Value::Null);
        if *old == new {
            continue;
        }
        if new.is_null() {
            original.remove(&name);
        } else {
            merge(original.entry(name).or_insert(Value::Null), old, new);
        }
    }
    original
}

/// `before` has a view of each item of `original`, in the same order. Items are paired through hash
/// maps, because a user's list may be very long.
fn merge_items(original: Vec<Value>, before: &[Value], after: Vec<Value>) -> Vec<Value> {
    let mut by_content = HashMap::<_, VecDeque<usize>>::new();
    let mut by_merge_key = HashMap::<_, VecDeque<usize>>::new();
    for (position, old) in before.iter().enumerate() {
        by_content.entry(old).or_default().push_back(position);
        for key in merge_keys(old) {
            by_merge_key.entry(key).or_default().push_back(position);
        }
    }
    let mut unused: Vec<_> = before.iter().zip(original).map(Some).collect();
    let mut take_first_unused = |positions: Option<&mut VecDeque<usize>>| {
        let positions = positions?;
        std::iter::from_fn(|| positions.pop_front()).find_map(|at| unused.get_mut(at)?.take())
    };
    // Unchanged items are paired first, so that a changed one can't be paired with one of the
    // same name.
    let mut pairs: Vec<_> = after
        .iter()
        .map(|new| take_first_unused(by_content.get_mut(new)))
        .collect();
    for (new, pair) in after.iter().zip(&mut pairs) {
        if pair.is_none() {
            let key = merge_keys(new).next();
            *pair = take_first_unused(key.and_then(|key| by_merge_key.get_mut(&key)));
        }
    }
    let merge_item = |(new, pair)| match pair {
        Some((old, mut item)) => {
            merge(&mut item, old, new);
            item
        }
        None => new,
    };
    after.iter().cloned().zip(pairs).map(merge_item).collect()
}

/// Those of [`MERGE_KEYS`] that an item has, with their values.
fn merge_keys(item: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    let keys = MERGE_KEYS.into_iter();
    keys.filter_map(|key| Some((key, item.get(key)?)))
}

/// The JSON merge patch (RFC 7386) that turns `old` into `new`.
pub fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let mut patch = Map::new();
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        patch.insert(name.clone(), Value::Null);
    }
    for (name, new) in new {
        let old = old.get(name).unwrap_or(&Value::Null);
        if old != new {
            patch.insert(name.clone(), difference(old, new));
        }
    }
    patch.into()
}

/// Adds all of `extra` to `target`, at any depth.
pub fn overlay(target: &mut Value, extra: Value) {
    match (target, extra) {
        (Value::Object(target), Value::Object(extra)) => {
            for (name, value) in extra {
                overlay(target.entry(name).or_insert(Value::Null), value);
            }
        }
        (target, extra) => *target = extra,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_changes_only_what_the_view_names() {
        // Each case: the object, its view, the edited view, and the object to write.
        let cases = [
            (
                "a field beside an unknown one",
                json!({"spec": {"replicas": 1, "future": true}}),
                json!({"spec": {"replicas": 1, "paused": false}}),
                json!({"spec": {"replicas": 0, "paused": false}}),
                json!({"spec": {"replicas": 0, "future": true}}),
            ),
            (
                "a field in a part that the object lacks",
                json!({}),
                json!({"status": {"phase": "", "message": ""}}),
                json!({"status": {"phase": "Bound", "message": ""}}),
                json!({"status": {"phase": "Bound"}}),
            ),
            (
                "an optional part goes whole",
                json!({"claimRef": {"name": "a", "future": 1}}),
                json!({"claimRef": {"name": "a"}}),
                json!({"claimRef": null}),
                json!({}),
            ),
            (
                "keys of a map come and go, with empty values too",
                json!({"labels": {"a": "1", "b": "2"}}),
                json!({"labels": {"a": "1", "b": "2"}}),
                json!({"labels": {"b": "2", "c": ""}}),
                json!({"labels": {"b": "2", "c": ""}}),
            ),
            (
                "items keep their unknown fields when they move",
                json!([{"key": "a", "future": 1}, {"key": "b", "future": 2}]),
                json!([{"key": "a"}, {"key": "b"}]),
                json!([{"key": "b"}, {"key": "c"}]),
                json!([{"key": "b", "future": 2}, {"key": "c"}]),
            ),
            (
                "a changed condition keeps its unknown fields",
                json!([{"type": "A", "status": "True", "future": 1}]),
                json!([{"type": "A", "status": "True"}]),
                json!([{"type": "A", "status": "False"}]),
                json!([{"type": "A", "status": "False", "future": 1}]),
            ),
            (
                "a new item takes nothing from an unchanged one of its name",
                json!([{"name": "a", "uid": "1", "future": 1}]),
                json!([{"name": "a", "uid": "1"}]),
                json!([{"name": "a", "uid": "2"}, {"name": "a", "uid": "1"}]),
                json!([{"name": "a", "uid": "2"}, {"name": "a", "uid": "1", "future": 1}]),
            ),
        ];
        for (name, mut object, before, after, expected) in cases {
            apply_changes(&mut object, &before, &after).unwrap();
            assert_eq!(object, expected, "{name}");
        }
    }

    #[test]
    fn a_merge_patch_names_only_the_changes() {
        let old = json!({"a": {"gone": 1, "kept": 2}, "list": [1, 2], "same": 3});
        let new = json!({"a": {"kept": 2, "new": 4}, "list": [1], "same": 3});
        let patch = json!({"a": {"gone": null, "new": 4}, "list": [1]});
        assert_eq!(difference(&old, &new), patch);
    }
}
