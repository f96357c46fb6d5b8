//! Workloads that keep changing, and what they must come to.

use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_api::Patch;

use super::Dice;
use crate::clusters::availability::write;
use crate::harness::*;
use crate::pinning::ours::support::whole_cpu;

/// Each with the most replicas that it gets. There is one CPU to pin on each node.
const SETS: [(&str, &str, usize); 3] =
    [("deployments", "web", 4), ("statefulsets", "store", 3), ("deployments", "pinned", 2)];

fn path(ns: &Namespace, plural: &str) -> String {
    format!("/apis/{}/v1/namespaces/{}/{plural}", if plural == "jobs" { "batch" } else { "apps" }, ns.name)
}

fn template(pod: Value) -> Value {
    let pod = pod.volume("scratch", json!({"emptyDir": {"medium": "Memory"}}));
    json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})
}

/// Returns the paths of the objects whose creation was acknowledged.
pub fn run(ns: &Namespace, mut dice: Dice, ended: &AtomicBool) -> Vec<String> {
    for (plural, name, _) in SETS {
        let pod = if name == "pinned" { idle_pod(name).main(whole_cpu()) } else { idle_pod(name) };
        let mut spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(pod)});
        if name == "pinned" {
            spec["strategy"] = json!({"type": "Recreate"});
        }
        eventually("a workload", || {
            write(ns, &path(ns, plural), &json!({"metadata": {"name": name}, "spec": spec})).then_some(())
        });
    }
    let mut acknowledged = Vec::new();
    for number in (0..).take_while(|_| !ended.load(Ordering::Relaxed)) {
        let mut create = |collection: String, object: Value| {
            acknowledged.extend(write(ns, &collection, &object).then(|| format!("{collection}/{}", object.name())));
        };
        create(ns.path("configmaps"), object("ConfigMap", &format!("note-{number}")));
        let (plural, name, most) = SETS[dice.below(SETS.len())];
        let change = match dice.below(8) {
            0 | 1 => json!({"replicas": dice.below(most + 1)}),
            2 => json!({"template": {"metadata": {"annotations": {"round": number.to_string()}}}}),
            3 => {
                let spec = json!({"completions": 1 + dice.below(2), "template": template(one_shot("job", "sleep 1"))});
                create(path(ns, "jobs"), json!({"metadata": {"name": format!("job-{number}")}, "spec": spec}));
                json!({})
            }
            _ => json!({}),
        };
        // Whether it arrived doesn't matter: the workload must come to what its spec then says.
        let target = format!("{}/{name}", path(ns, plural));
        let _ = block_on(ns.sandbox.api.client.patch::<Value>(&target, Patch::Merge, &json!({"spec": change})));
        // The churn's pace.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    acknowledged
}

pub fn converges(ns: &Namespace, acknowledged: &[String]) {
    let is_settled = |set: &Value| {
        let count = |field: &str| set["status"][field].as_u64().unwrap_or_default();
        let wanted = set["spec"]["replicas"].as_u64().unwrap();
        set["status"]["observedGeneration"] == set["metadata"]["generation"]
            && ["replicas", "readyReplicas", "updatedReplicas"].iter().all(|field| count(field) == wanted)
    };
    for plural in ["deployments", "statefulsets"] {
        ns.sandbox.api.history(&path(ns, plural)).wait_all("them to converge", |all| all.iter().all(is_settled));
    }
    ns.sandbox
        .api
        .history(&path(ns, "jobs"))
        .wait_all("every Job to complete", |all| all.iter().all(|job| job.is("Complete")));
    let names = |collection: String| {
        ns.sandbox.api.list(&collection).into_iter().map(move |it| format!("{collection}/{}", it.name()))
    };
    let present: std::collections::HashSet<_> =
        [ns.path("configmaps"), path(ns, "jobs")].into_iter().flat_map(names).collect();
    println!("{} objects were acknowledged", acknowledged.len());
    assert!(acknowledged.len() > 20);
    assert_eq!(acknowledged.iter().find(|path| !present.contains(*path)), None);
}
