//! What the controllers keep in a namespace, and how they empty it.

use super::support::*;
use crate::harness::*;
use crate::pods::support::config_map;

const NAMESPACES: &str = "/api/v1/namespaces";

/// Upstream: Ordered Namespace Deletion
#[test]
fn a_namespace_keeps_its_other_objects_until_its_pods_are_gone() {
    let ns = Sandbox::shared().namespace();
    let api = &ns.sandbox.api;
    let held = idle_pod("held").metadata(json!({"finalizers": ["example.com/hold"]}));
    run_all(&ns, [held]);
    api.post(&ns.path("configmaps"), &config_map("settings", json!({})));

    api.delete(&format!("{NAMESPACES}/{}", ns.name));
    assert!(is_being_deleted(&ns.ended("held")));
    api.wait(NAMESPACES, &ns.name, "a pass over its content", |it| {
        it.condition("NamespaceDeletionContentFailure").is_object()
    });
    assert!(!is_being_deleted(&api.get(&ns.path("configmaps/settings"))));

    let release = json!({"metadata": {"finalizers": null}});
    api.merge(&ns.path("pods/held"), release);
    api.gone(NAMESPACES, &ns.name);
    assert_eq!(api.find(&ns.path("configmaps/settings")), None);
}

/// Upstream: RootCA ConfigMap test
#[test]
fn the_clusters_authority_is_published_again_after_a_deletion_or_a_change() {
    const NAME: &str = "kube-root-ca.crt";
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let collection = ns.path("configmaps");
    let path = format!("{collection}/{NAME}");
    let authority = std::fs::read_to_string(ns.sandbox.folder.join("pki/ca.crt")).unwrap();
    let is_right = |map: &Value| map["data"] == json!({"ca.crt": authority});
    let first = api.get(&path);
    assert!(is_right(&first), "{first}");

    api.delete(&path);
    let second = api.wait(&collection, NAME, "a new ConfigMap", is_right);
    assert_ne!(second.uid(), first.uid());
    api.update(&path, |map| map.with(json!({"data": {"ca.crt": ""}})));
    api.wait(&collection, NAME, "the repair", is_right);
}
