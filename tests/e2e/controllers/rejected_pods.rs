//! A ReplicaSet whose pods the node rejects (kubernetes/kubernetes#72593). It has to fail for 20
//! seconds, so it is created first, and other scenarios run meanwhile.

use std::collections::HashSet;
use std::ops::Deref;

use super::support::*;
use crate::harness::*;

/// A sandbox with three simulated nodes beside its real one.
pub struct SimulatedCluster {
    /// The namespace of the failing ReplicaSet, and the history of its pods.
    rejected: Option<(Namespace<'static>, History)>,
    sandbox: StaticSandbox,
}

impl SimulatedCluster {
    pub fn start() -> Self {
        let sandbox = StaticSandbox::new(Sandbox::builder().start());
        add_simulated_nodes(&sandbox);
        Self {
            rejected: None,
            sandbox,
        }
    }
}

impl Deref for SimulatedCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fixture for SimulatedCluster {
    fn after_scenario(&self) {
        self.sandbox.after_scenario();
    }
}

pub fn create_a_set_whose_pods_are_rejected(cluster: &mut SimulatedCluster) {
    let ns = cluster.sandbox.get().namespace();
    let history = ns.pods();
    // The real node lacks the label that the pods select.
    let spec = json!({"replicas": 5, "template": {"spec": {"nodeName": NODE}}});
    ns.create([workload("ReplicaSet", "doomed", spec)]);
    cluster.rejected = Some((ns, history));
}

pub fn a_set_whose_pods_are_rejected_backs_off(cluster: &mut SimulatedCluster) {
    let (ns, history) = cluster.rejected.take().unwrap();
    let created = |pod: &Value| pod["metadata"]["creationTimestamp"].time().as_second();
    let first = created(&history.wait("a pod", |_| true));
    history.wait("a try after the first 20 seconds", |pod| {
        created(pod) > first + 20
    });
    let versions = history.versions();
    let early = versions.iter().filter(|pod| created(pod) <= first + 20);
    let early = early.map(Value::uid).collect::<HashSet<_>>().len();
    println!("{early} pods were made in the first 20 seconds");
    assert!((6..=10).contains(&early), "{early}");

    history.wait_all("few failed pods to be kept", |pods| pods.len() <= 3);
    let names_the_cause = |set: &Value| {
        set.condition("ReplicaFailure")["message"]
            .text()
            .contains("NodeAffinity")
    };
    let sets = ns.collection("apps", "replicasets");
    cluster
        .api
        .wait(&sets, "doomed", "the condition", names_the_cause);

    ns.patch(
        "replicaset/doomed",
        json!({"spec": {"template": {"spec": {"nodeName": null}}}}),
    );
    ns.pods().wait_all("all five to run", |pods| {
        pods.iter().filter(|pod| pod.is("Ready")).count() == 5
    });
}
