//! The downward API: the values of a pod's own fields and resources, for variables and volumes.

use std::{collections::BTreeMap, fmt::Write};

use k8s_openapi::api::core::v1::{Pod, ResourceFieldSelector};
use plimsoll_model::{Quantity, Resources};

use crate::pod_ext::PodExt;

/// Why a `fieldRef` or a `resourceFieldRef` has no value.
#[derive(Debug, thiserror::Error)]
pub enum DownwardError {
    #[error("unsupported fieldPath: {0}")]
    UnsupportedField(String),
    #[error("unsupported container resource : {0}")]
    UnsupportedResource(String),
    #[error("container {0} not found")]
    ContainerNotFound(String),
}

/// The IP addresses of a pod and of its node, each with the primary one first.
#[derive(Clone, Debug, Default)]
pub struct Addresses {
    pub pod: Vec<String>,
    pub host: Vec<String>,
}

/// Returns the value of a variable's `fieldRef`, which may name more than a volume's can.
pub fn field(pod: &Pod, addresses: &Addresses, path: &str) -> Result<String, DownwardError> {
    Ok(match path {
        // The API server still takes the field's first name.
        "spec.nodeName" | "spec.host" => pod.spec().node_name.clone().unwrap_or_default(),
        "spec.serviceAccountName" => pod.spec().service_account_name.clone().unwrap_or_default(),
        "status.hostIP" => addresses.host.first().cloned().unwrap_or_default(),
        "status.hostIPs" => addresses.host.join(","),
        "status.podIP" => addresses.pod.first().cloned().unwrap_or_default(),
        "status.podIPs" => addresses.pod.join(","),
        _ => return metadata(pod, path),
    })
}

/// Returns the value of a `fieldRef` into the pod's metadata, which is all that a volume may name.
pub fn metadata(pod: &Pod, path: &str) -> Result<String, DownwardError> {
    // A path such as `metadata.labels['app']` selects one key of a map.
    let subscripted = path
        .strip_suffix("']")
        .and_then(|path| path.split_once("['"));
    let (field, key) = match subscripted {
        Some((field, key)) => (field, Some(key)),
        None => (path, None),
    };
    Ok(match field {
        "metadata.name" => pod.name().into(),
        "metadata.namespace" => pod.namespace().into(),
        "metadata.uid" => pod.uid().to_string(),
        "metadata.labels" => format_map(pod.metadata.labels.as_ref(), key),
        "metadata.annotations" => format_map(pod.metadata.annotations.as_ref(), key),
        _ => return Err(DownwardError::UnsupportedField(path.into())),
    })
}

/// Returns the value of `key` or, without a key, a line `key="value"` for each entry.
fn format_map(map: Option<&BTreeMap<String, String>>, key: Option<&str>) -> String {
    let Some(map) = map else {
        return String::new();
    };
    if let Some(key) = key {
        return map.get(key).cloned().unwrap_or_default();
    }
    let lines: Vec<_> = map
        .iter()
        .map(|(key, value)| format!("{key}={}", quote(value)))
        .collect();
    lines.join("\n")
}

/// Quotes `text` as a Go string literal, which is what programs that read these files expect.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\n' | '\r' | '\t' => write!(quoted, "{}", c.escape_default()),
            '\x07' => quoted.write_str("\\a"),
            '\x08' => quoted.write_str("\\b"),
            '\x0b' => quoted.write_str("\\v"),
            '\x0c' => quoted.write_str("\\f"),
            c if c.is_ascii_control() => write!(quoted, "\\x{:02x}", c as u32),
            c if c.is_ascii() || is_printable(c) => quoted.write_char(c),
            ..='\u{ffff}' => write!(quoted, "\\u{:04x}", c as u32),
            c => write!(quoted, "\\U{:08x}", c as u32),
        };
    }
    quoted.push('"');
    quoted
}

/// Rust and Go escape the same characters, except that Rust also escapes a combining mark at the
/// start of a string.
fn is_printable(c: char) -> bool {
    String::from_iter([' ', c]).escape_debug().eq([' ', c])
}

/// Returns the value of a `resourceFieldRef`, divided by its divisor and rounded up.
///
/// The selector refers to `default_container` unless it names another. A container without a limit
/// has the pod's limit, or else all that is `allocatable` on the node.
pub fn resource(
    pod: &Pod,
    default_container: &str,
    selector: &ResourceFieldSelector,
    allocatable: &Resources,
) -> Result<String, DownwardError> {
    let name = selector
        .container_name
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or(default_container);
    let container = pod
        .container(name)
        .ok_or_else(|| DownwardError::ContainerNotFound(name.into()))?;
    let of_container = container.container.resources.as_ref();
    let of_pod = pod.spec().resources.as_ref();

    let (list, resource) = selector.resource.split_once('.').unwrap_or_default();
    let in_units = |amount: Quantity| {
        if resource == "cpu" {
            amount.milli()
        } else {
            amount.value()
        }
    };
    let amount = match list {
        "requests" => of_container
            .and_then(|resources| resources.requests.as_ref()?.get(resource))
            .map_or(0, |request| in_units(Quantity::of(request))),
        "limits" => [of_container, of_pod]
            .into_iter()
            .filter_map(|resources| resources?.limits.as_ref()?.get(resource))
            .map(|limit| in_units(Quantity::of(limit)))
            .find(|limit| *limit > 0)
            .unwrap_or_else(|| allocatable.get(resource)),
        _ => {
            return Err(DownwardError::UnsupportedResource(
                selector.resource.clone(),
            ));
        }
    };
    let divisor = selector
        .divisor
        .as_ref()
        .map(|divisor| in_units(Quantity::of(divisor)))
        .filter(|divisor| *divisor > 0)
        .unwrap_or(in_units(Quantity::from_value(1)));
    let quotient = amount.unsigned_abs().div_ceil(divisor.unsigned_abs());
    Ok(quotient.to_string())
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

    #[test]
    fn the_nodes_name_has_two_paths() {
        let pod = from_value(json!({"spec": {"nodeName": "n", "containers": []}})).unwrap();
        for path in ["spec.nodeName", "spec.host"] {
            assert_eq!(field(&pod, &Addresses::default(), path).unwrap(), "n");
        }
    }

    #[test]
    fn what_go_would_not_print_is_escaped() {
        assert_eq!(quote("\x07\x08\x0b\x0c\x1b\x7f'"), r#""\a\b\v\f\x1b\x7f'""#);
        assert_eq!(
            quote("\u{a0}\u{200b}\u{e0001}"),
            r#""\u00a0\u200b\U000e0001""#
        );
        assert_eq!(quote("e\u{301}雪😀"), "\"e\u{301}雪😀\"");
    }
}
