//! ServiceCIDRs, which stay while Services have their addresses.

use crate::harness::*;

const CIDRS: &str = "/apis/networking.k8s.io/v1/servicecidrs";
const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";

fn create(api: &Api, name: &str, range: &str) {
    let cidr = object("ServiceCIDR", name)
        .with(json!({"apiVersion": "networking.k8s.io/v1"}))
        .spec(json!({"cidrs": [range]}));
    api.post(CIDRS, &cidr);
    let ready = api.wait(CIDRS, name, "it to be ready", |it| it.is("Ready"));
    assert_eq!(ready["metadata"]["finalizers"], json!([FINALIZER]));
}

/// A step of its own, so that other scenarios run during the ranges' grace period.
pub fn delete_ranges(sandbox: &Sandbox) {
    let api = &sandbox.api;
    for (name, network) in [("emptied", 1), ("replaced", 2)] {
        create(api, name, &format!("10.200.{network}.0/24"));
        let spec = json!({"clusterIP": format!("10.200.{network}.7"), "ports": [{"port": 80}]});
        let service = object("Service", name).spec(spec);
        eventually("the API server to allocate from the range", || {
            let services = "/api/v1/namespaces/default/services";
            block_on(api.client.post::<Value>(services, &service)).ok()
        });
    }
    create(api, "unused", "10.200.3.0/24");
    let names = ["emptied", "replaced", "unused"];
    sandbox.kubectl(&[&["delete", "servicecidr", "--wait=false"], &names[..]].concat());
}

pub fn a_deleted_range_stays_while_only_it_covers_a_service(sandbox: &Sandbox) {
    let api = &sandbox.api;
    let cidrs = api.history(CIDRS);
    let remaining = |names: &[&str]| {
        cidrs.wait_all(&format!("only {names:?} to be left"), |all| {
            let mut left: Vec<_> = all.iter().map(ObjectExt::name).collect();
            left.sort_unstable();
            left == names
        })
    };
    // The unused one was deleted last, so the others are past their grace period too.
    remaining(&["emptied", "kubernetes", "replaced"]);
    for name in ["emptied", "replaced"] {
        api.wait(CIDRS, name, "it to be terminating", |it| {
            !it.is("Ready") && it.condition("Ready")["reason"] == "Terminating"
        });
    }
    sandbox.kubectl(&["delete", "service", "emptied", "--namespace=default"]);
    remaining(&["kubernetes", "replaced"]);
    create(api, "successor", "10.200.2.0/28");
    remaining(&["kubernetes", "successor"]);
    assert!(api.get(&format!("{CIDRS}/kubernetes")).is("Ready"));
}

mod ours {
    use super::*;

    #[test]
    fn of_two_deleted_ranges_that_cover_a_service_one_stays() {
        with_exclusive_sandbox(|sandbox, ns| {
            let api = &sandbox.api;
            for (name, network) in [("a", 1), ("b", 1), ("unused", 2)] {
                create(api, name, &format!("10.200.{network}.0/24"));
            }
            let spec = json!({"clusterIP": "10.200.1.7", "ports": [{"port": 80}]});
            let service = object("Service", "web").spec(spec);
            eventually("the API server to allocate from the range", || {
                block_on(api.client.post::<Value>(&ns.path("services"), &service)).ok()
            });
            let cidrs = api.history(CIDRS);
            sandbox.kubectl(&["delete", "servicecidr", "--wait=false", "a", "b", "unused"]);
            cidrs.wait_all("one to be left, and to say why", |all| {
                let says_why = |it: &Value| it.condition("Ready")["reason"] == "Terminating";
                all.len() == 2 && all.iter().any(says_why)
            });
            sandbox.kubectl(&["delete", "service", "web", "--namespace", &ns.name]);
            cidrs.wait_all("it to go too", |all| all.len() == 1);
        });
    }
}
