//! One case: a pod, the objects that it may refer to, and what is done to it while it runs.

use std::collections::VecDeque;
use std::fmt;

use plimsoll_harness::{ObjectExt, Value, json};
use plimsoll_model::Quantity;

/// In a case's text, this stands for the name of one play of it, which is also its namespace.
pub const PLAY: &str = "@PLAY@";
/// This stands for a port that no other play uses. As a whole string, it becomes a number.
pub const PORT: &str = "@PORT@";

/// The fields that a smaller case must keep, as long as it has their parent.
const REQUIRED: [&str; 6] = ["apiVersion", "kind", "metadata", "name", "image", "spec"];

/// Each step is an object with one of these keys:
///
/// | Key | Its value |
/// |---|---|
/// | `patch` | A strategic merge patch for the pod, or for its `subresource` |
/// | `apply` | An object to create or to change |
/// | `kill` | The name of a container, which is killed behind the agent's back |
/// | `killSandbox` | True. The pod's pause process is killed |
/// | `delete` | The options for the pod's deletion. It is always the last step |
#[derive(Clone)]
pub struct Case {
    pub objects: Vec<Value>,
    pub pod: Value,
    pub steps: Vec<Value>,
}

impl Case {
    /// The case with the name and the port of one play filled in.
    pub fn for_play(&self, name: &str, port: u16) -> Self {
        let port = port.to_string();
        let text = self.to_json().to_string().replace(PLAY, name);
        let text = text.replace(&format!("{PORT:?}"), &port);
        Self::from_json(&serde_json::from_str(&text.replace(PORT, &port)).unwrap())
    }

    /// The specs of the init containers, and then of the regular ones.
    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        let spec = &self.pod["spec"];
        let init = spec["initContainers"].items();
        init.iter().chain(spec["containers"].items())
    }

    /// At least as many millicores as the pod ever holds. An amount of whole cores by the hundred
    /// doesn't count, since the node refuses it.
    pub fn cpu(&self) -> u32 {
        let resized = self.steps.iter();
        let resized = resized.flat_map(|step| step["patch"]["spec"]["containers"].items());
        let holders = self.containers().chain(resized).chain([&self.pod["spec"]]);
        let amounts = holders.filter_map(|holder| {
            let resources = &holder["resources"];
            let request = resources["requests"]["cpu"].as_str();
            let amount: Quantity = request
                .or(resources["limits"]["cpu"].as_str())?
                .parse()
                .ok()?;
            u32::try_from(amount.milli()).ok()
        });
        let overhead = if self.pod["spec"]["overhead"].is_null() {
            0
        } else {
            10
        };
        amounts.filter(|amount| *amount < 100_000).sum::<u32>() + overhead
    }

    /// The cases that are one cut away. Outer fields go first, and halves before single items.
    pub fn smaller(&self) -> Vec<Self> {
        let whole = self.to_json();
        let mut cuts = Vec::new();
        let mut parents = VecDeque::from(["/steps", "/pod", "/objects"].map(String::from));
        while let Some(pointer) = parents.pop_front() {
            let mut keys: Vec<String> = match whole.pointer(&pointer).unwrap() {
                Value::Object(fields) => fields.keys().cloned().collect(),
                Value::Array(items) => (0..items.len()).map(|at| at.to_string()).collect(),
                _ => continue,
            };
            // A command means nothing with a word missing.
            let children = keys.iter().filter(|key| *key != "command");
            parents.extend(children.map(|key| format!("{pointer}/{}", key.replace('/', "~1"))));
            keys.retain(|key| !REQUIRED.contains(&key.as_str()));
            let mut size = keys.len();
            while size > 0 {
                cuts.extend(keys.chunks(size).map(|cut| without(&whole, &pointer, cut)));
                size = if size > 3 {
                    size.div_ceil(3)
                } else {
                    usize::from(size > 1)
                };
            }
        }
        cuts.iter().map(Self::from_json).collect()
    }

    fn to_json(&self) -> Value {
        json!({"objects": self.objects, "pod": self.pod, "steps": self.steps})
    }

    fn from_json(whole: &Value) -> Self {
        Self {
            objects: whole["objects"].items().to_vec(),
            pod: whole["pod"].clone(),
            steps: whole["steps"].items().to_vec(),
        }
    }
}

/// The name of an item in a list, such as a container or its status.
pub fn name_of(item: &Value) -> &str {
    item["name"].text()
}

/// `whole` without these keys or indexes of the value at `pointer`.
fn without(whole: &Value, pointer: &str, keys: &[String]) -> Value {
    let mut rest = whole.clone();
    match rest.pointer_mut(pointer).unwrap() {
        Value::Object(fields) => fields.retain(|key, _| !keys.contains(key)),
        Value::Array(items) => {
            let first: usize = keys[0].parse().unwrap();
            items.drain(first..first + keys.len());
        }
        _ => unreachable!("only objects and arrays have keys"),
    }
    rest
}

/// Prints manifests that kubectl takes, and then the steps.
impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for object in &self.objects {
            writeln!(formatter, "{object}\n---")?;
        }
        writeln!(formatter, "{}", self.pod)?;
        for (index, step) in self.steps.iter().enumerate() {
            writeln!(formatter, "# Step {}: {}", index + 1, describe(step))?;
        }
        Ok(())
    }
}

fn describe(step: &Value) -> String {
    if let Some(patch) = step.get("patch") {
        let subresource = step["subresource"].text();
        format!("kubectl patch pod POD --subresource='{subresource}' -p '{patch}'")
    } else if let Some(object) = step.get("apply") {
        format!("echo '{object}' | kubectl apply -f -")
    } else if let Some(name) = step.get("kill") {
        format!("crictl stop --timeout 0 ID, with the ID of the container {name}")
    } else if let Some(options) = step.get("delete") {
        let grace = options["gracePeriodSeconds"].as_i64().unwrap_or(-1);
        let force = if grace == 0 { " --force" } else { "" };
        format!("kubectl delete pod POD --grace-period={grace}{force}")
    } else {
        "ctr -n k8s.io tasks kill --signal KILL ID, with the ID of the pod's sandbox".into()
    }
}

#[test]
fn a_case_shrinks_to_the_field_that_makes_it_fail() {
    let fails = |case: &Case| case.containers().any(|own| own["tty"] == true);
    let case = (0..).map(crate::generate::case).find(fails).unwrap();
    let fail = |cases: &[Case]| cases.iter().map(fails).collect();
    let no_limit = std::time::Duration::MAX;
    let small = plimsoll_twins::shrink::shrink(case, no_limit, 1, Case::smaller, fail);
    let containers: Vec<_> = small.containers().collect();
    assert_eq!(containers.len(), 1, "{small}");
    let fields: Vec<_> = containers[0].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["image", "name", "tty"]);
    assert!(
        small.objects.is_empty() && small.steps.is_empty(),
        "{small}"
    );
}
