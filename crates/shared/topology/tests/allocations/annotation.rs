//! The Node's annotation, which users and other releases read.

use plimsoll_topology::NodeAllocations;
use serde_json::{Value, json};

#[test]
fn every_key_is_read_and_written_under_its_published_name() {
    let published = json!({
        "policy": {
            "staticCpus": true,
            "reserved": "0",
            "wholeCores": true,
            "strict": true,
            "distribute": true,
            "byCache": true,
            "alignment": "single-numa-node",
            "podScope": true,
            "staticMemory": true,
            "reservedMemory": {"0": {"memory": 1}},
        },
        "machine": {
            "zones": {"0": {"cpus": "0-2", "memory": {"memory": 9}}},
            "sockets": ["0-2"],
            "caches": ["0-2"],
            "cores": ["0", "1", "2"],
        },
        "devices": {"example.com/nic": {"a": {"healthy": true, "zones": "0"}}},
        "pods": {"uid": {
            "name": "shop/web",
            "grants": [{
                "container": "setup",
                "passing": true,
                "cpus": "1",
                "mems": "0",
                "memory": {"memory": 2},
                "devices": {"example.com/nic": ["a"]},
            }],
        }},
        "free": {"0": "2"},
        "shared": "2",
    });
    let text = published.to_string();
    let read = NodeAllocations::from_annotation(Some(&text), "v1.34.0+plimsoll.0.1.0").unwrap();
    let written: Value = serde_json::from_str(&read.to_annotation()).unwrap();
    assert_eq!(written, published);
}
