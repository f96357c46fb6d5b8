//! Property tests of loading, over any file, flag and duration.

use plimsoll_config::duration;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::fields;
use crate::tests::with_file;

/// A pattern for values of every type, YAML's own punctuation, and numbers at their limits.
const PIECE: &str = concat!(
    "0|1|-1|0644|1e99|9223372036854775807|101|\\.|s|h|Gi|m|%|true|no|null|static|0-3|",
    "10\\.0\\.0\\.1|::|cpu|memory|memory\\.available|NoSchedule|é|",
    "[=<,:;/ '\"#&*!|>\\[\\]{}-]|: |\n|\n  |\n- |\r\n|\t|\u{feff}|&a |\\*a|<<: ",
);

fn value() -> impl Strategy<Value = String> {
    vec(PIECE, 1..5).prop_map(|pieces| pieces.concat())
}

fn field_name() -> impl Strategy<Value = &'static str> {
    let names = fields::all().map(|field| field.name);
    select(Vec::from_iter(names.filter(|name| !name.is_empty())))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_file_loads_or_is_refused_with_a_line(
        name in field_name(),
        value in value(),
    ) {
        let keys = name.split('.').enumerate();
        let nested = keys.map(|(depth, key)| format!("{}{key}:", " ".repeat(depth)));
        let body = format!("{} {value}\n", Vec::from_iter(nested).join("\n"));
        if let Err(error) = with_file(&body, "") {
            let line = error.strip_prefix("k.yaml:").unwrap_or_default();
            prop_assert!(line.starts_with(char::is_numeric), "{error} for {body:?}");
        }
    }

    #[test]
    fn what_a_flag_gives_is_good_in_a_file_too(
        field in select(Vec::from_iter(fields::all())),
        text in value(),
    ) {
        if let Ok(value) = field.kind.parse(&[&text]) {
            prop_assert_eq!(field.kind.check(value.clone()).ok(), Some(value));
        }
    }

    #[test]
    fn a_duration_reads_back_as_it_was_written(nanos in -i64::MAX..=i64::MAX, shift in 0..63) {
        prop_assert_eq!(duration::parse(&duration::format(nanos >> shift)), Ok(nanos >> shift));
    }
}
