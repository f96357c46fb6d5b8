//! A CI job's use of a detached sandbox, from start to stop.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{http_get, node_port_service, offline_sandbox, traces, web_pod};
use crate::harness::validation::WriteChecker;
use crate::harness::*;

const IMAGE: &str = "plimsoll.test/preloaded:1";

scenarios! {
    mod a_detached_sandbox: Session = Session::start();
    test super::the_api_server_takes_flags_from_the_environment;
    test super::a_second_sandbox_of_the_same_name_is_refused;
    test super::a_service_answers_on_both_families;
    test super::parts_come_back_and_containers_stay needs a_service_answers_on_both_families;
    test super::a_stop_leaves_only_the_logs needs a_service_answers_on_both_families;
}

/// The name of a detached sandbox. Dropping it stops the sandbox, even if a test has failed.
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

struct Session {
    sandbox: Detached,
    api: Api,
    kubeconfig: PathBuf,
    write_checker: WriteChecker,
    /// The job's working directory, which gets the logs.
    work: TempDir,
    _slot: Slot,
}

impl Session {
    fn start() -> Self {
        let slot = Slot::take();
        let work = tempfile::tempdir().unwrap();
        fs::write(work.path().join("image.tar"), Image::new(IMAGE).archive()).unwrap();
        let sandbox = Detached(format!("detached-{}", std::process::id()));
        let mut start = offline_sandbox(&sandbox.0);
        start.args(["--detach", "--logs=logs", "--image=image.tar"]);
        start.args(["--publish=0:30080", "--dual-stack", "--images-on-disk"]);
        start.env(
            "PLIMSOLL_APISERVER_ARGS",
            " --profiling=true  --event-ttl=2h",
        );
        let kubeconfig = PathBuf::from(start.current_dir(work.path()).run().success());
        Self {
            sandbox,
            api: Api::connect(&kubeconfig),
            kubeconfig,
            write_checker: WriteChecker::new(work.path().join("logs")),
            work,
            _slot: slot,
        }
    }
}

impl Fixture for Session {
    fn after_scenario(&self) {
        self.write_checker.assert_none_refused();
    }
}

fn the_api_server_takes_flags_from_the_environment(Session { sandbox, api, .. }: &Session) {
    let profile = block_on(api.client.get_text("/debug/pprof/symbol")).unwrap();
    assert!(profile.contains("num_symbols"));
    let pid = &sandbox.status()["parts"]["apiserver"]["pid"];
    let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    assert!(arguments.split('\0').any(|it| it == "--event-ttl=2h"));
}

fn a_second_sandbox_of_the_same_name_is_refused(Session { sandbox, .. }: &Session) {
    let refusal = offline_sandbox(&sandbox.0).arg("--detach").run().failure();
    assert!(refusal.contains("already exists"), "{refusal}");
}

fn a_service_answers_on_both_families(Session { sandbox, api, .. }: &Session) {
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

fn parts_come_back_and_containers_stay(Session { sandbox, api, .. }: &Session) {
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
    // Once the agent has run a new pod, it has also dealt with the old one.
    api.post(pods, &one_shot("newcomer", "true"));
    api.wait(pods, "newcomer", "its end", |pod| {
        pod.phase() == "Succeeded"
    });
    assert_eq!(
        api.get(&format!("{pods}/web")).container_id("main"),
        container
    );
}

fn a_stop_leaves_only_the_logs(session: &Session) {
    let folder = session.kubeconfig.parent().unwrap();
    let cgroups = traces::cgroups(folder);
    session.sandbox.verb("stop").run().success();
    assert_eq!(traces::processes(&session.sandbox.0), [""; 0]);
    assert!(!folder.exists() && !cgroups.iter().any(|cgroup| cgroup.exists()));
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
        let log = session.work.path().join(format!("logs/{part}.log"));
        assert!(log.metadata().unwrap().len() > 0, "{part}");
    }
}
