//! ResourceQuotas' status and collections.

use super::support::*;
use crate::harness::*;

fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"cpu": cpu, "memory": memory})
}

/// Creates the quota `quota`, and returns its path once its status is there.
fn create(ns: &Namespace, hard: &Value) -> String {
    let quota = owned(ns, "quota", json!({"hard": hard}));
    ns.sandbox.api.post(&ns.path("resourcequotas"), &quota);
    enforces(ns, hard);
    ns.path("resourcequotas/quota")
}

/// Waits until the status has these limits, and counts their use.
#[track_caller]
fn enforces(ns: &Namespace, hard: &Value) {
    let status = json!({"hard": hard, "used": amounts("0", "0")});
    let quotas = ns.path("resourcequotas");
    let api = &ns.sandbox.api;
    api.wait(&quotas, "quota", "its limits", |it| it["status"] == status);
}

/// Upstream: ResourceQuota, apply changes to a ResourceQuota status
#[test]
fn writing_a_quotas_status_leaves_its_spec() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let small = amounts("300m", "300Mi");
    let path = create(&ns, &small);
    let status = format!("{path}/status");
    let updated = api.update(&status, |mut quota| {
        quota["status"] = json!({"hard": small});
        quota
    });
    assert_eq!(updated["status"], json!({"hard": small}));
    assert_eq!(api.get(&status)["status"]["hard"], small);

    let medium = amounts("2", "2Gi");
    let patched = api.patch(&path, &json!({"spec": {"hard": medium}}));
    assert_eq!(patched["spec"]["hard"], medium);
    api.patch(&status, &json!({"status": {"hard": medium}}));
    enforces(&ns, &medium);
    let read = api.get(&status);
    assert_eq!(read["status"]["hard"], read["spec"]["hard"]);

    let large = json!({"hard": amounts("3", "3Gi")});
    let patched = api.patch(&status, &json!({"spec": large, "status": large}));
    assert_eq!(patched["status"]["hard"], large["hard"]);
    assert_eq!(patched["spec"]["hard"], medium);
}

/// Upstream: ResourceQuota, manage lifecycle of a ResourceQuota
#[test]
fn a_quota_is_listed_patched_and_deleted_by_label() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let path = create(&ns, &amounts("1", "300Mi"));
    let everywhere = of_test(&ns, "/api/v1/resourcequotas");
    assert_eq!(names(&api.list(&everywhere)), ["quota"]);

    let patch = label("patched", "yes").spec(json!({"hard": {"memory": "600Mi"}}));
    let patched = api.patch(&path, &patch);
    assert_eq!(patched["metadata"]["labels"]["patched"], "yes");
    assert_eq!(patched["spec"]["hard"], amounts("1", "600Mi"));
    enforces(&ns, &amounts("1", "600Mi"));

    api.delete(&of_test(&ns, &ns.path("resourcequotas")));
    assert_eq!(api.find(&path), None);
}
