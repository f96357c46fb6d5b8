//! PersistentVolumes, claims, and pods that use them.

use super::template::template;
use super::*;

/// Classes and volumes have no namespace, so their names begin with the history's.
const CLASSES: [&str; 4] = ["twin-ns-static", "twin-ns-late", "twin-ns-external", ""];

pub fn claim_spec(class: &str, size: &str) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": class,
        "resources": {"requests": {"storage": size}},
    })
}

pub fn volumes_and_claims(dice: &Dice) -> Subject {
    // Most claims and volumes are of one class, or few would match.
    let usual = dice.pick(&CLASSES);
    let class = move |dice: &Dice| {
        if dice.one_in(6) {
            dice.pick(&CLASSES)
        } else {
            usual
        }
    };
    let mut first = vec![
        create(manifest("StorageClass", CLASSES[1]).with(json!({
            "provisioner": "example.com/disks", "volumeBindingMode": "WaitForFirstConsumer",
        }))),
        create(
            manifest("StorageClass", CLASSES[2]).with(json!({"provisioner": "example.com/disks"})),
        ),
        create(volume(dice, class(dice))),
        create(volume(dice, class(dice))),
        create(claim(dice, class(dice))),
    ];
    first.extend(restore(dice));
    Subject::new(first, 1, move |dice| {
        [change(dice, class(dice)), change(dice, class(dice))].concat()
    })
}

/// What a restore from a backup makes, in either order: a claim, and a volume that is reserved for
/// it. Data is lost if the claim gets another, so every history has this.
fn restore(dice: &Dice) -> Vec<Step> {
    let class = dice.pick(&[CLASSES[0], CLASSES[1], CLASSES[2], CLASSES[2]]);
    let spec = claim_spec(class, "1Gi");
    let reference = claim_reference(dice).with(json!({"name": "restored", "uid": null}));
    let volume = volume(dice, class)
        .metadata(json!({"name": format!("{NS}-restored")}))
        .spec(json!({
            "capacity": {"storage": "3Gi"}, "accessModes": spec["accessModes"],
            "volumeMode": "Filesystem", "claimRef": reference,
        }));
    let claim = manifest("PersistentVolumeClaim", "restored").spec(spec);
    let mut steps = vec![create(volume), create(claim)];
    if dice.one_in(4) {
        steps.reverse();
    }
    steps
}

fn change(dice: &Dice, class: &str) -> Vec<Step> {
    let a_volume = any_of(dice, "PersistentVolume");
    let a_claim = any_of(dice, "PersistentVolumeClaim");
    let selected = json!({"volume.kubernetes.io/selected-node": crate::nodes::SHARED});
    match dice.between(0..=15) {
        0..=2 => vec![create(volume(dice, class))],
        3..=6 => vec![create(claim(dice, class))],
        7 | 8 => vec![Step::Delete(a_claim, json!({}))],
        9 => vec![Step::Delete(a_volume, json!({}))],
        10 => patch_spec(
            &a_volume,
            json!({"claimRef": dice.maybe(2, claim_reference(dice))}),
        ),
        11 => patch_spec(
            &a_volume,
            json!({"persistentVolumeReclaimPolicy": reclaim_policy(dice)}),
        ),
        12 => patch(&a_claim, json!({"metadata": {"annotations": selected}})),
        13 => vec![create(user(dice))],
        14 => vec![Step::Delete(any_of(dice, "Pod"), json!({}))],
        _ => vec![Step::Pods(pods::one(dice), crate::step::PodEvent::Succeed)],
    }
}

fn claim_name(dice: &Dice) -> String {
    format!("claim{}", dice.between(0..=2))
}

fn claim_reference(dice: &Dice) -> Value {
    let uid = dice.maybe(2, "?");
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": NS, "name": claim_name(dice), "uid": uid})
}

fn reclaim_policy(dice: &Dice) -> &'static str {
    dice.pick(&["Retain", "Retain", "Delete"])
}

fn access_modes(dice: &Dice) -> Value {
    dice.pick_json(json!([
        ["ReadWriteOnce"],
        ["ReadWriteOnce"],
        ["ReadWriteOnce"],
        ["ReadWriteOnce"],
        ["ReadWriteOnce", "ReadOnlyMany"],
        ["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"],
        ["ReadWriteOncePod"],
    ]))
}

fn volume(dice: &Dice, class: &str) -> Value {
    let number = dice.between(0..=3);
    let name = format!("{NS}-volume{number}");
    let source = dice.pick_json(json!([
        {"csi": {"driver": "example.com.disks", "volumeHandle": name}},
        {"nfs": {"server": "nfs.example.com", "path": "/"}},
    ]));
    let metadata = json!({
        "labels": {"disk": dice.maybe(2, "ssd")},
        "annotations": {"pv.kubernetes.io/provisioned-by": dice.maybe(3, "example.com/disks")},
    });
    manifest("PersistentVolume", &name)
        .metadata(metadata)
        .spec(source)
        .spec(json!({
            // Among volumes of one size, upstream would choose at random.
            "capacity": {"storage": (["1Gi", "2G", "2Gi", "1Ti"][number as usize])},
            "accessModes": access_modes(dice), "storageClassName": class,
            "volumeMode": dice.maybe(10, "Block"),
            "persistentVolumeReclaimPolicy": reclaim_policy(dice),
            "claimRef": dice.maybe(4, claim_reference(dice)),
        }))
}

fn claim(dice: &Dice, class: &str) -> Value {
    let size = dice.pick(&["1", "1Gi", "1Gi", "1.5Gi", "2Gi"]);
    // Without a class, only the selector keeps it from the volumes of other histories.
    let labels = json!({HISTORY_LABEL: NS, "disk": dice.maybe(5, "ssd")});
    let selector = (class.is_empty() || dice.one_in(4)).then(|| json!({"matchLabels": labels}));
    manifest("PersistentVolumeClaim", &claim_name(dice))
        .spec(claim_spec(class, size))
        .spec(json!({
            "accessModes": access_modes(dice), "selector": selector,
            "volumeMode": dice.maybe(10, "Block"),
            "volumeName": dice.maybe(5, format!("{NS}-volume{}", dice.between(0..=3))),
        }))
}

fn user(dice: &Dice) -> Value {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim_name(dice)}});
    let pod = manifest("Pod", &format!("user{}", dice.between(0..=1))).with(template(dice, "user"));
    pod.spec(json!({"volumes": [volume]}))
}
