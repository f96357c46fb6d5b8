//! Decides whether two pod templates mean the same. Taking them for different replaces every pod.
//!
//! A ControllerRevision keeps its template as it was written, by whichever version of Kubernetes.
//! Versions differ in the nulls that they write and the defaults that they fill in, and a quantity
//! has several spellings.

use plimsoll_model::Quantity;
use serde_json::{Value, json};

pub fn are_equivalent(one: &Value, other: &Value) -> bool {
    are_equivalent_at("", "template", one, other)
}

/// Compares two values of `field`, which is part of `parent`. A list's items go by the name of the
/// list.
fn are_equivalent_at(parent: &str, field: &str, one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(_), Value::Object(_)) => have_equivalent_fields(field, one, other),
        (Value::Object(_), Value::Null) | (Value::Null, Value::Object(_)) => {
            is_empty_if_absent(parent, field) && have_equivalent_fields(field, one, other)
        }
        (Value::Array(_) | Value::Null, Value::Array(_) | Value::Null) => {
            let mut pairs = items(one).iter().zip(items(other));
            items(one).len() == items(other).len()
                && pairs.all(|(one, other)| are_equivalent_at(parent, field, one, other))
        }
        // Upstream writes a revision's numbers as floats, which rounds the largest.
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::String(one), Value::String(other))
            if one != other && is_quantity(parent, field) =>
        {
            one.parse::<Quantity>()
                .is_ok_and(|amount| other.parse() == Ok(amount))
        }
        _ => one == other,
    }
}

fn have_equivalent_fields(parent: &str, one: &Value, other: &Value) -> bool {
    let only_in_other = field_names(other).filter(|field| one.get(field).is_none());
    field_names(one).chain(only_in_other).all(|field| {
        let own = &one[field];
        let theirs = &other[field];
        are_equivalent_at(parent, field, own, theirs)
            || (own.is_null() && *theirs == default(parent, field, one))
            || (theirs.is_null() && *own == default(parent, field, other))
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn field_names(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().into_iter().flat_map(|it| it.keys())
}

/// Whether an empty object is the same as none. Elsewhere it has a meaning of its own: an empty
/// selector selects everything, and a pod with empty `resources` of its own is BestEffort.
fn is_empty_if_absent(parent: &str, field: &str) -> bool {
    matches!(
        (parent, field),
        (
            _,
            "metadata" | "labels" | "annotations" | "requests" | "limits"
        ) | ("containers" | "initContainers", "resources")
    )
}

fn is_quantity(parent: &str, field: &str) -> bool {
    matches!(
        (parent, field),
        ("requests" | "limits" | "overhead", _)
            | ("emptyDir", "sizeLimit")
            | ("resourceFieldRef", "divisor")
    )
}

/// What the API server fills in when `object`, which is a `parent`, lacks `field`.
fn default(parent: &str, field: &str, object: &Value) -> Value {
    let parent = match parent {
        "initContainers" => "containers",
        "livenessProbe" | "readinessProbe" | "startupProbe" => "probe",
        other => other,
    };
    match (parent, field) {
        ("spec", "dnsPolicy") => json!("ClusterFirst"),
        ("spec", "restartPolicy") => json!("Always"),
        ("spec", "schedulerName") => json!("default-scheduler"),
        ("spec", "securityContext") | ("volumes", "emptyDir") => json!({}),
        ("spec", "terminationGracePeriodSeconds") => json!(30),
        ("spec", "serviceAccount") => object["serviceAccountName"].clone(),
        ("spec", "serviceAccountName") => object["serviceAccount"].clone(),
        ("spec", "volumeMode") => json!("Filesystem"),
        ("containers", "imagePullPolicy") => json!(pull_policy(&object["image"])),
        ("containers", "terminationMessagePath") => json!("/dev/termination-log"),
        ("containers", "terminationMessagePolicy") => json!("File"),
        ("image", "pullPolicy") => json!(pull_policy(&object["reference"])),
        ("ports", "protocol") => json!("TCP"),
        ("probe", "timeoutSeconds" | "successThreshold") => json!(1),
        ("probe", "periodSeconds") => json!(10),
        ("probe", "failureThreshold") => json!(3),
        ("httpGet", "path") => json!("/"),
        ("httpGet", "scheme") => json!("HTTP"),
        ("grpc", "service") | ("hostPath", "type") => json!(""),
        ("secret" | "configMap" | "downwardAPI" | "projected", "defaultMode") => json!(0o644),
        ("serviceAccountToken", "expirationSeconds") => json!(3600),
        ("fieldRef", "apiVersion") => json!("v1"),
        ("resourceFieldRef", "divisor") => json!("0"),
        ("fileKeyRef", "optional") | ("azureDisk", "readOnly") => json!(false),
        ("azureDisk", "cachingMode") => json!("ReadWrite"),
        ("azureDisk", "fsType") => json!("ext4"),
        ("azureDisk", "kind") => json!("Shared"),
        ("iscsi", "iscsiInterface") => json!("default"),
        ("rbd", "keyring") => json!("/etc/ceph/keyring"),
        ("rbd", "pool") => json!("rbd"),
        ("rbd", "user") => json!("admin"),
        ("scaleIO", "fsType") => json!("xfs"),
        ("scaleIO", "storageMode") => json!("ThinProvisioned"),
        _ => Value::Null,
    }
}

fn pull_policy(image: &Value) -> &'static str {
    let image = image.as_str().unwrap_or_default();
    let last_part = image.rsplit('/').next().unwrap_or_default();
    let tagged = last_part.split('@').next().unwrap_or_default();
    if tagged.ends_with(":latest") || !last_part.contains(':') {
        "Always"
    } else {
        "IfNotPresent"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(one: Value, other: Value) -> bool {
        let [one, other] = [one, other].map(|spec| json!({"spec": spec}));
        assert_eq!(are_equivalent(&one, &other), are_equivalent(&other, &one));
        are_equivalent(&one, &other)
    }

    fn container(fields: Value) -> Value {
        json!({"containers": [fields]})
    }

    #[test]
    fn nulls_defaults_and_spellings_are_no_difference() {
        let claim = |metadata| {
            let ephemeral = json!({"volumeClaimTemplate": {"metadata": metadata}});
            json!({"volumes": [{"ephemeral": ephemeral}]})
        };
        assert!(same(
            claim(json!({"creationTimestamp": null})),
            claim(json!({}))
        ));
        assert!(same(
            claim(json!({"creationTimestamp": null})),
            claim(Value::Null)
        ));
        assert!(same(
            json!({"tolerations": []}),
            json!({"dnsPolicy": "ClusterFirst", "securityContext": {}})
        ));
        let memory = |amount| container(json!({"resources": {"limits": {"memory": amount}}}));
        assert!(same(memory("1Gi"), memory("1073741824")));
        let pulled =
            json!({"image": "host:5000/web", "imagePullPolicy": "Always", "resources": {}});
        assert!(same(
            container(json!({"image": "host:5000/web"})),
            container(pulled)
        ));
        let disk = |iscsi| json!({"volumes": [{"iscsi": iscsi}]});
        assert!(same(
            disk(json!({"lun": 0})),
            disk(json!({"lun": 0, "iscsiInterface": "default"}))
        ));
        let grace = |seconds| json!({"terminationGracePeriodSeconds": seconds});
        assert!(same(
            grace(json!(i64::MAX)),
            grace(json!(9223372036854776000u64))
        ));
    }

    #[test]
    fn anything_else_is_a_difference() {
        let memory = |amount| container(json!({"resources": {"limits": {"memory": amount}}}));
        assert!(!same(memory("1Gi"), memory("1G")));
        let variable = |value| container(json!({"env": [{"name": "SIZE", "value": value}]}));
        assert!(!same(variable("1k"), variable("1000")));
        assert!(!same(
            json!({"terminationGracePeriodSeconds": 0}),
            json!({})
        ));
        assert!(!same(
            json!({"automountServiceAccountToken": false}),
            json!({})
        ));
        assert!(!same(
            json!({"nodeSelector": {"edge": ""}}),
            json!({"nodeSelector": {}})
        ));
        assert!(!same(json!({"resources": {}}), json!({})));
        let spread = |selector| json!({"topologySpreadConstraints": [{"labelSelector": selector}]});
        assert!(!same(spread(json!({})), spread(Value::Null)));
        assert!(!same(
            container(json!({"args": ["a", "b"]})),
            container(json!({"args": ["b", "a"]}))
        ));
    }
}
