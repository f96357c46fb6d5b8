//! The command `plimsoll changes`: its options and exit statuses. What it finds is tested in its
//! own crate.

use crate::harness::*;

const NIGHTLY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/nightly.csv");

/// Runs the command, and returns its exit status and all that it wrote.
fn changes(args: &[&str], input: &str) -> (i32, String) {
    let outcome = plimsoll()
        .arg("changes")
        .args(args)
        .run_with(input.as_bytes());
    (
        outcome.status.code().unwrap(),
        outcome.stdout + &outcome.stderr,
    )
}

#[test]
fn exit_statuses_are_orions() {
    for (args, input, status, words) in [
        (&[NIGHTLY][..], "", 2, "REGRESSION +29.1%"),
        (
            &[NIGHTLY, "--threshold", "51"],
            "",
            0,
            "No regression in 5 metrics",
        ),
        (
            &[NIGHTLY, "--direction", "down", "--metric", "kube*"],
            "",
            0,
            "No regression in 1 metric",
        ),
        (&[NIGHTLY, "--output", "junit"], "", 2, "failures=\"2\""),
        (&[NIGHTLY, "--output", "html"], "", 2, "<svg"),
        (
            &[NIGHTLY, "--direction", "sideways"],
            "",
            1,
            "up, down, both",
        ),
        (&[NIGHTLY, "--metric", "typo"], "", 1, "no metric \"typo\""),
        (&["/dev/null/absent.csv"], "", 1, "/dev/null/absent.csv: "),
        (
            &["/dev/stdin"],
            "date,a\n01/02/2025,1\n",
            1,
            "/dev/stdin:2: ",
        ),
        (
            &["/dev/stdin", "--dates", "day-first"],
            "date,a\n01/02/2025,1\n",
            0,
            "2025-02-01",
        ),
        (&["/dev/stdin"], "uuid,a\n", 3, "no data"),
        (&["--help"], "", 0, "Examples:"),
    ] {
        let (code, said) = changes(args, input);
        assert!(
            code == status && said.contains(words),
            "{args:?} gave {code}:\n{said}"
        );
    }
}

#[test]
fn acknowledged_changes_pass() {
    let runs: Value = serde_json::from_str(&changes(&[NIGHTLY, "--output", "json"], "").1).unwrap();
    let uuid = runs[28]["uuid"].text();
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |text: &str| {
        std::fs::write(&file, text).unwrap();
        changes(&[NIGHTLY, "--ack", file.path().to_str().unwrap()], "")
    };
    let entry = |metric| {
        format!(
            "  - uuid: {uuid}\n    metric: {metric}\n    reason: \"known\"\n    version: \
             \"4.20\"\n"
        )
    };
    let one = format!("---\nack:\n{}", entry("kubelet_avg"));
    assert_eq!([with("ack:\n").0, with(&one).0], [2, 2]);
    let (status, said) = with(&(one + &entry("podReadyLatency_P99")));
    assert!(
        status == 0 && said.contains("acknowledged +29.1%") && said.contains("known"),
        "{said}"
    );
    let (status, said) = with("ack:\n  - uuid: a\n");
    assert!(
        status == 1 && said.contains(":2: ack[0]: missing field `metric`"),
        "{said}"
    );
}
