//! DaemonSets and their revisions, on two nodes.

use super::support::*;
use super::workloads::Workload;
use crate::harness::*;

/// Upstream: DaemonSet, list and delete a collection of DaemonSets
pub fn daemon_sets_are_listed_and_deleted_by_label(sandbox: &Sandbox) {
    Workload::start(&sandbox.namespace(), "daemonsets", 2).list_and_delete_by_label();
}

/// Upstream: DaemonSet, status sub-resource
pub fn a_daemon_set_keeps_what_is_written_to_its_status(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let set = Workload::start(&ns, "daemonsets", 2);
    write_conditions(&sandbox.api, &set.path);
}

/// Upstream: ControllerRevision, resource lifecycle
pub fn a_daemon_set_counts_on_from_a_revision_that_was_made_by_hand(sandbox: &Sandbox) {
    let ns = sandbox.namespace();
    let api = &sandbox.api;
    let set = Workload::start(&ns, "daemonsets", 2);
    let collection = ns.collection("apps", "controllerrevisions");
    let everywhere = selecting("/apis/apps/v1/controllerrevisions", "app", "app");
    let everywhere = format!(
        "{everywhere}&fieldSelector=metadata.namespace%3D{}",
        ns.name
    );
    let numbers = |revisions: &[Value]| {
        let mut numbers: Vec<_> = revisions.iter().map(|it| it["revision"].as_i64()).collect();
        numbers.sort_unstable();
        Vec::from_iter(numbers.into_iter().flatten())
    };
    let revisions = api.list(&everywhere);
    assert_eq!(numbers(&revisions), [1]);

    let first = format!("{collection}/{}", revisions[0].name());
    let patched = api.patch(&first, &label("patched", "yes"));
    assert_eq!(patched["metadata"]["labels"]["patched"], "yes");

    // The second revision holds the same template as the first.
    let metadata = json!({
        "name": "app-second",
        "labels": {"app": "app", "controller-revision-hash": "second"},
        "ownerReferences": patched["metadata"]["ownerReferences"],
    });
    let second = json!({"metadata": metadata, "data": patched["data"], "revision": 2});
    api.post(&collection, &second);
    assert_eq!(numbers(&api.list(&everywhere)), [1, 2]);
    api.delete(&first);
    assert_eq!(numbers(&api.list(&everywhere)), [2]);

    let second = format!("{collection}/app-second");
    let updated = api.update(&second, |it| it.with(label("updated", "yes")));
    assert_eq!(updated["metadata"]["labels"]["updated"], "yes");

    let template = json!({"spec": {"terminationGracePeriodSeconds": 2}});
    api.patch(&set.path, &json!({"spec": {"template": template}}));
    api.history(&everywhere)
        .wait_all("a third revision", |all| numbers(all) == [2, 3]);
    api.delete(&selecting(&collection, "updated", "yes"));
    set.settled(2);
    assert_eq!(numbers(&api.list(&everywhere)), [3]);
}
