//! The fields that no case has, because our agent refuses them or the API server doesn't store
//! them. Each is tried here, on our agent alone.

use std::collections::BTreeSet;

use plimsoll_harness::{BUSYBOX, Manifest, NODE, ObjectExt, Value, block_on, idle_pod, json};

use crate::play::NODES;
use crate::schema::add_used;

/// The kinds of volume that our agent lacks, each with the least that the API server accepts.
fn volume_kinds() -> Value {
    json!({
        "awsElasticBlockStore": {"volumeID": "x"},
        "azureDisk": {"diskName": "x", "diskURI": "https://x.invalid"},
        "azureFile": {"secretName": "x", "shareName": "x"},
        "cephfs": {"monitors": ["x.invalid"]},
        "cinder": {"volumeID": "x"},
        "csi": {"driver": "x"},
        "fc": {"wwids": ["x"]},
        "flexVolume": {"driver": "x"},
        "flocker": {"datasetName": "x"},
        "gcePersistentDisk": {"pdName": "x"},
        "gitRepo": {"repository": "x"},
        "glusterfs": {"endpoints": "x", "path": "x"},
        "iscsi": {"targetPortal": "x.invalid", "iqn": "iqn.2001-04.invalid.x:y", "lun": 0},
        "nfs": {"server": "x.invalid", "path": "/x"},
        "photonPersistentDisk": {"pdID": "x"},
        "portworxVolume": {"volumeID": "x"},
        "quobyte": {"registry": "x.invalid:1", "volume": "x"},
        "rbd": {"monitors": ["x.invalid"], "image": "x"},
        "scaleIO": {"gateway": "x", "system": "x", "volumeName": "x", "secretRef": {"name": "x"}},
        "storageos": {"volumeName": "x"},
        "vsphereVolume": {"volumePath": "x"},
    })
}

/// Each field that our agent refuses, a pod that has it, and the name that the refusal must give.
fn refused_by_agent() -> Vec<(String, Value, String)> {
    let pod = || idle_pod("pod");
    let claims = json!({"resourceClaims": [{"name": "x", "resourceClaimName": "x"}]});
    let with_claim = pod()
        .spec(claims.clone())
        .main(json!({"resources": {"claims": [{"name": "x"}]}}));
    let with_device = pod()
        .spec(json!({"volumes": [{"name": "x", "persistentVolumeClaim": {"claimName": "x"}}]}))
        .main(json!({"volumeDevices": [{"name": "x", "devicePath": "/dev/x"}]}));
    let mut refused = Vec::from(
        [
            ("resourceClaims", pod().spec(claims), "spec.resourceClaims"),
            ("*.resources.claims", with_claim, "spec.resourceClaims"),
            (
                "*.volumeDevices",
                with_device,
                "spec.containers[0].volumeDevices",
            ),
        ]
        .map(|(field, pod, name)| (field.to_owned(), pod, name.to_owned())),
    );
    for (kind, source) in volume_kinds().as_object().unwrap() {
        let pod = pod().volume("x", json!({kind: source}));
        refused.push((
            format!("volumes.{kind}"),
            pod,
            format!("spec.volumes[0].{kind}"),
        ));
    }
    refused
}

/// Each field behind a feature gate that is off by default, and a pod that has it.
fn gated() -> Vec<(&'static str, Value)> {
    let pod = || idle_pod("pod");
    let projected = |source| pod().volume("x", json!({"projected": {"sources": [source]}}));
    let rule = json!({"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}});
    let file_key = json!({"fileKeyRef": {"volumeName": "x", "path": "x", "key": "x"}});
    let certificate = json!({"signerName": "x.invalid/x", "keyType": "ED25519", "keyPath": "x"});
    vec![
        (
            "hostnameOverride",
            pod().spec(json!({"hostnameOverride": "x"})),
        ),
        (
            "containers.restartPolicy",
            pod().main(json!({"restartPolicy": "Never"})),
        ),
        (
            "*.restartPolicyRules",
            pod().main(json!({"restartPolicy": "Never", "restartPolicyRules": [rule]})),
        ),
        (
            "*.lifecycle.stopSignal",
            pod()
                .spec(json!({"os": {"name": "linux"}}))
                .main(json!({"lifecycle": {"stopSignal": "SIGUSR1"}})),
        ),
        (
            "*.env.valueFrom.fileKeyRef",
            pod()
                .volume("x", json!({"emptyDir": {}}))
                .main(json!({"env": [{"name": "X", "valueFrom": file_key}]})),
        ),
        (
            "volumes.image",
            pod().volume("x", json!({"image": {"reference": BUSYBOX}})),
        ),
        (
            "volumes.projected.sources.clusterTrustBundle",
            projected(json!({"clusterTrustBundle": {"name": "x", "path": "x"}})),
        ),
        (
            "volumes.projected.sources.podCertificate",
            projected(json!({"podCertificate": certificate})),
        ),
    ]
}

/// The fields that are tried here. `*` is any list of containers.
pub fn fields() -> Vec<String> {
    let refused = refused_by_agent().into_iter().map(|(field, ..)| field);
    refused
        .chain(gated().into_iter().map(|(field, _)| field.into()))
        .collect()
}

#[test]
fn a_pod_with_a_field_that_we_lack_stays_pending_and_names_it() {
    let ns = NODES[0].sandbox.namespace();
    let pods = ns.path("pods");
    for (index, (_, pod, field)) in refused_by_agent().into_iter().enumerate() {
        let name = format!("pod-{index}");
        let pod = pod
            .metadata(json!({"name": name}))
            .spec(json!({"nodeName": NODE}));
        ns.sandbox.api.post(&pods, &pod);
        let has_reason = |pod: &Value| !pod["status"]["reason"].is_null();
        let pod = ns.sandbox.api.wait(&pods, &name, "a reason", has_reason);
        let status = &pod["status"];
        assert_eq!(
            (pod.phase(), status["reason"].text()),
            ("Pending", "Unsupported"),
            "{field}"
        );
        assert!(
            status["message"].text().contains(&field),
            "{field}: {status}"
        );
        assert_eq!(pod.waiting("main"), "Unsupported");
    }
}

#[test]
fn the_api_server_stores_no_field_whose_gate_is_off() {
    let ns = NODES[0].sandbox.namespace();
    let path = format!("{}?dryRun=All&fieldValidation=Strict", ns.path("pods"));
    for (field, pod) in gated() {
        match block_on(ns.sandbox.api.client.post::<Value>(&path, &pod)) {
            Ok(stored) => {
                let mut used = BTreeSet::new();
                add_used(&stored["spec"], "", &mut used);
                assert!(
                    !used.contains(&field.replace('*', "containers")),
                    "{field} is stored"
                );
            }
            Err(error) => assert_eq!(error.code(), Some(422), "{field}: {error}"),
        }
    }
}
