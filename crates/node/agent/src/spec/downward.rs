//! The downward API: a pod's own fields, for its variables and files.

use std::{collections::BTreeMap, fmt::Write};

use k8s_openapi::api::core::v1::{Pod, ResourceFieldSelector};
use plimsoll_model::{Quantity, Resources};

use crate::manifest::Manifest;

/// The addresses that a pod has, and its node.
#[derive(Clone, Debug, Default)]
pub struct Addresses {
    pub pod: Vec<String>,
    pub host: Vec<String>,
}

/// A field that a variable may name.
pub fn field(pod: &Pod, addresses: &Addresses, path: &str) -> Result<String, String> {
    Ok(match path {
        "spec.nodeName" => pod.spec().node_name.clone().unwrap_or_default(),
        "spec.serviceAccountName" => pod.spec().service_account_name.clone().unwrap_or_default(),
        "status.hostIP" => addresses.host.first().cloned().unwrap_or_default(),
        "status.hostIPs" => addresses.host.join(","),
        "status.podIP" => addresses.pod.first().cloned().unwrap_or_default(),
        "status.podIPs" => addresses.pod.join(","),
        _ => return metadata(pod, path),
    })
}

/// A field that a file may name too.
pub fn metadata(pod: &Pod, path: &str) -> Result<String, String> {
    let (field, key) = match path
        .strip_suffix("']")
        .and_then(|path| path.split_once("['"))
    {
        Some((field, key)) => (field, Some(key)),
        None => (path, None),
    };
    let of = |map: &Option<BTreeMap<String, String>>| match key {
        Some(key) => map
            .as_ref()
            .and_then(|map| map.get(key))
            .cloned()
            .unwrap_or_default(),
        None => Vec::from_iter(
            map.iter()
                .flatten()
                .map(|(key, value)| format!("{key}={}", quote(value))),
        )
        .join("\n"),
    };
    Ok(match field {
        "metadata.name" => pod.name().into(),
        "metadata.namespace" => pod.namespace().into(),
        "metadata.uid" => pod.uid().to_string(),
        "metadata.labels" => of(&pod.metadata.labels),
        "metadata.annotations" => of(&pod.metadata.annotations),
        _ => return Err(format!("unsupported fieldPath: {path}")),
    })
}

/// As a Go string, which is how readers of these files unquote it.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\n' | '\r' | '\t' => write!(quoted, "{}", c.escape_default()),
            c if c.is_ascii_control() => write!(quoted, "\\x{:02x}", c as u32),
            c if c.is_control() => write!(quoted, "\\u{:04x}", c as u32),
            c => quoted.write_char(c),
        };
    }
    quoted.push('"');
    quoted
}

/// A request or limit of the named container, or else of `own`. A missing limit is the pod's, or
/// the node's.
pub fn resource(
    pod: &Pod,
    own: &str,
    wanted: &ResourceFieldSelector,
    node: &Resources,
) -> Result<String, String> {
    let name = wanted
        .container_name
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or(own);
    let member = pod
        .member(name)
        .ok_or_else(|| format!("container {name} not found"))?;
    let (list, resource) = wanted.resource.split_once('.').unwrap_or_default();
    let in_units = |amount: Quantity| {
        if resource == "cpu" {
            amount.milli()
        } else {
            amount.value()
        }
    };
    let (own, whole) = (
        member.container.resources.as_ref(),
        pod.spec().resources.as_ref(),
    );
    let amount = match list {
        "requests" => own
            .and_then(|own| own.requests.as_ref()?.get(resource))
            .map(Quantity::of)
            .map_or(0, in_units),
        "limits" => {
            let limits = [own, whole]
                .into_iter()
                .filter_map(|all| all?.limits.as_ref()?.get(resource));
            limits
                .map(Quantity::of)
                .map(in_units)
                .find(|amount| *amount > 0)
                .unwrap_or_else(|| node.get(resource))
        }
        _ => {
            return Err(format!(
                "unsupported container resource : {}",
                wanted.resource
            ));
        }
    };
    let divisor = wanted
        .divisor
        .as_ref()
        .map(Quantity::of)
        .map(in_units)
        .filter(|divisor| *divisor > 0);
    let divisor = divisor.unwrap_or(in_units(Quantity::from_value(1)));
    Ok(amount
        .unsigned_abs()
        .div_ceil(divisor.unsigned_abs())
        .to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn maps_are_quoted_lines_and_single_keys_are_plain() {
        let pod =
            from_value(json!({"metadata": {"annotations": {"b": "x\n\"y\"", "a": "é"}}})).unwrap();
        assert_eq!(
            metadata(&pod, "metadata.annotations").unwrap(),
            "a=\"é\"\nb=\"x\\n\\\"y\\\"\""
        );
        assert_eq!(
            metadata(&pod, "metadata.annotations['b']").unwrap(),
            "x\n\"y\""
        );
    }

    #[test]
    fn amounts_round_up_and_limits_default_to_the_node() {
        let container = json!({"name": "c", "resources": {"requests": {"cpu": "1250m"}}});
        let pod = from_value(json!({"spec": {"containers": [container]}})).unwrap();
        let node = Resources {
            memory: 3 << 20,
            ..Resources::default()
        };
        let amount = |name, divisor| {
            resource(
                &pod,
                "c",
                &from_value(json!({"resource": name, "divisor": divisor})).unwrap(),
                &node,
            )
            .unwrap()
        };
        assert_eq!(
            [amount("requests.cpu", "0"), amount("requests.cpu", "1m")],
            ["2", "1250"]
        );
        assert_eq!(
            [
                amount("limits.memory", "1Mi"),
                amount("requests.memory", "1")
            ],
            ["3", "0"]
        );
    }
}
