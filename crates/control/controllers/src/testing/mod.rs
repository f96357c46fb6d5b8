//! Objects for unit tests, and extreme values that the API server accepts.

pub mod extremes;

use std::rc::Rc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cache::{Decoder, Object, Resource, Typed, Update};
use crate::views::{Kind, Time};

/// The time that tests give to plans: 2030-01-01T00:00:00Z.
pub const NOW: Time = Time::from_unix_seconds(1_893_456_000);

/// An object as the cache would decode it. `whole` needs at least `metadata`.
pub fn object(resource: &Resource, whole: &Value) -> Rc<Object> {
    let resource = Rc::new(resource.clone());
    let decoded = Decoder::default().decode(&resource, whole.to_string().as_bytes());
    Rc::new(decoded.unwrap())
}

/// The same with its view.
pub fn typed<V: Kind>(resource: &Resource, whole: &Value) -> Typed<V> {
    Typed::new(&object(resource, whole)).unwrap()
}

/// A view of a part of an object.
pub fn view<V: DeserializeOwned>(part: &Value) -> V {
    crate::json::decode(part.to_string().as_bytes()).unwrap()
}

/// The JSON that an update would send to the API server.
pub fn written<V: Kind>(update: &Update<V>) -> Value {
    serde_json::from_slice(&update.to_json().unwrap()).unwrap()
}

/// `base` with all of `changes` laid over it, at any depth. A null removes a field.
pub fn with(mut base: Value, changes: Value) -> Value {
    let Value::Object(changed) = &changes else {
        return changes;
    };
    if !base.is_object() {
        base = serde_json::json!({});
    }
    let fields = base.as_object_mut().unwrap();
    for (name, change) in changed {
        let old = fields.remove(name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name.clone(), with(old, change.clone()));
        }
    }
    base
}

/// Makes proptest try the same cases in every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A time, and whether it lies in the future.
pub fn odd_time() -> impl Strategy<Value = (&'static str, bool)> {
    select(vec![
        ("-29719-04-05T22:13:20Z", false),
        ("-0001-12-31T00:01:00Z", false),
        ("0001-01-01T00:00:01Z", false),
        ("1969-12-31T23:59:59Z", false),
        ("2262-04-12T00:00:00Z", true),
        ("9999-12-31T23:59:59Z", true),
        ("10000-01-01T23:58:59Z", true),
        ("292277026596-12-04T15:30:07Z", true),
    ])
}

/// JSON text that is at or past the limits of a `Value`.
pub fn odd_json() -> impl Strategy<Value = String> {
    let leaves = select(vec![
        "1e999",
        "-1e999",
        r#""\udc00""#,
        r#"{"(verbatim JSON)":"1"}"#,
        "null",
    ]);
    let nesting = select(vec![("[", "]"), (r#"{"a":"#, "}")]);
    (leaves, nesting, select(vec![0, 31, 126, 127, 150, 2000])).prop_map(
        |(leaf, (open, close), depth)| {
            format!("{}{leaf}{}", open.repeat(depth), close.repeat(depth))
        },
    )
}

pub fn odd_quantity() -> impl Strategy<Value = &'static str> {
    select(vec![
        "0",
        "1m",
        "1500m",
        "1Gi",
        "9223372036854775807",
        "8Ei",
        "1e30",
        "999999999999999999999999999999E",
    ])
}
