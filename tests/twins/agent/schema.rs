//! Holds the generator to the API server's schema: each field of a pod's spec, at any depth, is
//! generated, or left out for a reason.

use std::collections::BTreeSet;

use plimsoll_harness::{ObjectExt, Value};

use crate::play::NODES;
use crate::{generate, refusals};

/// These seeds must cover every field between them.
const SEEDS: u64 = 20_000;
const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

const OF_SCHEDULER: &str = "Only the scheduler reads it";
const FORBIDDEN: &str = "The API server allows no such field here";

/// The fields that are left out, with all below them, besides those in [`refusals`].
const LEFT_OUT: [(&str, &str); 19] = [
    (
        "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution",
        OF_SCHEDULER,
    ),
    ("affinity.podAffinity", OF_SCHEDULER),
    ("affinity.podAntiAffinity", OF_SCHEDULER),
    ("schedulingGates", OF_SCHEDULER),
    ("topologySpreadConstraints", OF_SCHEDULER),
    (
        "volumes.ephemeral.volumeClaimTemplate.metadata",
        "A controller copies it to the claim",
    ),
    (
        "volumes.ephemeral.volumeClaimTemplate.spec",
        "A controller copies it to the claim",
    ),
    ("resources.claims", FORBIDDEN),
    ("*.readinessProbe.terminationGracePeriodSeconds", FORBIDDEN),
    ("ephemeralContainers.lifecycle", FORBIDDEN),
    ("ephemeralContainers.livenessProbe", FORBIDDEN),
    ("ephemeralContainers.ports", FORBIDDEN),
    ("ephemeralContainers.readinessProbe", FORBIDDEN),
    ("ephemeralContainers.resizePolicy", FORBIDDEN),
    ("ephemeralContainers.resources", FORBIDDEN),
    ("ephemeralContainers.restartPolicy", FORBIDDEN),
    ("ephemeralContainers.startupProbe", FORBIDDEN),
    ("ephemeralContainers.volumeMounts.subPath", FORBIDDEN),
    ("ephemeralContainers.volumeMounts.subPathExpr", FORBIDDEN),
];

/// Whether `path` is the field that `pattern` names, or below it. `*` is any list of containers.
fn covers(pattern: &str, path: &str) -> bool {
    let is_below = |field: String| format!("{path}.").starts_with(&format!("{field}."));
    CONTAINER_LISTS
        .iter()
        .any(|list| is_below(pattern.replace('*', list)))
}

/// Adds the path of each field below `schema`, without indexes.
fn add_declared(all: &Value, schema: &Value, path: &str, paths: &mut BTreeSet<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        return add_declared(all, all.pointer(&reference[1..]).unwrap(), path, paths);
    }
    for inner in schema["allOf"].items().iter().chain(schema.get("items")) {
        add_declared(all, inner, path, paths);
    }
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        paths.insert(format!("{path}{name}"));
        add_declared(all, inner, &format!("{path}{name}."), paths);
    }
}

/// Adds the path of each field that `value` has, without indexes.
pub fn add_used(value: &Value, path: &str, paths: &mut BTreeSet<String>) {
    for item in value.items() {
        add_used(item, path, paths);
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        paths.insert(format!("{path}{name}"));
        add_used(inner, &format!("{path}{name}."), paths);
    }
}

#[test]
fn every_field_of_a_pods_spec_is_generated_or_left_out_for_a_reason() {
    let all = NODES[0].sandbox.api.get("/openapi/v3/api/v1");
    let mut missing = BTreeSet::new();
    add_declared(
        &all,
        &all["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"],
        "",
        &mut missing,
    );
    assert!(missing.contains("containers.env.valueFrom.secretKeyRef.optional"));

    let refused = refusals::fields();
    let left_out = LEFT_OUT.iter().map(|(field, _)| *field);
    for pattern in left_out.chain(refused.iter().map(String::as_str)) {
        let before = missing.len();
        missing.retain(|path| !covers(pattern, path));
        assert!(missing.len() < before, "the schema has no {pattern}");
    }
    for seed in 0..SEEDS {
        let case = generate::case(seed);
        let mut used = BTreeSet::new();
        for pod in case
            .steps
            .iter()
            .map(|step| &step["patch"])
            .chain([&case.pod])
        {
            add_used(&pod["spec"], "", &mut used);
        }
        missing.retain(|path| !used.contains(path));
        if missing.is_empty() {
            return;
        }
    }
    panic!("these fields are never generated: {missing:#?}");
}
