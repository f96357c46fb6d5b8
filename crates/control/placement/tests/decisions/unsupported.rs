//! Pods that ask for rules which the scheduler lacks.

use serde_json::json;

use crate::fixtures::{TestCluster, node, pod, set};

#[test]
fn a_pod_gets_no_node_and_its_message_names_the_field() {
    let mut cluster = TestCluster::new([node("n", 4)]);
    for (field, value) in [
        ("resourceClaims", json!([{"name": "gpu"}])),
        ("schedulingGroup", json!({"podGroupName": "gang"})),
        ("workloadRef", json!({"name": "job", "podGroup": "gang"})),
    ] {
        let pod = set(pod(field, 0), &format!("spec/{field}"), value);
        let message = cluster.place(&pod).unwrap_err();
        let words = format!("spec.{field} is not supported");
        assert!(message.contains(&words), "{message}");
    }
    assert_eq!(cluster.node_for(&pod("plain", 0)), "n");
}
