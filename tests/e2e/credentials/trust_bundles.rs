//! The `clusterTrustBundle` source of a projected volume.

use super::{node::Node, signer::*};
use crate::harness::*;

pub fn bundles_are_selected_merged_and_kept_current(node: &Node) {
    let api = &node.sandbox.api;
    let bundles = collection(&node.sandbox, "", "clustertrustbundles");
    let [a, b, c] = [(); 3].map(|()| new_authority("/dev/null"));
    let create = |name: &str, signer: &str, stage: &str, pem: String| {
        let metadata = json!({"name": name, "labels": {"stage": stage}});
        let spec = json!({"signerName": signer, "trustBundle": pem});
        api.post(&bundles, &json!({"metadata": metadata, "spec": spec}));
    };
    create("example.com:pods:one", SIGNER, "live", format!("Ours\n{a}"));
    create("example.com:pods:two", SIGNER, "live", format!("{a}{b}"));
    create("example.com:pods:next", SIGNER, "canary", c.clone());
    create(
        "example.com:other:one",
        "example.com/other",
        "live",
        c.clone(),
    );

    let live =
        json!({"matchExpressions": [{"key": "stage", "operator": "In", "values": ["live"]}]});
    let sources = [
        json!({"path": "named", "name": "named"}),
        json!({"path": "live", "signerName": SIGNER, "labelSelector": live}),
        json!({"path": "all", "signerName": SIGNER, "labelSelector": {}}),
        json!({"path": "absent", "name": "absent", "optional": true}),
        json!({"path": "none", "signerName": "example.com/other", "optional": true}),
    ];
    let sources = sources.map(|source| json!({"clusterTrustBundle": source}));
    let volume = json!({"projected": {"sources": sources}});
    node.ns.create([idle_pod("trusts").volume("trust", volume)]);
    node.ns
        .event("trusts", "FailedMount", "\"named\" not found");
    create("named", "", "live", a.clone());
    let volume = node.projected_volume(&node.ns.ready("trusts"), "trust");
    // The order of the certificates means nothing.
    let holds = |file: &str, certificates: &[&String]| {
        let text = std::fs::read_to_string(volume.join(file)).unwrap();
        let length: usize = certificates.iter().map(|pem| pem.len()).sum();
        text.len() == length && certificates.iter().all(|pem| text.contains(*pem))
    };
    assert!(holds("named", &[&a]));
    assert!(holds("live", &[&a, &b]));
    assert!(holds("all", &[&a, &b, &c]));
    assert!(holds("absent", &[]) && holds("none", &[]));

    let patch = |name: &str, patch| api.patch(&format!("{bundles}/{name}"), &patch);
    let stage = |stage: &str| json!({"metadata": {"labels": {"stage": stage}}});
    patch("named", json!({"spec": {"trustBundle": b}}));
    patch("example.com:pods:two", stage("retired"));
    patch("example.com:pods:next", stage("live"));
    create("absent", "", "live", c.clone());
    node.touch("trusts");
    eventually("the changes", || {
        (holds("named", &[&b]) && holds("live", &[&a, &c]) && holds("absent", &[&c])).then_some(())
    });
}
