//! Reading pod manifests, as people and their editors save them.

use std::fs;

use k8s_openapi::api::core::v1::Pod;

use super::*;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: café # a comment
  labels: {app.kubernetes.io/name: web, empty: }
spec:
  hostNetwork: yes
  containers:
  - name: main
    args: ['1.10', '0644', 'no']
    resources:
      limits: &limits {cpu: 0.5, memory: 1048576}
      requests: {<<: *limits, cpu: 1}
    livenessProbe:
      httpGet: {port: 8080}
  volumes:
  - name: keys
    secret:
      defaultMode: 0644
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Document<Pod>, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read_document(file.path())
}

/// The error without its file's name.
fn error_text(bytes: impl AsRef<[u8]>) -> String {
    read(bytes)
        .unwrap_err()
        .to_string()
        .split_once(':')
        .unwrap()
        .1
        .to_owned()
}

#[test]
fn takes_yaml_as_kubernetes_does() {
    let document = read(POD).unwrap();
    assert_eq!(document.unknown_fields, []);
    let pod = serde_json::to_value(document.value).unwrap();
    let container = &pod["spec"]["containers"][0];
    assert_eq!(pod["metadata"]["labels"]["empty"], "");
    assert_eq!(pod["spec"]["hostNetwork"], true);
    assert_eq!(pod["spec"]["volumes"][0]["secret"]["defaultMode"], 0o644);
    assert_eq!(container["args"], serde_json::json!(["1.10", "0644", "no"]));
    assert_eq!(container["livenessProbe"]["httpGet"]["port"], 8080);
    assert_eq!(container["resources"]["limits"]["cpu"], "0.5");
    assert_eq!(
        container["resources"]["requests"],
        serde_json::json!({"cpu": "1", "memory": "1048576"})
    );
}

#[test]
fn every_way_of_saving_reads_the_same() {
    let clean = read(POD).unwrap().value;
    let marked = format!("\u{feff}{}", POD.replace('\n', "\r\n"));
    let json = serde_json::to_string_pretty(&clean).unwrap();
    let forms: [Vec<u8>; 7] = [
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("# licence\n---\n{POD}---\n# nothing more\n").into(),
        json.replace("  ", "\t").replace("420", "420.0").into(),
        format!("\u{feff}{json}").into(),
        serde_json::to_vec(&clean).unwrap(),
    ];
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(read(form).unwrap().value, clean, "form {index}");
    }
}

#[test]
fn a_bad_value_is_named_by_line_and_field() {
    for (good, bad, start) in [
        (
            "'1.10'",
            "1.10",
            "10: spec.containers[0].args[0]: expected text, but this reads as 1.1: put it in \
             quotes",
        ),
        (
            "cpu: 0.5",
            "cpu: half",
            "12: spec.containers[0].resources.limits.cpu: \"half\" is not a quantity",
        ),
        (
            "0644\n",
            "rw\n",
            "19: spec.volumes[0].secret.defaultMode: invalid type",
        ),
        (
            "kind: Pod",
            "kind: Job",
            "1: invalid value: string \"Job\", expected Pod",
        ),
        (
            "  hostNetwork",
            "  volumes: []\n  hostNetwork",
            "17: duplicate",
        ),
        ("  volumes", "\tvolumes", "16: "),
        ("0644\n", "0644\n---\nkind: Pod\n", "21: a second document"),
        ("spec:", "\0spec:", "6: holds a zero byte"),
    ] {
        let error_text = error_text(POD.replace(good, bad));
        assert!(error_text.starts_with(start), "{error_text}");
    }
    assert!(error_text(b"kind: Pod\nmetadata: {name: caf\xe9}").starts_with("2: not UTF-8"));
    let unmarked: Vec<u8> = POD.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(error_text(unmarked).contains("UTF-16 without a byte-order mark"));
    assert_eq!(error_text("# nothing\n"), " the file is empty");
}

#[test]
fn knows_the_line_of_every_field() {
    let document = read(POD.replace("livenessProbe", "livenesProbe")).unwrap();
    let line = |field| document.source.root.line_of(field);
    assert_eq!(
        document.unknown_fields,
        [document.source.location("spec.containers[0].livenesProbe")]
    );
    assert_eq!(line("spec.containers[0].livenesProbe"), 14);
    assert_eq!(line("metadata.labels.app.kubernetes.io/name"), 5);
    assert_eq!(line("metadata.labels[app.kubernetes.io/name]"), 5);
    assert_eq!(line("spec.volumes[0].missing"), 17);
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_eq!(
        error_text(vec![b' '; text::MAX_FILE_BYTES as usize + 1]),
        " larger than the limit of 3 MiB"
    );
    let nested = |depth| format!("x: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(
        read(nested(MAX_DOCUMENT_DEPTH - 1))
            .unwrap()
            .unknown_fields
            .len(),
        1
    );
    for depth in [MAX_DOCUMENT_DEPTH, 100_000] {
        assert_eq!(
            error_text(nested(depth)),
            "1: nested deeper than the limit of 32"
        );
    }
    let chain: String = (1..40)
        .map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))
        .collect();
    assert!(
        error_text(format!("a0: &a0 x\n{chain}")).contains("nested deeper than the limit of 32")
    );
    let level = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let error_text = error_text(format!(
        "a0: &a0 x\n{}",
        (1..10).map(level).collect::<String>()
    ));
    assert!(
        error_text.contains("more keys and values than the limit of 100000"),
        "{error_text}"
    );
}

#[test]
fn a_pipe_is_refused_without_waiting_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pod.yaml");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RUSR).unwrap();
    assert_eq!(
        read_document::<Pod>(&pipe).unwrap_err().message,
        "not a regular file"
    );
}
