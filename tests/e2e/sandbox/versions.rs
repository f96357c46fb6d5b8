//! Sandboxes on other versions of upstream's programs than the default ones.

use std::path::Path;

use plimsoll_model::Version;

use crate::harness::*;
use crate::pods::support::{SERVE, probe, then_idle};

#[test]
fn the_agent_works_on_containerd_1_7_and_an_untested_kubernetes_gets_one_warning() {
    // Today's programs stand in for those of the next minor.
    let next = format!("{}.0", Version::kubernetes().next_minor());
    let tools = ToolsFolder::default().with("containerd-1.7");
    let kubectl = installed_tools().join("kubectl").canonicalize().unwrap();
    for name in ["kube-apiserver", "kube-proxy"] {
        let script = format!("exec '{}' \"$@\"", kubectl.with_file_name(name).display());
        let path = Path::new(tools.path()).join(&next).join(name);
        ToolsFolder::write_stand_in(&path, &next, &script);
    }
    let builder = Sandbox::builder().env("PLIMSOLL_TOOLS", tools.path());
    let sandbox = builder.arg(&format!("--kubernetes={next}")).start();
    pods_work(&sandbox, "1.7.");
    let status: Value = serde_json::from_str(&sandbox.sh("plimsoll status -o json")).unwrap();
    assert_eq!(status["kubernetes"], next);
    let warnings = status["warnings"].items();
    assert!(
        warnings.len() == 1 && warnings[0].text().contains(&next),
        "{warnings:?}"
    );
}

#[test]
#[ignore = "a cluster in the short tests begins on containerd 1.6"]
fn the_agent_works_on_containerd_1_6() {
    let tools = ToolsFolder::default().with("containerd-1.6");
    let sandbox = Sandbox::builder()
        .env("PLIMSOLL_TOOLS", tools.path())
        .start();
    pods_work(&sandbox, "1.6.");
}

#[test]
fn a_version_that_is_not_installed_is_refused_by_name() {
    for (version, words) in [
        ("1.2", "scripts/setup --kubernetes 1.2"),
        ("new", "a version is written as"),
    ] {
        let mut command = plimsoll();
        command.args([
            "sandbox",
            "--offline",
            "--kubernetes",
            version,
            "--",
            "true",
        ]);
        let error = command.run().failure();
        assert!(error.contains(words), "{error}");
    }
}

fn pods_work(sandbox: &Sandbox, version: &str) {
    let runtime = sandbox.node()["status"]["nodeInfo"]["containerRuntimeVersion"].clone();
    assert!(
        runtime
            .text()
            .starts_with(&format!("containerd://{version}")),
        "{runtime}"
    );
    let ns = sandbox.namespace();
    let readiness = json!({"readinessProbe": probe(json!({"httpGet": {"port": 8080}}))});
    let web = ns.run(pod("web", &then_idle(SERVE)).main(readiness));
    let script = format!("wget -qO- http://{}:8080", web["status"]["podIP"].text());
    assert_eq!(ns.output_of(one_shot("client", &script)), "web");

    // A container that ends while the runtime is away keeps its exit code.
    let job = ns.run(one_shot("job", IDLE));
    let pid = sandbox.container_pid(job.container_id("main"));
    ns.until("job", "pidof sleep");
    sandbox.stop("containerd");
    sandbox.sh(&format!(
        "kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.05; done"
    ));
    sandbox.start("containerd");
    assert_eq!(ns.ended("job").phase(), "Succeeded");
    assert_eq!(ns.until("web", "hostname"), "web");
    ns.delete("web");
}
