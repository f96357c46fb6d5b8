//! What holds for any file and any series.

use plimsoll_changes::{Criteria, Direction, Metric, Run, Table, output::Format, read::Hints};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::{read_with, table};

const PIECES: &[&str] = &[
    "uuid",
    "timestamp",
    "date",
    "time",
    "a",
    "é",
    "1",
    "12",
    "2025",
    "999",
    "e9",
    "Jul",
    "PM",
    " ",
    "\n",
    "\n",
    "\r",
    ",",
    ",",
    ";",
    "\t",
    "\"",
    ".",
    "/",
    "-",
    "+",
    ":",
    "{",
    "}",
    "[",
    "]",
    "{\"a\":",
    "{\"version\":",
    "\u{feff}",
];

fn report_in_every_format(table: &Table) {
    let report = [Criteria {
        direction: Direction::Both,
        ..Criteria::default()
    }
    .evaluate(table)];
    for format in [Format::Text, Format::Json, Format::Junit, Format::Html] {
        let mut out = Vec::new();
        format.write(&report, &mut out).unwrap();
        assert!(
            format != Format::Json || serde_json::from_slice::<serde_json::Value>(&out).is_ok()
        );
        assert!(
            !String::from_utf8(out).unwrap().contains("NaN"),
            "{format:?}"
        );
    }
}

/// Pairs of a delimiter and a decimal mark.
const DIALECTS: &[(&str, &str)] = &[(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")];
const TITLES: &[&str] = &[
    "",
    "\u{feff}",
    "Runs of July, all\n\n",
    "Exported;timestamp\n",
    "Timestamp,2025-07-22 10:00,\n",
];
const TIME_FORMATS: &[&str] = &[
    "%s",
    "%Y-%m-%d",
    "%d.%m.%Y %H:%M",
    "%b %d %Y",
    "%Y-%m-%dT%H:%M:%SZ",
];
const LEVELS: &[f64] = &[0.0, 1.0, 1.5, -3.0, 1e-12, 1e100, f64::NAN];

/// Pairs of a day and a value in hundredths, in any order.
fn shuffled_rows() -> impl Strategy<Value = Vec<(usize, i32)>> {
    vec(-1_000_000..1_000_000_i32, 1..20)
        .prop_flat_map(|cents| Just(Vec::from_iter(cents.into_iter().enumerate())).prop_shuffle())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gives_tables_or_an_error_with_a_line(
        start in select(&["", "a,timestamp\n1,", "a;b\n", "{\"timestamp\":\""][..]),
        pieces in vec(select(PIECES), 0..14),
    ) {
        match read_with(start.to_owned() + &pieces.concat(), Hints::default()) {
            Ok((tables, _)) => tables.iter().for_each(report_in_every_format),
            Err(error) => {
                let after_file = &error["runs.txt:".len()..];
                prop_assert!(after_file.starts_with(char::is_numeric), "{error}");
            }
        }
    }

    #[test]
    fn any_dialect_and_order_gives_the_numbers_back(
        mut rows in shuffled_rows(),
        (delimiter, mark) in select(DIALECTS),
        title in select(TITLES),
        end in select(&["\n", "\r\n"][..]),
        format in select(TIME_FORMATS),
    ) {
        let mut text = format!("{title}timestamp{delimiter}cpu{end}");
        for (day, cents) in &rows {
            let seconds = 1_751_328_000 + 86_400 * *day as i64;
            let time = jiff::Timestamp::from_second(seconds).unwrap().strftime(format);
            let value = format!("{:.2}", f64::from(*cents) / 100.0).replace('.', mark);
            text += &format!("{time}{delimiter}{value}{end}");
        }
        rows.sort_unstable();
        let wanted: Vec<_> = rows.iter().map(|(_, cents)| f64::from(*cents) / 100.0).collect();
        prop_assert_eq!(&table(&text).metrics[0].values, &wanted, "{}", text);
    }

    #[test]
    fn any_series_is_covered_by_segments_in_order(
        stretches in vec((select(LEVELS), 1..7_usize), 0..12),
    ) {
        let values = stretches.into_iter().flat_map(|(value, runs)| vec![value; runs]);
        let values: Vec<f64> = values.chain([1.0]).collect();
        let has_value = |run: &usize| !values[*run].is_nan();
        let segments = plimsoll_changes::detect::detect(&values).segments;
        let covered = segments.iter().flat_map(|segment| segment.runs.clone());
        prop_assert!(covered.filter(has_value).eq((0..values.len()).filter(has_value)));

        let runs = vec![Run::default(); values.len()];
        let metrics = vec![Metric { name: "m".into(), values }];
        report_in_every_format(&Table { name: "t".into(), runs, metrics });
    }
}
