//! Files whose header doesn't say all: no regression may be lost without a word.

use plimsoll_changes::read::{Decimal, Hints};

use crate::read_with;

/// The metrics with their values, and the warnings.
#[track_caller]
fn read(text: &str) -> (String, String) {
    let (tables, warnings) = read_with(text, Hints::default()).unwrap();
    let metrics = tables[0]
        .metrics
        .iter()
        .map(|metric| format!("{}={:?}", metric.name, metric.values));
    (metrics.collect::<Vec<_>>().join(" "), warnings.join("\n"))
}

/// As CSV and as JSON Lines, with `cpu` falling from 3 to 1.
fn both(name: &str, cells: [&str; 3]) -> [String; 2] {
    let rows = || cells.iter().zip([3, 2, 1]);
    [
        rows().fold(format!("{name},cpu\n"), |text, (cell, cpu)| {
            text + &format!("{cell},{cpu}\n")
        }),
        rows()
            .map(|(cell, cpu)| format!("{{{name:?}: {cell:?}, \"cpu\": {cpu}}}\n"))
            .collect(),
    ]
}

const EPOCHS: [&str; 3] = ["1753063200", "1752976800", "1752890400"];

#[test]
fn a_column_of_times_orders_the_runs_under_any_name() {
    for (name, cells) in [
        ("Run date", ["2025-07-21", "", "2025-07-19"]),
        ("Run date", ["45859", "45858", "45857"]),
        ("time", EPOCHS),
        ("Timestamp (UTC)", EPOCHS),
        (
            "started",
            [
                "2025-07-21 02:00:00 CEST",
                "2025-07-20 02:00:00 CEST",
                "2025-01-19 02:00:00 CET",
            ],
        ),
        (
            "created_at",
            [
                "2025-07-21T02:00:00",
                "2025-07-20T02:00:00",
                "2025-07-19T02:00:00",
            ],
        ),
    ] {
        for text in both(name, cells) {
            let (metrics, warnings) = read(&text);
            assert!(
                metrics == "cpu=[1.0, 2.0, 3.0]" && warnings.contains(name),
                "{text}{metrics}\n{warnings}"
            );
        }
    }
    assert_eq!(
        read("day,time,cpu\n2025-07-21,10:00,2\n2025-07-21,09:00,1\n").0,
        "cpu=[1.0, 2.0]"
    );
}

#[test]
fn a_column_that_only_looks_like_times_gets_a_warning() {
    for (name, cells) in [
        (
            "started",
            [
                "2025-07-21 02:00 IST",
                "2025-07-20 02:00 IST",
                "2025-07-19 02:00 IST",
            ],
        ),
        ("ran", ["7/21/25", "7/20/25", "7/19/25"]),
        ("t", EPOCHS),
        ("real_time", ["1500000000", "1400000000", "1450000000"]),
    ] {
        for text in both(name, cells) {
            let (metrics, warnings) = read(&text);
            assert!(metrics.ends_with("cpu=[3.0, 2.0, 1.0]"), "{text}{metrics}");
            assert!(
                warnings.contains("stay in the order of the file"),
                "{text}{warnings}"
            );
        }
    }
}

#[test]
fn versions_are_no_dates_and_numbered_builds_no_metrics() {
    let builds = [
        "Build number",
        "BUILD_NUMBER",
        "Run #",
        "build no.",
        "job-id",
    ]
    .map(|name| (name, ["7", "8", "9"]));
    for (name, cells) in builds
        .into_iter()
        .chain([("ocp", ["4.10.40", "4.10.35", "4.10.31"])])
    {
        for text in both(name, cells) {
            assert_eq!(
                read(&text),
                ("cpu=[3.0, 2.0, 1.0]".into(), String::new()),
                "{text}"
            );
        }
    }
    assert_eq!(read("pod_num,valid\n1,2\n").0, "pod_num=[1.0] valid=[2.0]");
}

#[test]
fn a_metric_is_read_or_named_in_a_warning() {
    assert_eq!(read("uuid, \"cpu\"\na, \"1.5\"\n").0, "cpu=[1.5]");
    assert_eq!(read("uuid,cpu\na,1.5 cores\n").0, "cpu=[1.5]");
    assert_eq!(
        read(",uuid,,cpu\n0,a,1.5,2\n"),
        ("column 3=[1.5] cpu=[2.0]".into(), String::new())
    );
    assert!(
        read(",uuid,cpu\n950,a,2\n")
            .1
            .contains("took column 1 for the rows' numbers")
    );
    for cells in [
        ["1 apple", "2 apples", "3 apples"],
        ["$1", "$2", "$3"],
        ["1m30s", "1m31s", "2m0s"],
    ] {
        for text in both("cost", cells) {
            assert!(read(&text).1.contains("\"cost\" isn't judged"), "{text}");
        }
    }
    assert!(
        read("uuid,a,b\nx,1,1\ny,late,1\nz,late,1\n")
            .1
            .contains("\"a\" isn't judged: only 1 of its 3")
    );
}

#[test]
fn fractions_that_would_fit_better_as_thousands_are_refused() {
    for text in [
        "uuid\ta\nx\t950\ny\t1.351\n",
        "uuid;b;a\nx;4.20;950\ny;4.20;1.351\n",
        "uuid;b;a\nx;0,5;950\ny;1;1,351\n",
    ] {
        let error = read_with(text, Hints::default()).unwrap_err();
        assert!(
            error.starts_with("runs.txt:3: ") && error.contains("give --decimal"),
            "{error}"
        );
    }
    let hints = Hints {
        decimal: Some(Decimal::Comma),
        dates: None,
    };
    assert_eq!(
        read_with("uuid\ta\nx\t950\ny\t1.351\n", hints).unwrap().0[0].metrics[0].values,
        [950.0, 1351.0]
    );
    assert_eq!(
        read("uuid,a\nw,0\nx,25\ny,25.351\n").0,
        "a=[0.0, 25.0, 25.351]"
    );
}

#[test]
fn a_footer_is_left_out_but_not_runs_that_name_their_statistic() {
    let (metrics, warnings) = read("name,cpu\na,1\nb,2\nMax,2\nStdDev,1\n");
    assert!(
        metrics == "cpu=[1.0, 2.0]" && warnings.contains("left out the row \"Max\""),
        "{metrics} {warnings}"
    );
    assert_eq!(
        read("uuid,date,cpu\na,2025-07-01,1\nMax,2025-07-01,1\n").0,
        "cpu=[1.0]"
    );
    for text in [
        "stat,timestamp,cpu\nmean,1752890400,1\nmean,1752976800,2\n",
        "stat,cpu\nmean,1\nmean,2\n",
    ] {
        assert_eq!(read(text), ("cpu=[1.0, 2.0]".into(), String::new()));
    }
}

#[test]
fn short_years_in_json_are_judged_together() {
    let [_, json] = both("timestamp", ["25/06/24", "25/06/23", "25/06/22"]);
    assert!(
        read_with(json, Hints::default())
            .unwrap_err()
            .contains("with the year")
    );
}
