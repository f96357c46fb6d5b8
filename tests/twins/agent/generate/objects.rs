//! The objects that pods refer to.

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_harness::{Manifest, NODE, ObjectExt, Value, json};
use plimsoll_twins::Dice;

use super::{flag, odd_text};
use crate::case::{PLAY, name_of};
use crate::images::REGISTRY;
use crate::node::HOST_PATHS;

/// What all cases share.
pub fn cluster_objects() -> Vec<Value> {
    let class = |name, handler| {
        json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name},
            "handler": handler,
        })
    };
    let overhead = json!({"overhead": {"podFixed": {"cpu": "10m", "memory": "8Mi"}}});
    vec![
        class("alternate", "alternate"),
        class("heavy", "runc").with(overhead),
        class("unknown-handler", "unknown"),
    ]
}

/// The objects that `pod` or a step may name, but for those called `late` or `absent`.
pub fn objects(dice: &Dice, pod: &Value) -> Vec<Value> {
    let mut objects = vec![config_map(dice, "config"), secret(dice, "secret")];
    let spec = &pod["spec"];
    if spec["serviceAccountName"] == "robot" || spec["serviceAccount"] == "robot" {
        objects.push(object("ServiceAccount", "robot"));
    }
    if !spec["imagePullSecrets"].is_null() {
        objects.extend(pull_secrets(dice));
    }
    if dice.one_in(4) {
        objects.push(service(dice));
    }
    for volume in spec["volumes"].items() {
        let name = name_of(volume);
        let has_claim = !volume["persistentVolumeClaim"].is_null();
        if has_claim || !volume["ephemeral"].is_null() {
            objects.push(persistent_volume(dice, name));
        }
        if has_claim {
            objects.push(object("PersistentVolumeClaim", name).spec(claim_spec(name)));
        }
    }
    objects
}

fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

fn bytes(dice: &Dice) -> Value {
    let bytes = dice.pick::<&[u8]>(&[b"\xff\xfe\x80 high", b"zero\0byte", b"cut \xc3", b"fine"]);
    BASE64_STANDARD.encode(bytes).into()
}

pub fn config_map(dice: &Dice, name: &str) -> Value {
    object("ConfigMap", name).with(json!({
        "data": {"text": odd_text(dice), "A": "from-config", "1.odd-key": odd_text(dice)},
        "binaryData": dice.maybe(2, json!({"bytes": bytes(dice)})),
    }))
}

pub fn secret(dice: &Dice, name: &str) -> Value {
    let text = || BASE64_STANDARD.encode(odd_text(dice).text());
    object("Secret", name).with(json!({"data": {
        "text": text(), "A": BASE64_STANDARD.encode("from-secret"), "1.odd-key": text(),
        "bytes": dice.maybe(10, bytes(dice)),
    }}))
}

/// A pull secret of each format, for registries that the images may or may not be in.
fn pull_secrets(dice: &Dice) -> [Value; 2] {
    let logins = || {
        let registry = dice.pick(&[
            REGISTRY,
            REGISTRY,
            "http://localhost:5000/v2/",
            "localhost:5000/twin",
            "localhost",
            "https://index.docker.io/v1/",
            "docker.io",
            "*.invalid",
            "localhost:1",
        ]);
        let login = dice.pick_json(json!([
            {"username": "user", "password": "pass:word é"},
            {"auth": BASE64_STANDARD.encode("other:with:colons")},
            {"username": "ignored", "password": "x", "auth": BASE64_STANDARD.encode("a:b")},
        ]));
        json!({registry: login})
    };
    let secret = |name, key: &str, content: Value| {
        object("Secret", name).with(json!({
            "type": format!("kubernetes.io/{key}"),
            "stringData": {format!(".{key}"): content.to_string()},
        }))
    };
    [
        secret("pull", "dockerconfigjson", json!({"auths": logins()})),
        secret("old-pull", "dockercfg", logins()),
    ]
}

fn service(dice: &Dice) -> Value {
    object("Service", "web-1").spec(dice.pick_json(json!([
        {"ports": [{"port": 80}]},
        {"ports": [{"name": "a-b", "port": 53, "protocol": "UDP"}, {"name": "c", "port": 53}]},
        {"ports": [{"port": 80}], "clusterIP": "None"},
        {"type": "ExternalName", "externalName": "example.com"},
    ])))
}

pub fn claim_spec(volume: &str) -> Value {
    json!({
        "volumeName": format!("{PLAY}-{volume}"), "storageClassName": "",
        "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}},
    })
}

fn persistent_volume(dice: &Dice, volume: &str) -> Value {
    let kind = dice.pick(&["local", "hostPath"]);
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]});
    let group = (flag(dice, 3) == true).then_some("4000");
    object("PersistentVolume", &format!("{PLAY}-{volume}"))
        .metadata(json!({"annotations": {"pv.beta.kubernetes.io/gid": group}}))
        .spec(json!({
            "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
            kind: {"path": format!("{HOST_PATHS}/{PLAY}/{volume}")},
        }))
}
