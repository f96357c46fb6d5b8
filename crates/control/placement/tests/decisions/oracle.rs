//! An oracle, which checks the hard constraints in the slow and obvious way on the JSON. It shares
//! no code with the scheduler.

use std::collections::BTreeMap;

use serde_json::{Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const RESOURCES: [&str; 4] = ["cpu", "memory", "example.com/gpu", "hugepages-2Mi"];

#[derive(Clone, Default)]
pub struct Oracle {
    pub nodes: BTreeMap<String, Value>,
    /// The bound pods, each with its node's name.
    pub pods: Vec<(Value, String)>,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn label<'a>(object: &'a Value, key: &Value) -> &'a Value {
    &object["metadata"]["labels"][key.as_str().unwrap()]
}

/// A quantity in thousandths.
fn amount(text: &Value) -> i64 {
    let text = text.as_str().unwrap_or("0");
    let scaled = [("m", 1), ("Mi", 1000 << 20), ("Gi", 1000 << 30), ("", 1000)];
    scaled
        .iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<i64>().ok()? * scale))
        .unwrap()
}

fn request(pod: &Value, resource: &str) -> i64 {
    let of = |container: &Value| amount(&container["resources"]["requests"][resource]);
    let mut sidecars = 0;
    let mut peak = 0;
    for init in list(&pod["spec"]["initContainers"]) {
        peak = peak.max(sidecars + of(init));
        if init["restartPolicy"] == "Always" {
            sidecars += of(init);
        }
    }
    peak.max(sidecars + of(&pod["spec"]["containers"][0]))
}

fn holds(rule: &Value, value: &Value) -> bool {
    match rule["operator"].as_str().unwrap() {
        "In" => list(&rule["values"]).contains(value),
        "NotIn" => !list(&rule["values"]).contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        _ => amount(value) > amount(&rule["values"][0]),
    }
}

fn selects(selector: &Value, object: &Value) -> bool {
    let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
    pairs.all(|(key, value)| object["metadata"]["labels"][key] == *value)
        && list(&selector["matchExpressions"])
            .iter()
            .all(|rule| holds(rule, label(object, &rule["key"])))
}

fn matches_node_affinity(pod: &Value, node: &Value) -> bool {
    let terms = list(&pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    let by_name = |term: &Value| {
        list(&term["matchFields"])
            .iter()
            .all(|rule| holds(rule, &node["metadata"]["name"]))
    };
    selects(&json!({"matchLabels": pod["spec"]["nodeSelector"]}), node)
        && (terms.is_empty()
            || terms
                .iter()
                .any(|term| selects(term, node) && by_name(term)))
}

fn tolerates(pod: &Value, node: &Value) -> bool {
    !list(&pod["spec"]["tolerations"]).is_empty()
        || list(&node["spec"]["taints"])
            .iter()
            .all(|taint| taint["effect"] == "PreferNoSchedule")
}

/// The required terms of `podAffinity` or `podAntiAffinity`.
pub fn terms<'a>(pod: &'a Value, kind: &str) -> &'a [Value] {
    list(&pod["spec"]["affinity"][kind][REQUIRED])
}

/// Whether a term of `owner` selects `other`. Only the namespace `a` has a label.
fn matches(term: &Value, owner: &Value, other: &Value) -> bool {
    let namespace = &other["metadata"]["namespace"];
    let labelled = json!({"metadata": {"labels": {"team": (namespace == "a").then_some("red")}}});
    selects(&term["labelSelector"], other)
        && match (&term["namespaces"], &term["namespaceSelector"]) {
            (Value::Null, Value::Null) => *namespace == owner["metadata"]["namespace"],
            (names, Value::Null) => list(names).contains(namespace),
            (_, selector) => selects(selector, &labelled),
        }
}

impl Oracle {
    pub fn fits(&self, pod: &Value, name: &str) -> bool {
        let node = &self.nodes[name];
        node["spec"]["unschedulable"] != true
            && matches_node_affinity(pod, node)
            && tolerates(pod, node)
            && self.has_room(pod, name)
            && self.satisfies_affinity(pod, node)
            && self.satisfies_spread(pod, node)
    }

    fn has_room(&self, pod: &Value, name: &str) -> bool {
        let here: Vec<_> = self
            .pods
            .iter()
            .filter(|(_, node)| node == name)
            .map(|(pod, _)| pod)
            .collect();
        let has = |resource: &str| amount(&self.nodes[name]["status"]["allocatable"][resource]);
        let port = |pod: &Value| pod["spec"]["containers"][0]["ports"][0].clone();
        let collide = |a: Value, b: Value| {
            !a.is_null()
                && a["protocol"] == b["protocol"]
                && (a["hostIP"] == b["hostIP"] || a["hostIP"] == "" || b["hostIP"] == "")
        };
        let is_enough = |resource: &&str| {
            let used: i64 = here.iter().map(|other| request(other, resource)).sum();
            request(pod, resource) == 0 || used + request(pod, resource) <= has(resource)
        };
        (here.len() as i64) < has("pods") / 1000
            && RESOURCES.iter().all(is_enough)
            && !here.iter().any(|other| collide(port(pod), port(other)))
    }

    /// The pods whose nodes exist, each with its node.
    fn pods_with_nodes(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.pods
            .iter()
            .filter_map(|(pod, node)| Some((pod, self.nodes.get(node)?)))
    }

    fn satisfies_affinity(&self, pod: &Value, node: &Value) -> bool {
        let has_key = |term: &Value, node: &Value| !label(node, &term["topologyKey"]).is_null();
        let near = |term: &Value, there: &Value| {
            has_key(term, node)
                && label(node, &term["topologyKey"]) == label(there, &term["topologyKey"])
        };
        let repels = |owner: &Value, other: &Value, there: &Value| {
            terms(owner, "podAntiAffinity")
                .iter()
                .any(|term| near(term, there) && matches(term, owner, other))
        };
        let wanted = terms(pod, "podAffinity");
        let matches_affinity = |other: &Value| wanted.iter().all(|term| matches(term, pod, other));
        let nodes_with_matches: Vec<_> = self
            .pods_with_nodes()
            .filter(|(other, _)| matches_affinity(other))
            .map(|(_, there)| there)
            .collect();
        let is_first = matches_affinity(pod)
            && !nodes_with_matches
                .iter()
                .any(|there| wanted.iter().any(|term| has_key(term, there)));
        !self
            .pods_with_nodes()
            .any(|(other, there)| repels(pod, other, there) || repels(other, pod, there))
            && wanted.iter().all(|term| {
                has_key(term, node)
                    && (is_first || nodes_with_matches.iter().any(|there| near(term, there)))
            })
    }

    fn satisfies_spread(&self, pod: &Value, node: &Value) -> bool {
        let all = list(&pod["spec"]["topologySpreadConstraints"]);
        let hard: Vec<_> = all
            .iter()
            .filter(|rule| rule["whenUnsatisfiable"] == "DoNotSchedule")
            .collect();
        let is_labelled = |node: &Value| {
            hard.iter()
                .all(|rule| !label(node, &rule["topologyKey"]).is_null())
        };
        let keeps = |rule: &&Value| {
            let mut selector = rule["labelSelector"].clone();
            for key in list(&rule["matchLabelKeys"]) {
                selector["matchLabels"][key.as_str().unwrap()] = label(pod, key).clone();
            }
            let mut counts = BTreeMap::<String, i64>::new();
            for (name, there) in &self.nodes {
                if is_labelled(there)
                    && (rule["nodeAffinityPolicy"] == "Ignore" || matches_node_affinity(pod, there))
                    && (rule["nodeTaintsPolicy"] == "Ignore" || tolerates(pod, there))
                {
                    let counted = self.pods.iter().filter(|(other, node)| {
                        node == name
                            && other["metadata"]["namespace"] == pod["metadata"]["namespace"]
                            && other["metadata"]["deletionTimestamp"].is_null()
                            && selector != json!({})
                            && selects(&selector, other)
                    });
                    *counts
                        .entry(label(there, &rule["topologyKey"]).to_string())
                        .or_default() += counted.count() as i64;
                }
            }
            let enough = counts.len() as u64 >= rule["minDomains"].as_u64().unwrap_or(1);
            let least = counts.values().min().filter(|_| enough).unwrap_or(&0);
            let here = counts[&label(node, &rule["topologyKey"]).to_string()];
            here + i64::from(selects(&selector, pod)) - least <= rule["maxSkew"].as_i64().unwrap()
        };
        is_labelled(node) && hard.iter().all(keeps)
    }
}
