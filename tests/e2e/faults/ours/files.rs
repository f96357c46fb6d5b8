//! Configuration and static manifests that are wrong, or saved in other ways.

use crate::faults::baseline::Baseline;
use crate::harness::*;

/// The same document in the ways that editors and tools save it.
fn spellings(yaml: &str) -> [(&'static str, String); 5] {
    let json =
        serde_json::to_string_pretty(&serde_saphyr::from_str::<Value>(yaml).unwrap()).unwrap();
    [
        ("clean", yaml.to_owned()),
        ("crlf", yaml.replace('\n', "\r\n")),
        ("bom", format!("\u{feff}{yaml}")),
        (
            "comments",
            format!(
                "# Managed by hand\n---\n{}# The end",
                yaml.replacen('\n', " # first\n\n", 1)
            ),
        ),
        ("json", format!("\u{feff}{}", json.replace('\n', "\r\n"))),
    ]
}

/// A static pod's manifest, with the port on line 12.
fn manifest(ns: &Namespace, name: &str, port: &str) -> String {
    format!(
        "apiVersion: v1
kind: Pod
metadata:
  name: {name}
  namespace: {}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: {BUSYBOX}
      ports:
        - containerPort: {port}
      command:
        - sh
        - -c
        - |
          echo two lines
          {IDLE}
",
        ns.name
    )
}

fn config(max_pods: &str) -> String {
    format!(
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: \
         {max_pods}\n"
    )
}

#[test]
fn a_bad_manifest_is_reported_and_its_last_good_version_runs_on() {
    with_exclusive_sandbox(|sandbox, ns| {
        for name in ["edited", "other"] {
            sandbox.write_manifest(&format!("{name}.yaml"), &manifest(ns, name, "80"));
        }
        ns.ready("edited-node0");
        ns.ready("other-node0");
        let baseline = Baseline::record(ns, &["edited-node0", "other-node0"]);

        sandbox.write_manifest("edited.yaml", &manifest(ns, "edited", "eighty"));
        let report = || {
            sandbox
                .log("node")
                .lines()
                .find(|line| line.contains("edited.yaml") && line.contains("eighty"))
                .map(str::to_owned)
        };
        let report = eventually("the report", report);
        assert!(
            report.contains("edited.yaml:12: spec.containers[0].ports[0].containerPort: "),
            "{report}"
        );
        baseline.assert_unchanged();

        // After this restart, only the runtime knows the last good version.
        sandbox.kill("node");
        sandbox.start("node");
        baseline.assert_unchanged();

        sandbox.write_manifest("edited.yaml", &manifest(ns, "edited", "81"));
        let mended = |pod: &Value| {
            pod["spec"]["containers"][0]["ports"][0]["containerPort"] == 81 && pod.is("Ready")
        };
        ns.wait("edited-node0", "the mended version", mended);
    });
}

#[test]
fn manifests_read_the_same_however_they_were_saved() {
    with_exclusive_sandbox(|sandbox, ns| {
        let spellings = spellings(&manifest(ns, "NAME", "80"));
        for (name, text) in &spellings {
            sandbox.write_manifest(&format!("{name}.yaml"), &text.replace("NAME", name));
        }
        let clean = ns.ready("clean-node0");
        for (name, _) in spellings {
            assert_eq!(
                ns.ready(&format!("{name}-{NODE}"))["spec"],
                clean["spec"],
                "{name}"
            );
        }
    });
}

#[test]
fn a_bad_config_names_its_line_and_field_and_a_good_one_reads_however_it_was_saved() {
    with_exclusive_sandbox(|sandbox, ns| {
        ns.run(idle_pod("resident"));
        let baseline = Baseline::record(ns, &["resident"]);
        let file = sandbox.folder.join("config/node.d/pods.conf");
        sandbox.stop("node");

        std::fs::write(&file, config("many")).unwrap();
        let error = sandbox.control("start-part").arg("node").run().failure();
        assert!(error.contains("pods.conf:3: maxPods: "), "{error}");

        for (index, (name, text)) in spellings(&config("100")).into_iter().enumerate() {
            let pods = (101 + index).to_string();
            std::fs::write(&file, text.replace("100", &pods)).unwrap();
            sandbox.start("node");
            sandbox.wait_node(&format!("maxPods from {name}"), |node| {
                node["status"]["capacity"]["pods"] == pods
            });
            sandbox.stop("node");
        }
        std::fs::remove_file(file).unwrap();
        sandbox.start("node");
        baseline.assert_unchanged();
    });
}
