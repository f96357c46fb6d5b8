//! The quota controller must count what the API server counts when it admits the objects.

use crate::harness::*;

#[test]
fn a_recount_gives_what_the_api_server_counted_at_admission() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let quotas = ns.path("resourcequotas");
    let expected = json!({
        "pods": "2", "count/pods": "2", "requests.cpu": "3", "requests.example.com/gpu": "2",
        "requests.ephemeral-storage": "3500m", "limits.ephemeral-storage": "4", "limits.cpu": "4",
        "requests.storage": "2", "none.storageclass.storage.k8s.io/persistentvolumeclaims": "1",
        "services": "1", "services.nodeports": "0", "count/resourceclaims.resource.k8s.io": "1",
        "gpu.deviceclass.resource.k8s.io/devices": "35",
    });
    let hard: Value = expected
        .as_object()
        .unwrap()
        .keys()
        .map(|name| (name, "100"))
        .collect();
    let add_quota = |name: &str| {
        api.post(
            &quotas,
            &object("ResourceQuota", name).spec(json!({"hard": hard})),
        );
        let names = |list: &Value| list.as_object().map(serde_json::Map::len);
        api.wait(&quotas, name, "a count of every name", |quota| {
            names(&quota["status"]["used"]) == names(&hard)
        });
    };
    add_quota("admitted");

    let sized = |name: &str, cpu: &str, more: Value| {
        container(name, IDLE)
            .with(json!({"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}}))
            .with(more)
    };
    let disk = json!({
        "resources": {
            "requests": {"ephemeral-storage": "3500m"},
            "limits": {"ephemeral-storage": "4"},
        },
    });
    let gpus = json!({"resources": {"limits": {"example.com/gpu": "2"}}});
    let with_sidecar = json!({
        "initContainers": [
            sized("side", "500m", json!({"restartPolicy": "Always"})),
            sized("init", "1500m", disk),
        ],
        "containers": [sized("main", "1", gpus)],
    });
    let as_a_whole = json!({"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}});
    for (name, spec) in [("with-sidecar", with_sidecar), ("as-a-whole", as_a_whole)] {
        api.post(
            &ns.path("pods"),
            &idle_pod(name)
                .spec(spec)
                .spec(json!({"schedulerName": "none"})),
        );
    }
    let claim = json!({
        "storageClassName": "none",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1500m"}},
    });
    api.post(
        &ns.path("persistentvolumeclaims"),
        &object("PersistentVolumeClaim", "tiny").spec(claim),
    );
    api.post(
        &ns.path("services"),
        &object("Service", "plain").spec(json!({"clusterIP": "None"})),
    );
    let requests = json!([
        {"name": "some", "exactly": {"deviceClassName": "gpu", "count": 3}},
        {"name": "all", "exactly": {"deviceClassName": "gpu", "allocationMode": "All"}},
    ]);
    let devices =
        json!({"metadata": {"name": "devices"}, "spec": {"devices": {"requests": requests}}});
    api.post(
        &ns.collection("resource.k8s.io", "resourceclaims"),
        &devices,
    );
    assert_eq!(
        api.get(&format!("{quotas}/admitted"))["status"]["used"],
        expected
    );

    add_quota("recounted");
    // The controller's cache may have lacked the newest objects. A change of the spec makes it
    // count again.
    let mut limit = 100;
    eventually("the same count", || {
        limit += 1;
        let quota = api.patch(
            &format!("{quotas}/recounted"),
            &json!({"spec": {"hard": {"pods": limit.to_string()}}}),
        );
        (quota["status"]["used"] == expected).then_some(())
    });
}

/// kube-controller-manager gives it back only at its next full count, within five minutes.
#[test]
fn what_was_charged_for_an_object_that_was_never_stored_is_given_back() {
    let ns = Namespace::shared();
    let (api, quotas) = (&ns.sandbox.api, ns.path("resourcequotas"));
    let quota = object("ResourceQuota", "few").spec(json!({"hard": {"secrets": "2"}}));
    api.post(&quotas, &quota);
    let wait_for = |used: &str| {
        api.wait(&quotas, "few", used, |it| {
            it["status"]["used"]["secrets"] == used
        });
    };
    wait_for("0");
    let secret = object("Secret", "one");
    api.post(&ns.path("secrets"), &secret);
    let again = block_on(api.client.post::<Value>(&ns.path("secrets"), &secret));
    assert!(again.unwrap_err().is_already_exists());
    wait_for("1");
}
