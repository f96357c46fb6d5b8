//! Every verb of the API, on kinds whose objects a controller writes to meanwhile.

use super::cron_jobs::hourly;
use super::support::*;
use crate::harness::*;

/// Creates the objects `a` and `b`, and tries each verb. `use_status` gets the path of the first.
#[track_caller]
fn try_each_verb(
    ns: &Namespace,
    collection: &str,
    [a, b]: [Value; 2],
    use_status: impl FnOnce(&str),
) {
    let api = &ns.sandbox.api;
    let ours = of_test(ns, collection);
    let history = api.history(&ours);
    let [a, b] = [("a", a), ("b", b)].map(|(suffix, spec)| {
        let name = format!("{}-{suffix}", ns.name);
        api.post(collection, &owned(ns, &name, spec))
    });
    let path = format!("{collection}/{}", a.name());
    assert_eq!(api.get(&path).uid(), a.uid());
    assert_eq!(names(&api.list(&ours)), [a.name(), b.name()]);

    let is_marked = |it: &Value, how: &str| it["metadata"]["annotations"]["changed"] == how;
    api.merge(&path, annotation("changed", "patched"));
    history.wait("the patch", |it| is_marked(it, "patched"));
    api.update(&path, |it| it.with(annotation("changed", "updated")));
    history.wait("the update", |it| is_marked(it, "updated"));
    use_status(&path);

    api.delete(&path);
    history.wait_all("the deletion", |left| names(left) == [b.name()]);
    api.delete(&ours);
    history.wait_all("the deletion of all", <[Value]>::is_empty);
}

/// Upstream: CronJob API Operations
#[test]
fn a_cron_job_takes_each_verb() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let spec = hourly(0).with(json!({"suspend": true}));
    let collection = ns.collection("batch", "cronjobs");
    try_each_verb(&ns, &collection, [spec.clone(), spec], |path| {
        let status = format!("{path}/status");
        let [first, second] = ["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"]
            .map(|time| json!({"lastScheduleTime": time}));
        api.merge(&status, json!({"status": first}));
        assert_eq!(api.get(&status)["status"], first);
        api.update(&status, |it| it.with(json!({"status": second})));
        assert_eq!(api.get(&status)["status"], second);
    });
}

/// Upstream: ValidatingAdmissionPolicy API
///
/// No binding names these policies, so they apply to no other test's objects.
#[test]
fn an_admission_policy_takes_each_verb_and_is_type_checked() {
    const GROUP: &str = "admissionregistration.k8s.io";
    const PLURAL: &str = "validatingadmissionpolicies";
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    assert_discovered(api, GROUP, &[PLURAL, &format!("{PLURAL}/status")]);
    let rule = json!({
        "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"],
        "operations": ["CREATE"],
    });
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.spec.replicas < 10"}],
    });
    let collection = format!("/apis/{GROUP}/v1/{PLURAL}");
    try_each_verb(&ns, &collection, [spec.clone(), spec], |path| {
        let (_, name) = path.rsplit_once('/').unwrap();
        let policy = api.wait(&collection, name, "its check", is_observed);
        assert_eq!(policy["status"]["typeChecking"], json!({}));
        write_conditions(api, path);
    });
}

/// Upstream: ServiceCIDR API
///
/// Other tests' Services would take addresses from the new ranges, so it can't share a sandbox.
pub fn a_service_range_takes_each_verb_and_becomes_ready(sandbox: &Sandbox) {
    const RANGES: &str = "/apis/networking.k8s.io/v1/servicecidrs";
    let api = &sandbox.api;
    let resources = ["servicecidrs", "servicecidrs/status"];
    assert_discovered(api, "networking.k8s.io", &resources);
    let specs = ["10.97.0.0/24", "10.97.1.0/24"].map(|range| json!({"cidrs": [range]}));
    try_each_verb(&sandbox.namespace(), RANGES, specs, |path| {
        let (_, name) = path.rsplit_once('/').unwrap();
        let range = api.wait(RANGES, name, "Ready", |range| range.is("Ready"));
        let finalizers = &range["metadata"]["finalizers"];
        assert_eq!(finalizers[0], "networking.k8s.io/service-cidr-finalizer");
        write_conditions(api, path);
    });
}
