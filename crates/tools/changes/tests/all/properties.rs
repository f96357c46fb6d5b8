//! What holds for any file and any series.

use plimsoll_changes::{Direction, Gate, Metric, Run, Table, output::Format, read::Hints};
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
    let report = [Gate {
        direction: Direction::Both,
        ..Gate::default()
    }
    .judge(table)];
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

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gives_tables_or_an_error_with_a_line(
        start in select(&["", "a,timestamp\n1,", "a;b\n", "{\"timestamp\":\""][..]),
        pieces in vec(select(PIECES), 0..14),
    ) {
        match read_with(start.to_owned() + &pieces.concat(), Hints::default()) {
            Ok((tables, _)) => tables.iter().for_each(report_in_every_format),
            Err(error) => prop_assert!(error["runs.txt:".len()..].starts_with(char::is_numeric), "{error}"),
        }
    }

    #[test]
    fn any_dialect_and_order_gives_the_numbers_back(
        rows in vec(-1_000_000..1_000_000_i32, 1..20)
            .prop_flat_map(|cents| Just(cents.into_iter().enumerate().collect::<Vec<_>>()).prop_shuffle()),
        (delimiter, mark) in select(&[(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")][..]),
        title in select(&["", "\u{feff}", "Runs of July, all\n\n", "Exported;timestamp\n", "Timestamp,2025-07-22 10:00,\n"][..]),
        end in select(&["\n", "\r\n"][..]),
        format in select(&["%s", "%Y-%m-%d", "%d.%m.%Y %H:%M", "%b %d %Y", "%Y-%m-%dT%H:%M:%SZ"][..]),
    ) {
        let mut text = format!("{title}timestamp{delimiter}cpu{end}");
        for (day, cents) in &rows {
            let time = jiff::Timestamp::from_second(1_751_328_000 + 86_400 * *day as i64).unwrap().strftime(format);
            text += &format!("{time}{delimiter}{}{end}", format!("{:.2}", f64::from(*cents) / 100.0).replace('.', mark));
        }
        let mut rows = rows;
        rows.sort_unstable();
        let wanted: Vec<_> = rows.iter().map(|(_, cents)| f64::from(*cents) / 100.0).collect();
        prop_assert_eq!(&table(&text).metrics[0].values, &wanted, "{}", text);
    }

    #[test]
    fn any_series_is_covered_by_segments_in_order(
        stretches in vec((select(&[0.0, 1.0, 1.5, -3.0, 1e-12, 1e100, f64::NAN][..]), 1..7_usize), 0..12),
    ) {
        let values: Vec<f64> = stretches.into_iter().flat_map(|(value, runs)| vec![value; runs]).chain([1.0]).collect();
        let segments = plimsoll_changes::detect::detect(&values).segments;
        let covered = segments.iter().flat_map(|segment| segment.runs.clone()).filter(|run| !values[*run].is_nan());
        prop_assert!(covered.eq((0..values.len()).filter(|run| !values[*run].is_nan())));
        let runs = vec![Run::default(); values.len()];
        report_in_every_format(&Table { name: "t".into(), runs, metrics: vec![Metric { name: "m".into(), values }] });
    }
}
