//! The annotation that tells nodes for how long to cache Secrets and ConfigMaps.

use crate::harness::*;

const NODES: &str = "/api/v1/nodes";
const TTL: &str = "node.alpha.kubernetes.io/ttl";

pub fn the_ttl_of_nodes_follows_their_number(sandbox: &Sandbox) {
    let api = &sandbox.api;
    let nodes = api.history(NODES);
    let add = |number: u32| api.post(NODES, &object("Node", &format!("n{number}")));
    let assert_ttl = |number: u32, ttl: &str| {
        // Upstream looks at a node only when that changes, as it does when its agent reports.
        let name = format!("n{number}");
        let wrong = json!({"metadata": {"annotations": {TTL: "wrong"}}});
        api.patch(&format!("{NODES}/{name}"), &wrong);
        let annotation = |node: &Value| node["metadata"]["annotations"][TTL].clone();
        let node = api.wait(NODES, &name, "its TTL", |it| annotation(it) != "wrong");
        assert_eq!(annotation(&node), ttl, "{name}");
    };
    let remove = |path: &str| block_on(api.client.delete(path, &json!({}))).unwrap();

    (1..=100).for_each(|number| _ = add(number));
    nodes.wait_all("a TTL of 0 on every node", |all| {
        let is_zero = |it: &&Value| it["metadata"]["annotations"][TTL] == "0";
        all.iter().filter(is_zero).count() == 100
    });
    add(101);
    assert_ttl(1, "15");
    (91..=101).for_each(|number| remove(&format!("{NODES}/n{number}")));
    assert_ttl(2, "15");
    remove(&format!("{NODES}/n90"));
    assert_ttl(3, "0");
    remove(NODES);
}
