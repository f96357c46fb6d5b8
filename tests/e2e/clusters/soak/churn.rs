//! Workloads that keep changing, and the check that they converge in the end.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use plimsoll_api::Patch;

use crate::clusters::writes::write;
use crate::harness::*;
use crate::pinning::ours::support::whole_cpu;

/// The resource, the name and the most replicas of each workload. Each node has one CPU to pin.
const SETS: [(&str, &str, usize); 3] = [
    ("deployments", "web", 4),
    ("statefulsets", "store", 3),
    ("deployments", "pinned", 2),
];
const KINDS: [&str; 3] = ["deployments", "statefulsets", "jobs"];

fn path(ns: &Namespace, plural: &str) -> String {
    format!(
        "/apis/{}/v1/namespaces/{}/{plural}",
        if plural == "jobs" { "batch" } else { "apps" },
        ns.name
    )
}

fn template(pod: Value) -> Value {
    let pod = pod.volume("scratch", json!({"emptyDir": {"medium": "Memory"}}));
    json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})
}

/// Changes the workloads until `ended` is set. Returns the paths of the objects whose creation was
/// acknowledged.
pub fn run(ns: &Namespace, mut rng: Rng, ended: &AtomicBool) -> Vec<String> {
    for (plural, name, _) in SETS {
        let pod = if name == "pinned" {
            idle_pod(name).main(whole_cpu())
        } else {
            idle_pod(name)
        };
        let mut spec =
            json!({"selector": {"matchLabels": {"app": name}}, "template": template(pod)});
        if name == "pinned" {
            spec["strategy"] = json!({"type": "Recreate"});
        }
        eventually("a workload", || {
            write(
                ns,
                &path(ns, plural),
                &json!({"metadata": {"name": name}, "spec": spec}),
            )
            .then_some(())
        });
    }
    let mut acknowledged =
        Vec::from(SETS.map(|(plural, name, _)| format!("{}/{name}", path(ns, plural))));
    let mut jobs = Vec::new();
    for number in (0..).take_while(|_| !ended.load(Ordering::Relaxed)) {
        let create = |collection: String, object: Value| {
            write(ns, &collection, &object).then(|| format!("{collection}/{}", object.name()))
        };
        acknowledged.extend(create(
            ns.path("configmaps"),
            object("ConfigMap", &format!("note-{number}")),
        ));
        let (plural, name, most) = SETS[rng.usize(..SETS.len())];
        let change = match rng.usize(..8) {
            0 | 1 => json!({"replicas": rng.usize(..most + 1)}),
            2 => json!({"template": {"metadata": {"annotations": {"round": number.to_string()}}}}),
            3 => {
                let spec = json!({
                    "completions": 1 + rng.usize(..2),
                    "template": template(one_shot("job", "sleep 1")),
                });
                let job = json!({"metadata": {"name": format!("job-{number}")}, "spec": spec});
                jobs.extend(create(path(ns, "jobs"), job));
                // Old Jobs are deleted, or their pods would pile up and look like a leak.
                if jobs.len() > 5 {
                    delete(ns, &jobs.remove(0));
                }
                json!({})
            }
            _ => json!({}),
        };
        // It doesn't matter whether the patch arrives: the workload must converge to whatever its
        // spec then says.
        let target = format!("{}/{name}", path(ns, plural));
        let _ = block_on(ns.sandbox.api.client.patch::<Value>(
            &target,
            Patch::Merge,
            &json!({"spec": change}),
        ));
        // This sets the rate of the changes.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    [acknowledged, jobs].concat()
}

/// Tries to delete an object or a collection, and returns whether it is known to be gone.
fn delete(ns: &Namespace, path: &str) -> bool {
    let answer = block_on(
        ns.sandbox
            .api
            .client
            .delete(path, &json!({"propagationPolicy": "Background"})),
    );
    answer.err().is_none_or(|error| error.code() == Some(404))
}

/// Deletes the workloads, and waits until their pods have gone.
pub fn clear(ns: &Namespace) {
    for plural in KINDS {
        eventually("a deletion", || delete(ns, &path(ns, plural)).then_some(()));
    }
    ns.pods().wait_all("every pod to go", <[Value]>::is_empty);
}

pub fn converges(ns: &Namespace, acknowledged: &[String]) {
    let is_settled = |set: &Value| {
        let count = |field: &str| set["status"][field].as_u64().unwrap_or_default();
        let wanted = set["spec"]["replicas"].as_u64().unwrap();
        set["status"]["observedGeneration"] == set["metadata"]["generation"]
            && ["replicas", "readyReplicas", "updatedReplicas"]
                .iter()
                .all(|field| count(field) == wanted)
    };
    for plural in ["deployments", "statefulsets"] {
        ns.sandbox
            .api
            .history(&path(ns, plural))
            .wait_all("them to converge", |all| all.iter().all(is_settled));
    }
    ns.sandbox
        .api
        .history(&path(ns, "jobs"))
        .wait_all("every Job to complete", |all| {
            all.iter().all(|job| job.is("Complete"))
        });
    let names = |collection: String| {
        let objects = ns
            .sandbox
            .api
            .history(&collection)
            .wait_all("a list", |_| true);
        objects
            .into_iter()
            .map(move |it| format!("{collection}/{}", it.name()))
    };
    let collections = KINDS
        .map(|plural| path(ns, plural))
        .into_iter()
        .chain([ns.path("configmaps")]);
    let present: std::collections::HashSet<_> = collections.flat_map(names).collect();
    println!("{} objects were acknowledged", acknowledged.len());
    assert!(acknowledged.len() > 20);
    assert_eq!(
        acknowledged.iter().find(|path| !present.contains(*path)),
        None
    );
}
