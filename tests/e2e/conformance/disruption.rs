//! PodDisruptionBudgets, and the evictions that they hold up.

use super::support::*;
use crate::harness::*;

fn budgets(ns: &Namespace) -> String {
    ns.collection("policy", "poddisruptionbudgets")
}

/// A budget for the pods that [`member`] makes.
fn budget(ns: &Namespace, name: &str, min_available: Value) -> Value {
    let selector = json!({"matchLabels": {"app": "guarded"}});
    let spec = json!({"selector": selector, "minAvailable": min_available});
    owned(ns, name, spec)
}

/// Creates the budget `budget`, and returns its path.
fn create(ns: &Namespace, min_available: u32) -> String {
    let budget = budget(ns, "budget", min_available.into());
    ns.sandbox.api.post(&budgets(ns), &budget);
    format!("{}/budget", budgets(ns))
}

fn member(name: &str) -> Value {
    idle_pod(name).with(label("app", "guarded"))
}

/// Waits until the status has so many healthy pods and allowed disruptions, and returns it.
#[track_caller]
fn counts(ns: &Namespace, healthy: u32, allowed: u32) -> Value {
    let what = format!("{healthy} healthy pods, of which {allowed} may go");
    let budget = ns.sandbox.api.wait(&budgets(ns), "budget", &what, |it| {
        let status = &it["status"];
        is_observed(it)
            && status["currentHealthy"] == healthy
            && status["disruptionsAllowed"] == allowed
    });
    budget["status"].clone()
}

#[track_caller]
fn assert_protected(ns: &Namespace, pod: &str) {
    let refusal = evict(ns, pod).unwrap_err();
    assert_eq!(refusal.code(), Some(429), "{refusal}");
    assert!(refusal.to_string().contains("disruption budget"));
    assert!(!is_being_deleted(&ns.pod(pod)));
}

/// Upstream: PodDisruptionBudget: create, update, patch, and delete object
#[test]
fn each_change_of_a_budget_is_observed() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let path = create(&ns, 1);
    assert_eq!(counts(&ns, 0, 0)["desiredHealthy"], 1);
    api.update(&path, |it| it.spec(json!({"minAvailable": 2})));
    assert_eq!(counts(&ns, 0, 0)["desiredHealthy"], 2);
    api.merge(&path, json!({"spec": {"minAvailable": 3}}));
    assert_eq!(counts(&ns, 0, 0)["desiredHealthy"], 3);
    api.delete(&path);
    assert_eq!(api.find(&path), None);
}

/// Upstream: PodDisruptionBudget: list and delete collection
#[test]
fn budgets_are_listed_across_namespaces_and_deleted_in_one() {
    let ns = Namespace::shared();
    let other = ns.sandbox.namespace();
    let api = &ns.sandbox.api;
    for (place, name) in [(&ns, "a"), (&ns, "b"), (&other, "c")] {
        api.post(&budgets(place), &budget(&ns, name, "50%".into()));
        api.wait(&budgets(place), name, "its status", is_observed);
    }
    let everywhere = of_test(&ns, "/apis/policy/v1/poddisruptionbudgets");
    assert_eq!(names(&api.list(&everywhere)), ["a", "b", "c"]);
    assert_eq!(names(&api.list(&budgets(&ns))), ["a", "b"]);
    api.delete(&budgets(&ns));
    assert_eq!(names(&api.list(&everywhere)), ["c"]);
}

/// Upstream: PodDisruptionBudget: Status updates
#[test]
fn the_allowed_disruptions_follow_the_healthy_pods() {
    let ns = Namespace::shared();
    create(&ns, 1);
    counts(&ns, 0, 0);
    run_all(&ns, ["a", "b"].map(member));
    counts(&ns, 2, 1);
    ns.sandbox.api.delete(&ns.path("pods/a"));
    counts(&ns, 1, 0);
}

/// Upstream: PodDisruptionBudget: update and patch status
#[test]
fn a_pod_counts_as_disrupted_while_the_status_says_so() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let status = format!("{}/status", create(&ns, 0));
    run_all(&ns, [member("a")]);
    counts(&ns, 1, 1);

    let disrupted = json!({"a": jiff::Timestamp::now().to_string()});
    api.update(&status, |it| {
        it.with(json!({"status": {"disruptedPods": disrupted}}))
    });
    assert!(counts(&ns, 0, 0)["disruptedPods"]["a"].is_string());
    api.merge(&status, json!({"status": {"disruptedPods": null}}));
    assert_eq!(counts(&ns, 1, 1)["disruptedPods"], Value::Null);
}

/// Upstream: PodDisruptionBudget: block an eviction until the PDB is updated to allow it
#[test]
fn an_eviction_is_refused_until_the_budget_allows_it() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let path = create(&ns, 2);
    run_all(&ns, ["a", "b"].map(member));
    counts(&ns, 2, 0);
    assert_protected(&ns, "a");

    api.update(&path, |it| it.spec(json!({"minAvailable": 1})));
    counts(&ns, 2, 1);
    evict(&ns, "a").unwrap();
    ns.gone("a");
    counts(&ns, 1, 0);
    assert_protected(&ns, "b");

    api.delete(&path);
    evict(&ns, "b").unwrap();
    ns.gone("b");
}
