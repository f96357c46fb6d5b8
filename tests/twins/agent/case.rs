//! One case: a pod, the objects that it may refer to, and what is done to it while it runs.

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

    /// Whether the part at this pointer may be cut from a case's JSON.
    pub fn may_cut(pointer: &str) -> bool {
        let keys: Vec<_> = pointer.split('/').skip(1).collect();
        match keys[..] {
            // A step or a command means nothing with a part missing.
            [] | [_] | ["steps", _, _, ..] | [.., "command", _] => false,
            // A claim and its volume must still fit each other.
            ["objects", _, field, ..] => ["data", "binaryData"].contains(&field),
            [.., last] => !REQUIRED.contains(&last),
        }
    }

    pub fn to_json(&self) -> Value {
        json!({"objects": self.objects, "pod": self.pod, "steps": self.steps})
    }

    pub fn from_json(whole: &Value) -> Self {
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

/// All of a pod spec's containers, the ephemeral ones too.
pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainers", "containers", "ephemeralContainers"];
    lists.into_iter().flat_map(|list| spec[list].items())
}

/// Whether the mount is of a volume whose files the agent writes.
pub fn is_projection(spec: &Value, mount: &Value) -> bool {
    let mut volumes = spec["volumes"].items().iter();
    let volume = volumes
        .find(|own| name_of(own) == name_of(mount))
        .unwrap_or_default();
    let kinds = ["configMap", "secret", "downwardAPI", "projected"];
    kinds.iter().any(|kind| !volume[kind].is_null())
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
    let play = |cases: &[Value]| {
        let cases = cases.iter().map(Case::from_json);
        cases.map(|case| Some(case).filter(fails)).collect()
    };
    let no_limit = std::time::Duration::MAX;
    let small =
        plimsoll_twins::shrink::shrink(case.to_json(), Case::may_cut, no_limit, 24, play).unwrap();
    let containers: Vec<_> = small.containers().collect();
    assert_eq!(containers.len(), 1, "{small}");
    let fields: Vec<_> = containers[0].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["image", "name", "tty"]);
    assert!(
        small.objects.is_empty() && small.steps.is_empty(),
        "{small}"
    );
}
