//! Objects for unit tests, and extreme values that the API server accepts.

use std::rc::Rc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::decoder::Decoder;
use super::{Object, Resource, Value};

impl Object {
    /// Decoded as the cache decodes it.
    pub fn fixture(resource: &Resource, whole: &Value) -> Rc<Self> {
        Rc::new(
            Decoder::default()
                .decode(&Rc::new(resource.clone()), whole.to_string().as_bytes())
                .unwrap(),
        )
    }
}

/// The same cases in every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// With whether it lies in the future.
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
