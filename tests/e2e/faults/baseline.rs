//! Checks that a fault changed nothing, not even for a moment.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use super::runtime;
use crate::harness::*;

/// Watches the Node and some pods from before a fault until after it.
pub struct Baseline<'a> {
    ns: &'a Namespace<'a>,
    node: History,
    pods: Vec<(History, Vec<String>)>,
}

impl<'a> Baseline<'a> {
    /// Starts recording. The pods must have reached the state in which they are to stay.
    #[track_caller]
    pub fn record(ns: &'a Namespace, pods: &[&str]) -> Self {
        let pods = pods
            .iter()
            .map(|name| (ns.history(name), runtime::ids_of(ns.sandbox, &ns.pod(name))));
        Self {
            ns,
            node: ns.sandbox.api.history_of("/api/v1/nodes", NODE),
            pods: pods.collect(),
        }
    }

    /// Asserts that no condition, container or address has changed since [`Self::record`].
    #[track_caller]
    pub fn assert_unchanged(&self) {
        catch_up(self.ns);
        assert_constant(&self.node, self.ns.sandbox.node(), conditions);
        self.each_pod(|pod| {
            json!([
                conditions(pod),
                pod.phase(),
                pod["status"]["startTime"],
                containers(pod)
            ])
        });
    }

    /// Asserts only that the same containers still run, which is all that kubelet keeps through a
    /// restart.
    #[track_caller]
    pub fn assert_same_containers(&self) {
        catch_up(self.ns);
        for (history, ids) in &self.pods {
            let before = &history.versions()[0];
            let same = |now: &[Value]| now.iter().any(|now| containers(now) == containers(before));
            history.wait_all(&format!("the containers {}", containers(before)), same);
            assert_eq!(
                &runtime::ids_of(self.ns.sandbox, before),
                ids,
                "the runtime's containers of {}",
                before.name()
            );
        }
    }

    #[track_caller]
    fn each_pod(&self, view: fn(&Value) -> Value) {
        for (history, ids) in &self.pods {
            let pod = self.ns.pod(history.versions()[0].name());
            assert_eq!(
                &runtime::ids_of(self.ns.sandbox, &pod),
                ids,
                "the runtime's containers of {}",
                pod.name()
            );
            assert_constant(history, pod, view);
        }
    }
}

/// Runs a new pod to its end. By then the agent has dealt with the pods that it knew before.
#[track_caller]
pub fn catch_up(ns: &Namespace) {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let name = format!("newcomer-{}", MADE.fetch_add(1, Ordering::Relaxed));
    ns.sandbox.api.post(
        &ns.path("pods"),
        &one_shot(&name, "true").spec(json!({"nodeName": NODE})),
    );
    assert_eq!(ns.ended(&name).phase(), "Succeeded");
}

/// `latest` is read afresh, because a watch that was cut may be behind.
#[track_caller]
fn assert_constant(history: &History, latest: Value, view: fn(&Value) -> Value) {
    let versions = history.versions();
    for version in versions.iter().chain([&latest]) {
        let was = view(&versions[0]);
        let is = view(version);
        assert!(
            was == is,
            "{} changed\nfrom {was}\n  to {is}",
            latest.name()
        );
    }
}

fn conditions(object: &Value) -> Value {
    let all = object["status"]["conditions"].items().iter();
    let by_type = all.map(|each| {
        (
            each["type"].text(),
            [&each["status"], &each["lastTransitionTime"]],
        )
    });
    json!(by_type.collect::<BTreeMap<_, _>>())
}

fn containers(pod: &Value) -> Value {
    let all = ["initContainerStatuses", "containerStatuses"]
        .iter()
        .flat_map(|list| pod["status"][list].items());
    let all = all.map(|each| {
        json!([
            each["containerID"],
            each["restartCount"],
            each["state"],
            each["ready"]
        ])
    });
    // A pod that has ended has given its address back.
    json!([
        all.collect::<Value>(),
        (pod.phase() == "Running").then_some(&pod["status"]["podIP"])
    ])
}
