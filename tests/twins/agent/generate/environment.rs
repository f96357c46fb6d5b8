//! A container's variables, and the references to them in other fields.

use plimsoll_harness::{Value, json};
use plimsoll_twins::Dice;

use super::{flag, mostly, odd_text, several};

pub fn variables(dice: &Dice) -> Value {
    several(dice, 6, |_| {
        let name = dice.pick(&[
            "A",
            "A",
            "B",
            "a.b-c",
            "1st",
            "with space",
            "$(A)",
            "text",
            "HOME",
            "HOSTNAME",
            "FROM_IMAGE",
            "KUBERNETES_SERVICE_HOST",
            "WEB_1_PORT",
        ]);
        match dice.between(1..=10) {
            1..=2 => json!({"name": name, "value": odd_text(dice)}),
            3..=4 => json!({"name": name, "value": template(dice)}),
            5 => json!({"name": name}),
            _ => json!({"name": name, "valueFrom": source(dice)}),
        }
    })
}

/// Text with references to variables, some of them broken.
pub fn template(dice: &Dice) -> Value {
    mostly(
        dice,
        json!([
            "$(A)",
            "$(B)/$(A)",
            "$$(A)",
            "$$$(A)",
            "$(ABSENT)",
            "$(A",
            "$()",
            "$",
            "$A $$",
            "",
            "$($(A))",
            "$(A$$",
            "$(text)",
            "$(FROM_IMAGE)",
            "$(KUBERNETES_SERVICE_PORT)",
            "é$(a.b-c)",
            "$(WEB_1_PORT)",
            "$(with space)",
        ]),
        100,
        json!(["$é"]),
    )
}

fn source(dice: &Dice) -> Value {
    match dice.between(1..=4) {
        1 => json!({"fieldRef": {
            "apiVersion": dice.maybe(4, "v1"),
            "fieldPath": dice.pick(&[
                "metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels['app']",
                "metadata.annotations['note']", "metadata.annotations['Example.com/Other']",
                "metadata.annotations['kubernetes.io/config.source']", "spec.nodeName", "spec.host",
                "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP",
                "status.podIPs",
            ]),
        }}),
        2 => {
            let container = dice.maybe_one_of(3, json!(["main", "main", "main", "init-0"]));
            json!({"resourceFieldRef": resource_field(dice, container)})
        }
        3 => json!({"configMapKeyRef": key_of(dice, "config")}),
        _ => json!({"secretKeyRef": key_of(dice, "secret")}),
    }
}

pub fn resource_field(dice: &Dice, container: Value) -> Value {
    let list = dice.pick(&["requests", "limits"]);
    let resource = dice.pick(&[
        "cpu",
        "cpu",
        "memory",
        "memory",
        "ephemeral-storage",
        "hugepages-2Mi",
    ]);
    let divisors = match resource {
        "cpu" => json!(["1m", "1"]),
        _ => json!(["1", "1k", "1Mi", "1G", "1Ei"]),
    };
    json!({
        "resource": format!("{list}.{resource}"),
        "divisor": dice.maybe_one_of(2, divisors),
        "containerName": container,
    })
}

fn key_of(dice: &Dice, object: &str) -> Value {
    let mut reference = reference(dice, object);
    reference["key"] = key(dice);
    reference
}

/// A key of a ConfigMap or a Secret, which mostly has it.
pub fn key(dice: &Dice) -> Value {
    mostly(
        dice,
        json!(["text", "A", "1.odd-key"]),
        10,
        json!(["absent", "bytes"]),
    )
}

/// A reference to `object`, or now and then to one that doesn't exist at first.
pub fn reference(dice: &Dice, object: &str) -> Value {
    if dice.one_in(8) {
        return json!({"name": "late", "optional": !dice.one_in(4)});
    }
    json!({"name": object, "optional": flag(dice, 2)})
}

pub fn sources(dice: &Dice) -> Value {
    several(dice, 3, |_| {
        let (field, object) = dice.pick(&[("configMapRef", "config"), ("secretRef", "secret")]);
        json!({
            "prefix": dice.maybe_one_of(2, json!(["P_", "9 ", "", "a.b-"])),
            field: reference(dice, object),
        })
    })
}
