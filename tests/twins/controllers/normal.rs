//! The normal form of an object: what must be equal in both clusters. It leaves out what is random,
//! what depends on the moment, and the wording of messages. It hides no decision of a controller.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use plimsoll_harness::ObjectExt;
use plimsoll_twins::compare::in_thousandths;
use serde_json::{Value, json};

use crate::kinds::Kind;
use crate::pod_events::{POD_IP_PREFIXES, STARTED};
use crate::step::NS;

/// The label and the annotation by which the twin has upstream's controllers look again.
pub const NUDGE: &str = "example.com/nudge";
/// Lists that mean the same in any order, and that upstream fills from hash maps.
const SETS: [&str; 11] = [
    "conditions",
    "finalizers",
    "ownerReferences",
    "endpoints",
    "subsets",
    "addresses",
    "notReadyAddresses",
    "ports",
    "volumes",
    "taints",
    "active",
];
/// Fields that count or time writes, or that the API server makes up.
const BOOKKEEPING: [&str; 8] = [
    "endpoints.kubernetes.io/last-change-trigger-time",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "clusterIP",
    "clusterIPs",
    "nodePort",
    NUDGE,
];

/// The part of this object's name that was made up, and what to show in its place: a star for a
/// random suffix, and for a template's hash one that is the same in both clusters.
pub fn alias(kind: &Kind, object: &Value) -> Option<(String, String)> {
    let (_, suffix) = object.name().rsplit_once('-')?;
    let has_hash = !object["metadata"]["labels"]["pod-template-hash"].is_null();
    let alias = match kind.name {
        "ReplicaSet" if has_hash => digest(&object["spec"]["template"]),
        "ControllerRevision" => digest(&object["data"]["spec"]["template"]),
        _ if !object["metadata"]["generateName"].is_null() && suffix.len() == 5 => "*".into(),
        _ => return None,
    };
    Some((suffix.to_owned(), alias))
}

/// Every version of a generated template has an image and annotations of its own.
fn digest(template: &Value) -> String {
    let image = template["spec"]["containers"][0]["image"].text();
    let mut hasher = DefaultHasher::new();
    let annotations = &template["metadata"]["annotations"];
    annotations.to_string().hash(&mut hasher);
    let version = image.rsplit(':').next().unwrap_or_default();
    format!("v{version}x{:03x}", hasher.finish() % 0x1000)
}

pub fn normal_form(
    kind: &Kind,
    object: &Value,
    namespace: &str,
    aliases: &HashMap<String, String>,
) -> Value {
    let mut object = object.clone();
    let generation = object["metadata"]["generation"].clone();
    if let Some(observed) = object.pointer_mut("/status/observedGeneration") {
        *observed = json!(*observed == generation);
    }
    remove_what_is_random(kind, &mut object);
    Normaliser { namespace, aliases }.value("", &mut object);
    object
}

fn remove_what_is_random(kind: &Kind, object: &mut Value) {
    remove(object, "", "apiVersion");
    remove(object, "", "kind");
    match kind.name {
        // Each cluster has an authority and keys of its own.
        "ConfigMap" | "Secret" => {
            remove(object, "/metadata/annotations", "kubernetes.io/description");
            for key in ["ca.crt", "token", "namespace"] {
                if let Some(value) = object.pointer_mut(&format!("/data/{key}")) {
                    *value = json!(value.text().len() > 8);
                }
            }
        }
        "CertificateSigningRequest" => {
            remove(object, "/spec", "extra");
            if let Some(certificate) = object.pointer_mut("/status/certificate") {
                *certificate = crate::certificates::describe(certificate.text());
            }
        }
        // A budget that can't be worked out keeps its last counts, which may be those of a moment.
        "PodDisruptionBudget"
            if object.condition("DisruptionAllowed")["reason"] == "SyncFailed" =>
        {
            for count in ["currentHealthy", "desiredHealthy", "expectedPods"] {
                remove(object, "/status", count);
            }
        }
        // An amount is spelled like the one that was last added to it.
        "ResourceQuota" => {
            let used = object
                .pointer_mut("/status/used")
                .and_then(Value::as_object_mut);
            for amount in used.into_iter().flat_map(|all| all.values_mut()) {
                *amount = in_thousandths(amount);
            }
        }
        "Endpoints" if object["subsets"].is_array() => {
            object["subsets"] = by_port(&object["subsets"])
        }
        // Upstream drops it whenever it reuses a mirrored slice.
        "EndpointSlice" => remove(object, "/metadata", "generateName"),
        // The nodes of all histories race for ranges, so only their sizes are compared.
        "Node" => {
            let ranges = object["spec"]["podCIDRs"].items().iter();
            let sizes: Vec<_> = ranges.map(|it| it.text().rsplit('/').next()).collect();
            object["spec"]["podCIDRs"] = json!(sizes);
            remove(object, "/spec", "podCIDR");
        }
        _ => {}
    }
}

/// One subset for each port. How ports are grouped into subsets means nothing.
fn by_port(subsets: &Value) -> Value {
    let mut merged = BTreeMap::new();
    for subset in subsets.items() {
        let ports = subset["ports"].items();
        for port in ports.iter().chain(ports.is_empty().then_some(&Value::Null)) {
            let own = merged
                .entry(port.to_string())
                .or_insert(json!({"ports": [port]}));
            for list in ["addresses", "notReadyAddresses"] {
                own[list] = [own[list].items(), subset[list].items()].concat().into();
            }
        }
    }
    merged.into_values().collect()
}

pub fn remove(object: &mut Value, parent: &str, key: &str) {
    if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
        fields.remove(key);
    }
}

struct Normaliser<'a> {
    namespace: &'a str,
    aliases: &'a HashMap<String, String>,
}

impl Normaliser<'_> {
    fn value(&self, key: &str, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => {
                for item in items.iter_mut() {
                    if key == "conditions" {
                        *item = json!(format!(
                            "{}={} {}",
                            item["type"].text(),
                            item["status"].text(),
                            item["reason"].text()
                        ));
                    }
                    self.value("", item);
                }
                if SETS.contains(&key) && items.len() > 1 {
                    items.sort_by_cached_key(Value::to_string);
                }
            }
            Value::Object(fields) => {
                for (key, mut value) in std::mem::take(fields) {
                    if BOOKKEEPING.contains(&key.as_str()) || key == "message" {
                        continue;
                    }
                    self.value(&key, &mut value);
                    let is_empty = value.as_object().is_some_and(serde_json::Map::is_empty);
                    if !(is_empty && ["labels", "annotations"].contains(&key.as_str())) {
                        fields.insert(self.text(&key), value);
                    }
                }
            }
            _ => {}
        }
    }

    fn text(&self, text: &str) -> String {
        let bytes = text.as_bytes();
        if bytes.len() == 36 && [8, 13, 18, 23].iter().all(|at| bytes[*at] == b'-') {
            return "UID".into();
        }
        if bytes.get(10) == Some(&b'T')
            && let Ok(time) = text.parse::<jiff::Timestamp>()
        {
            // A time before the run was chosen by the history, or follows from a schedule.
            return if time <= *STARTED { text } else { "TIME" }.into();
        }
        if let Some(prefix) = POD_IP_PREFIXES.iter().find(|it| text.starts_with(**it)) {
            return format!("{prefix}*");
        }
        let words = text.split('-').map(|word| match self.aliases.get(word) {
            Some(alias) => alias,
            None => word,
        });
        let text = words.collect::<Vec<_>>().join("-");
        text.replace(self.namespace, NS)
    }
}
