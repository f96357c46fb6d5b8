//! Volumes, and how containers mount them. Host paths are those that the test makes for the play.

use plimsoll_harness::{Manifest, ObjectExt, Value, json};
use plimsoll_twins::Dice;

use super::container::Role;
use super::environment::{key, reference, resource_field};
use super::{Plan, flag, mostly, several};
use crate::case::{PLAY, name_of};
use crate::node::HOST_PATHS;

pub fn volumes(dice: &Dice) -> Vec<Value> {
    let named = |index| json!({"name": format!("v{index}")}).with(source(dice, index));
    (0..dice.between(0..=4)).map(named).collect()
}

fn source(dice: &Dice, index: u64) -> Value {
    let default_mode = json!({"defaultMode": mode(dice)});
    match dice.between(1..=15) {
        1..=2 => json!({"emptyDir": {
            "medium": dice.maybe_one_of(2, json!(["Memory", "Memory", ""])),
            "sizeLimit": dice.maybe_one_of(2, json!(["1Mi", "0", "10000001", "1Ti"])),
        }}),
        3..=4 => json!({"configMap": keys_of(dice, "config").with(default_mode)}),
        5..=6 => {
            let mut secret = keys_of(dice, "secret").with(default_mode);
            secret["secretName"] = secret["name"].take();
            json!({"secret": secret})
        }
        7..=8 => json!({"downwardAPI": downward(dice).with(default_mode)}),
        9..=10 => {
            let sources = several(dice, 3, |index| projection(dice, index));
            json!({"projected": default_mode.with(json!({"sources": sources}))})
        }
        11..=13 => {
            let (path, kind) = match dice.one_in(8) {
                true => dice.pick(&[
                    ("absent", "Directory"),
                    ("folder", "File"),
                    ("file", "DirectoryOrCreate"),
                    ("file", "Socket"),
                    ("file", "CharDevice"),
                    ("file", "BlockDevice"),
                    ("absent/below", "FileOrCreate"),
                ]),
                false => dice.pick(&[
                    ("folder", ""),
                    ("folder/", "Directory"),
                    ("link", "Directory"),
                    ("new", ""),
                    ("made/below", "DirectoryOrCreate"),
                    ("file", "File"),
                    ("socket", "Socket"),
                    ("made-file", "FileOrCreate"),
                ]),
            };
            json!({"hostPath": {"path": format!("{HOST_PATHS}/{PLAY}/{path}"), "type": kind}})
        }
        14 => json!({"persistentVolumeClaim": {
            "claimName": format!("v{index}"),
            "readOnly": flag(dice, 3),
        }}),
        _ => json!({"ephemeral": {"volumeClaimTemplate": {
            "spec": super::objects::claim_spec(&format!("v{index}")),
        }}}),
    }
}

fn mode(dice: &Dice) -> Value {
    dice.maybe_one_of(3, json!([0, 0o400, 0o440, 0o755, 0o777]))
}

/// The name of a file in a volume. Those of different indexes never clash.
fn file(dice: &Dice, index: u64) -> String {
    let start = dice.pick(&["", "", "in/", "in/deep/", "./in//", ".", "with space é"]);
    format!("{start}f{index}")
}

fn keys_of(dice: &Dice, object: &str) -> Value {
    let item = |index| json!({"key": key(dice), "path": file(dice, index), "mode": mode(dice)});
    reference(dice, object).with(json!({"items": dice.maybe(2, several(dice, 3, item))}))
}

fn downward(dice: &Dice) -> Value {
    json!({"items": several(dice, 3, |index| {
        let item = json!({"path": file(dice, index), "mode": mode(dice)});
        if dice.one_in(3) {
            return item.with(json!({"resourceFieldRef": resource_field(dice, json!("main"))}));
        }
        item.with(json!({"fieldRef": {
            "apiVersion": dice.maybe(4, "v1"),
            "fieldPath": dice.pick(&[
                "metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels",
                "metadata.annotations", "metadata.annotations", "metadata.labels['app']",
                "metadata.annotations['note']",
            ]),
        }}))
    })})
}

fn projection(dice: &Dice, index: u64) -> Value {
    let mut source = match dice.between(1..=4) {
        1 => json!({"configMap": keys_of(dice, "config")}),
        2 => json!({"secret": keys_of(dice, "secret")}),
        3 => json!({"downwardAPI": downward(dice)}),
        _ => json!({"serviceAccountToken": {
            "path": format!("token-{index}"),
            "audience": dice.maybe_one_of(2, json!(["", "example.com"])),
            "expirationSeconds": dice.maybe_one_of(2, json!([600, 3607, 86400, 4294967296_u64])),
        }}),
    };
    // The API server refuses two items with one path.
    let parts = source.as_object_mut().unwrap().values_mut();
    for item in parts
        .filter_map(|part| part["items"].as_array_mut())
        .flatten()
    {
        item["path"] = format!("{}-{index}", item["path"].text()).into();
    }
    source
}

pub fn mounts(dice: &Dice, role: Role, container: &Value, plan: &Plan) -> Value {
    let is_privileged = container["securityContext"]["privileged"] == true;
    let mut mounts = Vec::new();
    for volume in plan.volumes.iter().filter(|_| !dice.one_in(3)) {
        let name = name_of(volume);
        let mut mount = json!({
            "name": name,
            "mountPath": mostly(dice, json!([format!("/mnt/{name}")]), 3, json!([
                format!("/mnt/v0/{name}"), format!("relative/{name}"), format!("/a b/é//{name}/"),
            ])),
            "readOnly": flag(dice, 3),
        });
        if mount["readOnly"] == true && dice.one_in(2) {
            let usual = json!(["Disabled", "IfPossible"]);
            mount["recursiveReadOnly"] = mostly(dice, usual, 6, json!(["Enabled"]));
        } else {
            let widest = if is_privileged {
                "Bidirectional"
            } else {
                "HostToContainer"
            };
            mount["mountPropagation"] = dice.maybe_one_of(5, json!(["None", widest]));
        }
        if role != Role::Ephemeral && dice.one_in(5) {
            mount = mount.with(dice.pick_json(json!([
                {"subPath": "text"}, {"subPath": "text"}, {"subPath": "in"}, {"subPath": "f0"},
                {"subPath": "new/below/"}, {"subPath": "."}, {"subPathExpr": "$$(A)"},
                {"subPathExpr": "in/$(KUBERNETES_SERVICE_PORT)"}, {"subPathExpr": "x$(A)"},
                {"subPathExpr": "$(KUBERNETES_SERVICE_PORT)"},
            ])));
        }
        mounts.push(mount);
    }
    mounts.into()
}
