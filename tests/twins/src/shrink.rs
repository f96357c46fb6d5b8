//! Makes a failing case as small as it can be while it still fails.
//!
//! A case is JSON, and a *cut* is the pointer to a field or an item that may go. Playing a case is
//! slow, but many can be played at once. So a batch of cuts is tried one by one, and those that do
//! no harm are then tried together.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Takes from `case` until nothing more can go, or `limit` has passed. Returns what `play` said of
/// the smallest case, if any cut was made.
///
/// `play` gets up to `batch` cases, and has a failure for each that fails as `case` did.
pub fn shrink<F>(
    mut case: Value,
    may_cut: impl Fn(&str) -> bool,
    limit: Duration,
    batch: usize,
    mut play: impl FnMut(&[Value]) -> Vec<Option<F>>,
) -> Option<F> {
    let began = Instant::now();
    let mut smallest = None;
    // One cut may make another possible, so this goes on until a whole pass makes none.
    loop {
        let mut untried = pointers(&case);
        untried.retain(|cut| may_cut(cut));
        let mut made: Vec<String> = Vec::new();
        while !untried.is_empty() && began.elapsed() < limit {
            let cuts: Vec<_> = untried.drain(..batch.min(untried.len())).collect();
            let with = |more: &[String]| without(&case, "", &[&made, more].concat());
            let singly = play(&Vec::from_iter(cuts.chunks(1).map(with)));
            let (harmless, failures): (Vec<_>, Vec<_>) = cuts
                .into_iter()
                .zip(singly)
                .filter_map(|(cut, failure)| Some((cut, failure?)))
                .unzip();
            let prefixes: Vec<_> = (2..=harmless.len()).map(|n| with(&harmless[..n])).collect();
            let first = failures.into_iter().next();
            let together = std::iter::once(first).chain(play(&prefixes));
            let longest = (1..)
                .zip(together)
                .filter_map(|(n, it)| Some((n, it?)))
                .last();
            if let Some((count, failure)) = longest {
                made.extend_from_slice(&harmless[..count]);
                smallest = Some(failure);
            }
            untried.retain(|cut| !made.iter().any(|gone| cut.starts_with(&format!("{gone}/"))));
        }
        if made.is_empty() {
            return smallest;
        }
        case = without(&case, "", &made);
    }
}

/// The pointers to all that is inside the value. Outer ones come first.
fn pointers(value: &Value) -> Vec<String> {
    let mut all = Vec::new();
    let mut parents = VecDeque::from([(String::new(), value)]);
    while let Some((pointer, parent)) = parents.pop_front() {
        for (pointer, _, child) in children(parent, &pointer) {
            all.push(pointer.clone());
            parents.push_back((pointer, child));
        }
    }
    all
}

/// Each field or item, after its pointer and its key.
fn children<'a>(parent: &'a Value, pointer: &str) -> Vec<(String, String, &'a Value)> {
    let fields = parent.as_object().into_iter().flatten();
    let items = parent.as_array().into_iter().flatten().enumerate();
    let items = items.map(|(index, item)| (index.to_string(), item));
    let all = fields.map(|(key, field)| (key.clone(), field)).chain(items);
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    all.map(|(key, child)| (format!("{pointer}/{}", escaped(&key)), key, child))
        .collect()
}

/// The value, which is at `pointer`, without these cuts.
fn without(value: &Value, pointer: &str, cuts: &[String]) -> Value {
    let kept = children(value, pointer).into_iter();
    let kept = kept
        .filter(|(pointer, ..)| !cuts.contains(pointer))
        .map(|(pointer, key, child)| (key, without(child, &pointer, cuts)));
    match value {
        Value::Object(_) => kept.collect(),
        Value::Array(_) => kept.map(|(_, item)| item).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The smallest case, and the number of batches that it took.
    fn shrunk(case: Value, batch: usize, fails: impl Fn(&Value) -> bool) -> (Value, usize) {
        let mut batches = 0;
        let play = |cases: &[Value]| {
            batches += usize::from(!cases.is_empty());
            let failing = cases.iter().map(|it| fails(it).then(|| it.clone()));
            failing.collect()
        };
        let smallest = shrink(case, |_| true, Duration::MAX, batch, play);
        (smallest.unwrap(), batches)
    }

    #[test]
    fn a_list_shrinks_to_the_items_that_make_it_fail_in_three_batches() {
        let has = |list: &Value, item: u8| list.as_array().unwrap().contains(&json!(item));
        let fails = |list: &Value| has(list, 3) && has(list, 17);
        assert_eq!(shrunk((0..20).collect(), 20, fails), (json!([3, 17]), 3));
    }

    #[test]
    fn cuts_that_are_harmless_only_by_themselves_are_not_all_made() {
        let fails = |list: &Value| list.as_array().unwrap().len() >= 2;
        assert_eq!(shrunk((0..9).collect(), 4, fails).0, json!([7, 8]));
    }

    #[test]
    fn an_object_shrinks_to_the_field_that_makes_it_fail() {
        let case = json!({"a": 1, "b/c": {"list": [{"x": 1}, {"x": 2, "y": 3}], "d": 4}});
        let fails = |value: &Value| value.to_string().contains(r#""y":3"#);
        assert_eq!(
            shrunk(case, 3, fails).0,
            json!({"b/c": {"list": [{"y": 3}]}})
        );
    }
}
