//! The Endpoints and EndpointSlices of Services.

use std::collections::BTreeSet;

use super::support::*;
use crate::harness::*;

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGER: &str = "endpointslice.kubernetes.io/managed-by";

pub fn slices(ns: &Namespace) -> String {
    ns.collection("discovery.k8s.io", "endpointslices")
}

/// One of the two kinds of object that say where a Service leads.
#[derive(Clone, Copy)]
enum Kind {
    Endpoints,
    Slices,
}

impl Kind {
    /// The objects of this kind that belong to a Service.
    fn of(self, namespace: &str, service: &str) -> String {
        match self {
            Self::Endpoints => format!(
                "/api/v1/namespaces/{namespace}/endpoints?fieldSelector=metadata.name%3D{service}"
            ),
            Self::Slices => selecting(
                &format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"),
                SERVICE_NAME,
                service,
            ),
        }
    }

    /// Each ready `ADDRESS:PORT` in these objects.
    fn targets(self, objects: &[Value]) -> BTreeSet<String> {
        let mut targets = BTreeSet::new();
        let mut add = |address: &Value, ports: &Value| {
            let target = |port: &Value| format!("{}:{}", address.text(), port["port"]);
            targets.extend(ports.items().iter().map(target));
        };
        for object in objects {
            match self {
                Self::Endpoints => {
                    for subset in object["subsets"].items() {
                        for address in subset["addresses"].items() {
                            add(&address["ip"], &subset["ports"]);
                        }
                    }
                }
                Self::Slices => {
                    for endpoint in object["endpoints"].items() {
                        if endpoint["conditions"]["ready"] == true {
                            add(&endpoint["addresses"][0], &object["ports"]);
                        }
                    }
                }
            }
        }
        targets
    }

    /// Waits until the Service has objects of this kind, which lead to just these targets.
    #[track_caller]
    fn lead_to(self, ns: &Namespace, service: &str, targets: &[&str]) -> Vec<Value> {
        let wanted = BTreeSet::from_iter(targets.iter().map(|&target| target.to_owned()));
        let history = ns.sandbox.api.history(&self.of(&ns.name, service));
        history.wait_all(&format!("the targets {targets:?}"), |objects| {
            !objects.is_empty() && self.targets(objects) == wanted
        })
    }

    #[track_caller]
    fn go_with(self, ns: &Namespace, service: &str) {
        let api = &ns.sandbox.api;
        api.delete(&ns.path(&format!("services/{service}")));
        api.emptied(&self.of(&ns.name, service));
    }
}

fn create_service(ns: &Namespace, name: &str, selector: Value, target_port: Value) {
    let spec = json!({"selector": selector, "ports": [{"port": 80, "targetPort": target_port}]});
    let api = &ns.sandbox.api;
    api.post(&ns.path("services"), &owned(ns, name, spec));
}

/// One Service selects one pod, by a port's number. Another selects two, by a name that stands for
/// another port in each.
#[track_caller]
fn follow_the_matching_pods(kind: Kind) {
    let ns = Namespace::shared();
    create_service(&ns, "one", json!({"app": "a"}), 7000.into());
    create_service(&ns, "both", json!({"tier": "web"}), "web".into());
    let pods = [("a", 7001), ("b", 7002)].map(|(name, port)| {
        idle_pod(name)
            .with(label("tier", "web"))
            .main(json!({"ports": [{"name": "web", "containerPort": port}]}))
    });
    let [a, b] = run_all(&ns, pods);
    let at = |pod: &Value, port: u16| format!("{}:{port}", pod["status"]["podIP"].text());

    let found = kind.lead_to(&ns, "one", &[&at(&a, 7000)]);
    let entry = match kind {
        Kind::Endpoints => "/subsets/0/addresses/0/targetRef/uid",
        Kind::Slices => "/endpoints/0/targetRef/uid",
    };
    let target = found.iter().find_map(|object| object.pointer(entry));
    assert_eq!(target.unwrap(), a.uid());
    kind.lead_to(&ns, "both", &[&at(&a, 7001), &at(&b, 7002)]);

    ns.sandbox.api.delete(&ns.path("pods/a"));
    kind.lead_to(&ns, "one", &[]);
    kind.lead_to(&ns, "both", &[&at(&b, 7002)]);
    kind.go_with(&ns, "both");
}

/// Upstream: Endpoints, creation/deletion
#[test]
fn endpoints_follow_the_matching_pods() {
    follow_the_matching_pods(Kind::Endpoints);
}

/// Upstream: EndpointSlice, creation/deletion
#[test]
fn slices_follow_the_matching_pods() {
    follow_the_matching_pods(Kind::Slices);
}

/// Upstream: Endpoints, "empty" Service
#[test]
fn a_service_without_pods_has_empty_endpoints() {
    let ns = Namespace::shared();
    create_service(&ns, "web", json!({"app": "absent"}), 80.into());
    let found = Kind::Endpoints.lead_to(&ns, "web", &[]);
    assert_eq!(found[0]["subsets"], Value::Null);
    Kind::Endpoints.go_with(&ns, "web");
}

/// Upstream: EndpointSlice, "empty" Service
#[test]
fn a_service_without_pods_has_an_empty_slice() {
    let ns = Namespace::shared();
    create_service(&ns, "web", json!({"app": "absent"}), 80.into());
    for slice in Kind::Slices.lead_to(&ns, "web", &[]) {
        assert!(slice["endpoints"].items().is_empty(), "{slice}");
        let manager = &slice["metadata"]["labels"][MANAGER];
        assert_eq!(manager, "endpointslice-controller.k8s.io");
    }
    Kind::Slices.go_with(&ns, "web");
}

/// Upstream: EndpointSlice Mirroring
#[test]
fn endpoints_that_are_written_by_hand_are_mirrored() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    assert_discovered(api, "discovery.k8s.io", &["endpointslices"]);
    create_service(&ns, "web", Value::Null, 80.into());
    let at = |ip: &str| json!({"subsets": [{"addresses": [{"ip": ip}], "ports": [{"port": 80}]}]});

    let endpoints = object("Endpoints", "web").with(at("198.51.100.1"));
    api.post(&ns.path("endpoints"), &endpoints);
    let found = Kind::Slices.lead_to(&ns, "web", &["198.51.100.1:80"]);
    let manager = &found[0]["metadata"]["labels"][MANAGER];
    assert_eq!(manager, "endpointslicemirroring-controller.k8s.io");

    api.update(&ns.path("endpoints/web"), |it| it.with(at("198.51.100.2")));
    Kind::Slices.lead_to(&ns, "web", &["198.51.100.2:80"]);
    api.delete(&ns.path("endpoints/web"));
    api.emptied(&slices(&ns));
}

/// Upstream: kubernetes.default Endpoints and EndpointSlices
///
/// The API server writes these itself, and the controllers must neither remove nor mirror them.
#[test]
fn the_kubernetes_service_leads_to_the_api_server() {
    let api = &Sandbox::shared().api;
    for kind in [Kind::Endpoints, Kind::Slices] {
        let found = api.list(&kind.of("default", "kubernetes"));
        assert_eq!(names(&found), ["kubernetes"]);
        assert_eq!(kind.targets(&found), [format!("{NODE_IP}:6443")].into());
    }
}
