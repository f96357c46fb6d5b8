//! Files as people save them.

use std::fs;

use plimsoll_changes::{
    Table,
    read::{Decimal, Hints, MAX_BYTES, MAX_RUNS, Reader},
};
use serde_json::json;

use crate::{read_with, table};

const CLEAN: &str =
    "uuid,timestamp,cpu,url\na,2025-07-12,1200.5,x\nb,2025-07-13,3,y\nc,2025-07-14,0.25,z\n";

fn error(text: impl AsRef<[u8]>) -> String {
    read_with(text, Hints::default()).unwrap_err()
}

fn columns(table: &Table) -> String {
    table
        .metrics
        .iter()
        .map(|metric| format!("{}={:?}", metric.name, metric.values))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn saved_forms_give_the_same_table() {
    let clean = table(CLEAN);
    assert_eq!(columns(&clean), "cpu=[1200.5, 3.0, 0.25]");
    assert_eq!(
        (clean.runs[2].field("url"), &*clean.runs[2].time()),
        (Some("z"), "2025-07-14T00:00:00Z")
    );
    for text in [
        "\u{feff}Nightly, \
         2025;;;\r\n;;;\r\nUUID;Timestamp;cpu;url\r\nc;14.07.2025;0,25;z\r\na;12.07.2025;1.200,5;\
         x\r\nb;13.07.2025;3;y\r\n",
        "sep=,\nuuid, date ,cpu,url,\n\na,7/12/2025,\"1,200.5\",x,\nb,7/13/2025, 3 \
         ,y,\nc,7/14/2025,.25,z,\nTotal,,1203.75,,\n",
        "uuid\ttimestamp\tcpu\turl\ra\t1752278400\t1200.5 ms\tx\rb\t1752364800\t3 \
         ms\ty\rc\t1752451200\t0.25 ms\tz",
        r#"{"uuid":"b","timestamp":"13/07/2025","cpu":"3","url":"y"}
           {"uuid":"a","timestamp":"12/07/2025","cpu":1200.5,"url":"x"}
           {"url":"z","uuid":"c","timestamp":"14/07/2025","cpu":0.25}"#,
        &format!("{CLEAN}{CLEAN}"),
    ] {
        assert_eq!(table(text), clean, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(table(utf16), clean);
}

#[test]
fn uuid_and_timestamp_are_optional_and_cells_may_be_empty() {
    assert_eq!(
        columns(&table("Latency\n\nms\n1,5\n2,25\n")),
        "ms=[1.5, 2.25]"
    );
    assert_eq!(columns(&table("uuid;µs\na;1,5\n")), "µs=[1.5]");
    assert_eq!(
        columns(&table("# runs\n{\"\\\"NaN\": NaN}\n{\"\\\"NaN\": 1}")),
        "\"NaN=[NaN, 1.0]"
    );
    let gaps = table("My runs\nindex,a,b,ocpVersion\n0,1,,4.19\n1,N/A,2,4.20\n");
    assert_eq!(columns(&gaps), "a=[1.0, NaN] b=[NaN, 2.0]");
    assert_eq!(
        (&*gaps.runs[1].uuid, gaps.runs[1].field("ocpVersion")),
        ("run-1", Some("4.20"))
    );
    for nothing in ["", "\n", "uuid,timestamp,cpu\n", "[]", "uuid,cpu\na,\n"] {
        assert_eq!(
            read_with(nothing, Hints::default()).unwrap().0,
            [],
            "{nothing:?}"
        );
    }
}

#[test]
fn doubt_is_an_error_with_its_line_and_cause() {
    for (text, said) in [
        (
            "timestamp,a\r\n\r\n01/02/2025,1\r\n",
            ":3: \"01/02/2025\" may begin with the day or with the month",
        ),
        (
            "uuid;a\nx;950\ny;1,234\n",
            ":3: \"1,234\" in the column \"a\" may have a decimal mark",
        ),
        (
            "uuid;a\nx;1,5\ny;2.5\n",
            ":3: \"2.5\" in the column \"a\" doesn't fit",
        ),
        (
            "uuid,a\nx,1\ny,oops\nz,3\n",
            ":3: \"oops\" in the column \"a\" isn't a number",
        ),
        (
            "uuid,a\nx,1 s\ny,900 ms\n",
            ":3: \"900 ms\" in the column \"a\" has another unit",
        ),
        (
            "uuid,a\nx,1,5\n",
            ":2: 3 cells, but the header on line 1 has 2",
        ),
        ("uuid,a,b\nx,1,\"open\ny,2,c\n", ":2: a quote is opened"),
        ("uuid,a,a\nx,1,2\n", ":1: two columns are named \"a\""),
        (
            "uuid,a\nx,1\nx,2\n",
            ":3: \"a\" is 2, but 1 for the same run \"x\" at runs.txt:2",
        ),
        (
            "timestamp,a\n2025-01-01,1\n,2\n",
            ":3: this run has no timestamp",
        ),
        ("timestamp,a\nsoon,1\n", ":2: \"soon\" isn't a date"),
        ("1,2\n3,4\n", ":1: no header"),
        ("a,b\n1e999,1\n", ":2: \"a\" is inf, beyond the limit"),
        ("{\"a\":1}\n{\"a\":}\n", ":2: bad JSON"),
        (
            "{\"a\":1}\n{\"a\":\"slow\"}\n",
            ":2: \"a\" is \"slow\" here",
        ),
        (&"{\"a\":".repeat(100_000), ":1: bad JSON"),
    ] {
        assert!(
            error(text).starts_with(&format!("runs.txt{said}")),
            "{said}: {}",
            error(text)
        );
    }
    assert!(error(b"a\n1\nPK\0\xff\n").starts_with("runs.txt:3: holds a zero byte"));
    assert_eq!(
        error(b"My runs\nuuid;\xb5s\na;1,5\n"),
        "runs.txt:2: not UTF-8 or UTF-16: save the file as UTF-8"
    );
    let hints = Hints {
        decimal: Some(Decimal::Point),
        dates: None,
    };
    assert_eq!(
        columns(&read_with("uuid;a\nx;950\ny;1,234\n", hints).unwrap().0[0]),
        "a=[950.0, 1234.0]"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MAX_BYTES + 1).unwrap();
    let refusal = Reader::new(Hints::default())
        .path(file.path())
        .unwrap_err()
        .to_string();
    assert!(refusal.ends_with("over the limit of 128 MiB"), "{refusal}");
    assert!(
        error(format!("a\n{}", "1\n".repeat(MAX_RUNS + 1)))
            .ends_with("more runs than the limit of 100000")
    );
    let fields: String = (0..300)
        .map(|field| format!("{{\"f{field}\":\"x\"}}\n"))
        .collect();
    assert_eq!(
        error(fields),
        "runs.txt:201: more text fields than the limit of 200"
    );
}

#[test]
fn a_history_is_compared_within_each_workload_and_survives_a_torn_record() {
    let record = |uuid: &str, pods: u32, ready: f64| {
        let rest = json!({
            "uuid": uuid,
            "timestamp": "2026-01-02T03:04:05Z",
            "workload": "node-density",
            "cluster": {"nodes": 1},
            "parameters": {"pods": pods, "rate": null},
            "labels": {"commit": "1234"},
            "metrics": {"ready_ms": ready},
        });
        format!("{{\"version\":1,{}\n", &rest.to_string()[1..])
    };
    let text = [
        record("a", 1, 5.0),
        "{\"version\":1,\"uu\n".into(),
        record("b", 9, 50.0),
        record("c", 1, 6.0),
    ]
    .concat();
    let (tables, warnings) = read_with(text, Hints::default()).unwrap();
    let found: Vec<_> = tables
        .iter()
        .map(|table| format!("{}: {}", table.name, columns(table)))
        .collect();
    assert_eq!(
        found,
        [
            "node-density pods=1: ready_ms=[5.0, 6.0]",
            "node-density pods=9: ready_ms=[50.0]"
        ]
    );
    assert_eq!(tables[0].runs[0].field("commit"), Some("1234"));
    assert_eq!(warnings, ["runs.txt:2: left out an unfinished record"]);
}

#[test]
fn kube_burners_folders_give_a_run_for_each_uuid() {
    let root = tempfile::tempdir().unwrap();
    for (uuid, day, p99) in [("a", 2, 3000), ("b", 1, 2000)] {
        let folder = root.path().join(format!("collected-metrics-{uuid}"));
        let document = |name: &str, mut fields: serde_json::Value| {
            fields["metricName"] = json!(name);
            fields["uuid"] = json!(uuid);
            fields["jobName"] = json!("density");
            fields["timestamp"] = json!(format!("2025-07-0{day}T00:00:00.5Z"));
            fields
        };
        let quantiles = document(
            "podLatencyQuantilesMeasurement",
            json!({"quantileName": "Ready", "P99": p99}),
        );
        fs::create_dir(&folder).unwrap();
        for (name, content) in [
            (
                "podLatencyQuantilesMeasurement-density.json",
                json!([quantiles]),
            ),
            (
                "kubelet.json",
                [day, 5]
                    .map(|value| document("kubelet", json!({"value": value})))
                    .into(),
            ),
            ("other.json", json!({"port": 80})),
        ] {
            fs::write(folder.join(name), format!("{content:#}")).unwrap();
        }
    }
    let mut reader = Reader::new(Hints::default());
    reader.path(root.path()).unwrap();
    let [table] = &reader.finish().unwrap().0[..] else {
        panic!("expected one table")
    };
    assert_eq!(table.name, "density");
    assert_eq!(
        columns(table),
        "kubelet_avg=[3.0, 3.5] podReadyLatency_P99=[2000.0, 3000.0]"
    );
}
