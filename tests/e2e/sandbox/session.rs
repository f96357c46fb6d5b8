//! A CI job's use of a detached sandbox, from start to stop. One test, because a start is costly.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::{http_get, node_port_service, offline_sandbox, traces, web_pod};
use crate::harness::*;

const IMAGE: &str = "plimsoll.test/preloaded:1";

/// Stops the sandbox even if the test fails.
struct Detached(String);

impl Drop for Detached {
    fn drop(&mut self) {
        self.verb("stop").run();
    }
}

impl Detached {
    fn verb(&self, verb: &str) -> Command {
        let mut command = plimsoll();
        command.args(["sandbox", verb, &self.0]);
        command
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.verb("status").args(["-o", "json"]).run().success()).unwrap()
    }
}

#[test]
fn a_detached_sandbox_serves_heals_stops_and_keeps_its_logs() {
    let _slot = Slot::take();
    let work = tempfile::tempdir().unwrap();
    fs::write(work.path().join("image.tar"), Image::new(IMAGE).archive()).unwrap();
    let sandbox = Detached(format!("detached-{}", std::process::id()));
    let mut start = offline_sandbox(&sandbox.0);
    start.args([
        "--detach",
        "--logs=logs",
        "--image=image.tar",
        "--publish=0:30080",
        "--dual-stack",
        "--images-on-disk",
    ]);
    start.env(
        "PLIMSOLL_APISERVER_ARGS",
        " --profiling=true  --event-ttl=2h",
    );
    let kubeconfig = start.current_dir(work.path()).run().success();
    let api = Api::connect(Path::new(&kubeconfig));
    assert!(
        block_on(api.client.get_text("/debug/pprof/symbol"))
            .unwrap()
            .contains("num_symbols")
    );
    let arguments = fs::read_to_string(format!(
        "/proc/{}/cmdline",
        sandbox.status()["parts"]["apiserver"]["pid"]
    ));
    assert!(
        arguments
            .unwrap()
            .split('\0')
            .any(|argument| argument == "--event-ttl=2h")
    );
    let folder = Path::new(&kubeconfig).parent().unwrap();
    let refusal = offline_sandbox(&sandbox.0).arg("--detach").run().failure();
    assert!(refusal.contains("already exists"), "{refusal}");

    serves_both_families(&sandbox, &api);
    parts_come_back_and_containers_stay(&sandbox, &api);

    let groups = traces::cgroups(folder);
    sandbox.verb("stop").run().success();
    assert_eq!(traces::processes(&sandbox.0), [""; 0]);
    assert!(!folder.exists() && !groups.iter().any(|group| group.exists()));
    for part in [
        "etcd",
        "apiserver",
        "controllers",
        "scheduler",
        "containerd",
        "node",
        "proxy",
        "dns",
        "metrics",
    ] {
        assert!(
            work.path()
                .join(format!("logs/{part}.log"))
                .metadata()
                .unwrap()
                .len()
                > 0,
            "{part}"
        );
    }
}

fn serves_both_families(sandbox: &Detached, api: &Api) {
    let mut service = node_port_service("web").spec(json!({"ipFamilyPolicy": "RequireDualStack"}));
    service["spec"]["ports"][0]["nodePort"] = json!(30080);
    let service = api.post("/api/v1/namespaces/default/services", &service);
    api.post(
        "/api/v1/namespaces/default/pods",
        &web_pod("web").main(json!({"image": IMAGE})),
    );
    let address = sandbox.status()["published"][0]["address"]
        .text()
        .to_owned();
    assert_eq!(
        eventually("the published port to answer", || http_get(&address)),
        "web"
    );

    let mut curl = sandbox.verb("exec");
    curl.args(["--", "curl", "-fsg", "--noproxy", "*", "--max-time", "2"]);
    curl.arg(format!(
        "http://[{}]",
        service["spec"]["clusterIPs"][1].text()
    ));
    let answer = eventually("the IPv6 Service to answer", || {
        Some(curl.run()).filter(|outcome| outcome.status.success())
    });
    assert_eq!(answer.success(), "web");
}

fn parts_come_back_and_containers_stay(sandbox: &Detached, api: &Api) {
    let pods = "/api/v1/namespaces/default/pods";
    // It may answer before its status says so.
    let container = api
        .wait(pods, "web", "Ready", |pod| pod.is("Ready"))
        .container_id("main")
        .to_owned();
    let part = |name: &str| sandbox.status()["parts"][name].clone();
    let first = part("containerd")["pid"].as_i64().unwrap();
    kill_process(
        Pid::from_raw(first.try_into().unwrap()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    let second = eventually("a new containerd", || {
        Some(part("containerd")).filter(|now| now["pid"].as_i64().is_some_and(|pid| pid != first))
    });
    assert_eq!(second["restarts"], 1);
    assert!(second["lastExit"].text().contains("SIGKILL"), "{second}");

    let refusal = sandbox.verb("start-part").arg("node").run().failure();
    assert!(refusal.contains("node is already running"), "{refusal}");
    for name in ["node", "containerd"] {
        sandbox.verb("stop-part").arg(name).run().success();
        assert_eq!(part(name)["state"], "stopped");
    }
    assert_eq!(
        http_get(sandbox.status()["published"][0]["address"].text()).as_deref(),
        Some("web")
    );
    sandbox.verb("start-part").arg("containerd").run().success();

    let error = sandbox
        .verb("start-part")
        .args(["node", "--program=upstream", "--arg=--no-such-flag"])
        .run()
        .failure();
    assert!(
        error.contains("node failed to start") && error.contains("no-such-flag"),
        "{error}"
    );
    assert_eq!(part("node")["state"], "stopped");
    let program = if Agent::under_test() == Agent::Ours {
        "ours"
    } else {
        "upstream"
    };
    sandbox
        .verb("start-part")
        .args(["node", "--program", program])
        .run()
        .success();
    assert_eq!(part("node")["program"], program);
    // Once it has run a new pod, the agent has had its say on the old one.
    api.post(pods, &one_shot("newcomer", "true"));
    api.wait(pods, "newcomer", "its end", |pod| {
        pod.phase() == "Succeeded"
    });
    assert_eq!(
        api.get(&format!("{pods}/web")).container_id("main"),
        container
    );
}
