//! Makes a failing case as small as it can be while it still fails.

use std::time::{Duration, Instant};

use serde_json::Value;

/// Takes from `case` until nothing more can go, or `limit` has passed.
///
/// `smaller` gives the cases that are one cut away, the boldest cut first. `fail` plays up to
/// `batch` cases, side by side if it can, and says of each whether it fails as `case` did.
pub fn shrink<T>(
    mut case: T,
    limit: Duration,
    batch: usize,
    smaller: impl Fn(&T) -> Vec<T>,
    mut fail: impl FnMut(&[T]) -> Vec<bool>,
) -> T {
    let began = Instant::now();
    // Cuts before `next` have just been tried in vain, so they come last after a success.
    let mut next = 0;
    let mut tried_in_vain = 0;
    loop {
        let mut candidates = smaller(&case);
        let count = candidates.len();
        if tried_in_vain >= count || began.elapsed() > limit {
            return case;
        }
        next %= count;
        candidates.rotate_left(next);
        candidates.truncate(batch.min(count - tried_in_vain));
        match fail(&candidates).iter().position(|fails| *fails) {
            Some(index) => {
                case = candidates.swap_remove(index);
                next += index;
                tried_in_vain = 0;
            }
            None => {
                next += candidates.len();
                tried_in_vain += candidates.len();
            }
        }
    }
}

/// The list without a half of its items, then without a quarter, and so on down to single items.
pub fn without_some_items<T: Clone>(items: &[T]) -> Vec<Vec<T>> {
    let mut lists = Vec::new();
    let mut size = items.len() / 2;
    while size > 0 {
        for start in (0..items.len()).step_by(size) {
            let end = items.len().min(start + size);
            lists.push([&items[..start], &items[end..]].concat());
        }
        size /= 2;
    }
    lists
}

/// The value without one of its fields or items, for each of them. Outer ones go first.
pub fn without_one_field(value: &Value) -> Vec<Value> {
    let mut cuts = Vec::new();
    let mut parents = std::collections::VecDeque::from([(String::new(), value)]);
    while let Some((pointer, parent)) = parents.pop_front() {
        let mut cut = |rest: Value| {
            let mut whole = value.clone();
            *whole.pointer_mut(&pointer).expect("it was just read") = rest;
            cuts.push(whole);
        };
        for (key, child) in parent.as_object().into_iter().flatten() {
            let mut rest = parent.as_object().cloned().unwrap_or_default();
            rest.remove(key);
            cut(rest.into());
            let key = key.replace('~', "~0").replace('/', "~1");
            parents.push_back((format!("{pointer}/{key}"), child));
        }
        for (index, child) in parent.as_array().into_iter().flatten().enumerate() {
            let mut rest = parent.as_array().cloned().unwrap_or_default();
            rest.remove(index);
            cut(rest.into());
            parents.push_back((format!("{pointer}/{index}"), child));
        }
    }
    cuts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NO_LIMIT: Duration = Duration::MAX;

    #[test]
    fn a_list_shrinks_to_the_items_that_make_it_fail() {
        let fails = |list: &Vec<u8>| list.contains(&3) && list.contains(&17);
        let smaller = |list: &Vec<u8>| without_some_items(list);
        let fail = |lists: &[Vec<u8>]| lists.iter().map(fails).collect();
        let case = (0..20).collect();
        assert_eq!(shrink(case, NO_LIMIT, 4, smaller, fail), [3, 17]);
    }

    #[test]
    fn an_object_shrinks_to_the_field_that_makes_it_fail() {
        let case = json!({"a": 1, "b/c": {"list": [{"x": 1}, {"x": 2, "y": 3}], "d": 4}});
        let fails = |value: &Value| value.to_string().contains(r#""y":3"#);
        let fail = |values: &[Value]| values.iter().map(fails).collect();
        assert_eq!(
            shrink(case, NO_LIMIT, 3, without_one_field, fail),
            json!({"b/c": {"list": [{"y": 3}]}})
        );
    }
}
