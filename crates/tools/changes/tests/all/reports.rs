//! The four reports, on the example of a node agent that got slower.

use plimsoll_changes::{Ack, Criteria, Direction, Table, output::Format};
use serde_json::{Value, json};

use crate::table;

const EXAMPLE: &str = include_str!("../../../../../examples/nightly.csv");

fn report(table: &Table, criteria: Criteria, format: Format) -> String {
    let mut out = Vec::new();
    format.write(&[criteria.evaluate(table)], &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn json_flags_the_first_slow_run_with_orions_percentage() {
    let text = report(&table(EXAMPLE), Criteria::default(), Format::Json);
    let runs: Vec<Value> = serde_json::from_str(&text).unwrap();
    let flagged: Vec<_> = (0..30)
        .filter(|&run| runs[run]["is_changepoint"] == true)
        .collect();
    assert_eq!(flagged, [28]);
    let percent = |metric: &str| {
        runs[28]["metrics"][metric]["percentage_change"]
            .as_f64()
            .unwrap()
    };
    assert_eq!(
        (
            format!("{:.4}", percent("kubelet_avg")),
            percent("podReadyLatency_P99")
        ),
        ("29.1073".into(), 50.0)
    );
    assert_eq!(
        runs[29]["metrics"]["kubelet_avg"],
        json!({"value": 30.2378, "percentage_change": 0, "labels": []})
    );
    assert_eq!(
        [&runs[0]["timestamp"], &runs[0]["buildUrl"]],
        [&json!(1_750_644_000), &json!("https://ci.example/1000")]
    );
    assert_eq!(
        table(text).metrics,
        table(EXAMPLE).metrics,
        "it reads its own output, as it does Orion's"
    );
}

#[test]
fn junit_has_a_case_for_each_metric_and_marks_the_row() {
    let xml = report(&table(EXAMPLE), Criteria::default(), Format::Junit);
    assert!(
        xml.contains(r#"<testsuite name="runs nightly compare" failures="2" tests="5">"#),
        "{xml}"
    );
    assert!(xml.contains(r#"<testcase name=" kubelet_avg regression detection""#));
    let marked = xml
        .lines()
        .find(|line| line.ends_with("| -- changepoint"))
        .unwrap();
    let cells: Vec<_> = marked.split('|').map(str::trim).collect();
    assert_eq!(
        [cells[1], cells[4], cells[5], cells[6]],
        ["28", "34.879", "True", "29.1073"]
    );
}

#[test]
fn text_has_sparklines_and_every_report_tells_of_the_single_tick() {
    let text = report(&table(EXAMPLE), Criteria::default(), Format::Text);
    for words in [
        &format!("{}██", "▁".repeat(28)),
        "REGRESSION +29.1% (25.218 → 32.558)",
        "1 outlier",
        "drifts +",
    ] {
        assert!(text.contains(words), "{words}\n{text}");
    }
    for format in [Format::Text, Format::Json, Format::Junit, Format::Html] {
        let said = report(&table(EXAMPLE), Criteria::default(), format);
        assert_eq!(
            said.matches("single tick: the metric moves in steps of 1000")
                .count(),
            1,
            "{format:?}"
        );
    }
}

#[test]
fn direction_threshold_and_acknowledgements_decide_what_counts() {
    let table = table(EXAMPLE);
    let regressed = |criteria: Criteria| {
        let report = criteria.evaluate(&table);
        report
            .findings
            .iter()
            .filter(|it| it.regressed())
            .map(|it| &*it.metric.name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let ack = |run: usize| {
        vec![Ack {
            uuid: table.runs[run].uuid.clone(),
            metric: "kubelet_avg".into(),
            reason: "".into(),
        }]
    };
    assert_eq!(
        regressed(Criteria {
            direction: Direction::Down,
            ..Criteria::default()
        }),
        "etcd_avg"
    );
    assert_eq!(
        regressed(Criteria {
            direction: Direction::Both,
            ..Criteria::default()
        }),
        "kubelet_avg podReadyLatency_P99 etcd_avg"
    );
    assert_eq!(
        regressed(Criteria {
            threshold: 29.5,
            ..Criteria::default()
        }),
        "podReadyLatency_P99"
    );
    assert_eq!(
        regressed(Criteria {
            acks: ack(28),
            ..Criteria::default()
        }),
        "podReadyLatency_P99"
    );
    assert_eq!(
        regressed(Criteria {
            acks: ack(27),
            ..Criteria::default()
        }),
        "kubelet_avg podReadyLatency_P99"
    );
}

#[test]
fn users_text_stays_text() {
    let nasty = "<script>\"'&\u{1b}[2J]]>";
    let run = |run: usize| {
        let uuid = format!("{nasty}{run}");
        json!({"uuid": uuid, "workload": nasty, nasty: run / 8, "url": nasty})
    };
    let table = table(
        (0..10)
            .map(|index| run(index).to_string())
            .collect::<String>(),
    );
    for format in [Format::Html, Format::Junit] {
        let page = report(&table, Criteria::default(), format);
        assert!(
            page.contains("&lt;script&gt;&quot;&#39;&amp; [2J]]&gt;8"),
            "{page}"
        );
        assert!(
            !page.contains("<script") && !page.contains('\u{1b}'),
            "{page}"
        );
    }
    let text = report(&table, Criteria::default(), Format::Text);
    assert!(
        text.contains("REGRESSION from zero") && !text.contains('\u{1b}'),
        "{text}"
    );
}
