//! The garbage collector, the volume binder and the endpoints controllers delete nothing that
//! upstream's would keep.

use crate::harness::*;

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
const VOLUMES: &str = "/api/v1/persistentvolumes";

fn reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner.name(),
        "uid": owner.uid(),
    })
}

fn owned(name: &str, owners: &[&Value]) -> Value {
    json!({"metadata": {"name": name, "ownerReferences": owners}})
}

#[test]
fn the_collector_spares_what_names_an_owner_that_cannot_be_looked_up() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let maps = ns.path("configmaps");
    let owner = reference(&api.post(&maps, &owned("owner", &[])));
    let gone = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "gone", "uid": "0"});
    let spared: [(&str, Value); 5] = [
        (ROLES, owned(&ns.name, &[&owner])),
        (
            &maps,
            owned(
                "unserved",
                &[&gone.clone().with(json!({"apiVersion": "batch/v1beta1"}))],
            ),
        ),
        (
            &maps,
            owned(
                "unserved-but-seen",
                &[&owner.clone().with(json!({"apiVersion": "v1beta1"}))],
            ),
        ),
        (
            &maps,
            owned(
                "unknown-kind",
                &[&owner.clone().with(json!({"kind": "Unknown"}))],
            ),
        ),
        (
            &maps,
            owned("odd-name", &[&gone.clone().with(json!({"name": "a/b"}))]),
        ),
    ];
    for (collection, object) in &spared {
        api.post(collection, object);
    }
    // The collector works through its queue in order. Once it has deleted a later object, it has
    // also dealt with the earlier ones.
    let catch_up = |name: &str| {
        api.post(&maps, &owned(name, &[&gone]));
        api.history_of(&maps, name)
            .wait_all("it to be collected", <[Value]>::is_empty);
    };
    api.post(&maps, &owned("dependent", &[&owner]));
    api.post(
        &maps,
        &owned(
            "in-lower-case",
            &[&gone.clone().with(json!({"kind": "cronjob"}))],
        ),
    );
    api.history_of(&maps, "in-lower-case")
        .wait_all("it to be collected", <[Value]>::is_empty);
    catch_up("before");
    ns.kubectl(&["delete", "configmap/owner"]);
    api.history_of(&maps, "dependent")
        .wait_all("it to be collected", <[Value]>::is_empty);
    catch_up("after");
    let is_lost = |(collection, object): &&(&str, Value)| {
        api.find(&format!("{collection}/{}", object.name()))
            .is_none()
    };
    assert_eq!(
        Vec::from_iter(
            spared
                .iter()
                .filter(is_lost)
                .map(|(_, object)| object.name())
        ),
        [""; 0]
    );
    ns.kubectl(&["delete", "clusterrole", &ns.name]);
}

fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("PersistentVolumeClaim", name).spec(spec)
}

#[test]
fn a_claim_gets_the_volume_reserved_for_it_and_never_another_in_place_of_a_lost_one() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let claims = ns.path("persistentvolumeclaims");
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/old-data"},
        "claimRef": {"namespace": ns.name, "name": "data"},
    });
    api.post(VOLUMES, &object("PersistentVolume", &ns.name).spec(spec));
    api.post(
        &claims,
        &claim("data").spec(json!({"storageClassName": "local"})),
    );
    api.post(
        &claims,
        &claim("copy").metadata(json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}})),
    );
    let bound = api.wait(&claims, "data", "its volume", |claim| {
        claim.phase() == "Bound"
    });
    assert_eq!(bound["spec"]["volumeName"], ns.name);
    api.wait(&claims, "copy", "the loss to be told", |claim| {
        claim.phase() == "Lost"
    });
    ns.kubectl(&["delete", "pvc/data", "pvc/copy"]);
    api.wait(VOLUMES, &ns.name, "its release", |volume| {
        volume.phase() == "Released"
    });
    ns.kubectl(&["delete", "pv", &ns.name]);
}

#[test]
fn volumes_that_come_after_their_claims_each_serve_one() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let claims = ns.path("persistentvolumeclaims");
    let names = ["a", "b", "c"];
    let class = json!({"storageClassName": ns.name});
    for name in names {
        api.post(&claims, &claim(name).spec(class.clone()));
        ns.event(name, "ProvisioningFailed", &ns.name);
    }
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/late"},
    });
    let volumes = names.map(|name| format!("{}-{name}", ns.name));
    let all = api.history(&claims);
    for (count, volume) in (1..).zip(&volumes) {
        api.post(
            VOLUMES,
            &object("PersistentVolume", volume).spec(spec.clone().with(class.clone())),
        );
        all.wait_all("one more to be bound", |all| {
            all.iter().filter(|it| it.phase() == "Bound").count() == count
        });
    }
    ns.kubectl(&["delete", "pvc", "--all"]);
    ns.kubectl(&["delete", "pv", &volumes[0], &volumes[1], &volumes[2]]);
}

#[test]
fn endpoints_outlast_a_selector_and_may_come_before_their_service() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let slices = ns.collection("discovery.k8s.io", "endpointslices");
    let managed = json!({"labels": {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}});
    let service = |name: &str| {
        let spec = json!({
            "clusterIP": "None",
            "selector": {"app": "web"},
            "publishNotReadyAddresses": true,
        });
        api.post(&ns.path("services"), &object("Service", name).spec(spec));
        api.wait(&ns.path("endpoints"), name, "its address", |it| {
            it["subsets"][0]["addresses"][0]["ip"] == "192.0.2.7"
        });
        let own = api.history(&format!(
            "{slices}?labelSelector=kubernetes.io/service-name%3D{name}"
        ));
        own.wait("its address", |slice| {
            slice["endpoints"][0]["addresses"][0] == "192.0.2.7"
        })
    };
    // The pod's address is published although the pod has no node.
    let pod = idle_pod("web")
        .metadata(json!({"labels": {"app": "web"}}))
        .spec(json!({"schedulerName": "none"}));
    api.post(&ns.path("pods"), &pod);
    api.patch(
        &ns.path("pods/web/status"),
        &json!({"status": {"podIP": "192.0.2.7", "podIPs": [{"ip": "192.0.2.7"}]}}),
    );
    let slice = service("first");
    api.post(
        &ns.path("endpoints"),
        &object("Endpoints", "restored").metadata(managed),
    );
    api.patch(
        &ns.path("services/first"),
        &json!({"spec": {"selector": null}}),
    );
    // The controllers work in order, so once the later Service has its endpoints they have dealt
    // with the changes above.
    service("later");
    assert!(api.find(&format!("{slices}/{}", slice.name())).is_some());
    assert!(api.find(&ns.path("endpoints/restored")).is_some());
    ns.kubectl(&["delete", "service/later"]);
    api.history_of(&ns.path("endpoints"), "later")
        .wait_all("them to go with their Service", <[Value]>::is_empty);
}
