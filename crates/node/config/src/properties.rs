//! What holds for any file, flag and duration.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::tests::with_file;
use crate::{duration, fields};

/// Values of every kind, YAML's own marks, and numbers at the edges.
const PIECE: &str = concat!(
    "0|1|-1|0644|1e99|9223372036854775807|101|\\.|s|h|Gi|m|%|true|no|null|static|0-3|10\\.0\\.0\\.\
     1|::|cpu|memory|",
    "memory\\.available|NoSchedule|é|[=<,:;/ '\"#&*!|>\\[\\]{}-]|: |\n|\n  |\n- \
     |\r\n|\t|\u{feff}|&a |\\*a|<<: ",
);

fn value() -> impl Strategy<Value = String> {
    vec(PIECE, 1..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_file_loads_or_is_refused_with_a_line(
        name in select(Vec::from_iter(fields::all().map(|field| field.name).filter(|name| !name.is_empty()))),
        value in value(),
    ) {
        let nested = name.split('.').enumerate().map(|(depth, key)| format!("{}{key}:", " ".repeat(depth)));
        let body = format!("{} {value}\n", Vec::from_iter(nested).join("\n"));
        if let Err(error) = with_file(&body, "") {
            let line = error.strip_prefix("k.yaml:").unwrap_or_default();
            prop_assert!(line.starts_with(char::is_numeric), "{error} for {body:?}");
        }
    }

    #[test]
    fn what_a_flag_gives_is_good_in_a_file_too(field in select(Vec::from_iter(fields::all())), text in value()) {
        if let Ok(value) = field.kind.parse(&[&text]) {
            prop_assert_eq!(field.kind.check(value.clone()).ok(), Some(value));
        }
    }

    #[test]
    fn a_duration_reads_back_as_it_was_written(nanos in -i64::MAX..=i64::MAX, shift in 0..63) {
        prop_assert_eq!(duration::parse(&duration::format(nanos >> shift)), Ok(nanos >> shift));
    }
}
