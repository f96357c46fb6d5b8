//! A Deployment's ReplicaSets, with the labels and annotations that kubectl and upstream's
//! controller read.

use crate::engine::*;
use crate::workloads::pod_set::{digest, is_terminating};
use crate::workloads::rollout::Bounds;
use crate::workloads::template;

const HASH: &str = "pod-template-hash";
pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";
const MOST: &str = "deployment.kubernetes.io/max-replicas";
const NOT_COPIED: [&str; 6] = [
    REVISION,
    HISTORY,
    DESIRED,
    MOST,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.deployment.rollback.to",
];
const HISTORY_KEPT: usize = 200;

pub(super) struct Set {
    pub object: Rc<Object>,
    pub whole: Value,
}

impl Set {
    fn new(object: Rc<Object>) -> Self {
        Self {
            whole: object.json(),
            object,
        }
    }

    fn number(&self, annotation: &str) -> Option<i64> {
        self.whole["metadata"]["annotations"][annotation]
            .text()
            .parse::<i32>()
            .ok()
            .filter(|number| *number >= 0)
            .map(Into::into)
    }

    pub fn size(&self) -> i64 {
        self.whole["spec"]["replicas"].int()
    }

    pub fn revision(&self) -> i64 {
        self.whole["metadata"]["annotations"][REVISION].int()
    }

    /// The Deployment's replicas when this was last scaled.
    pub fn sized_for(&self) -> Option<i64> {
        self.number(DESIRED)
    }

    /// The same with its surge.
    pub fn total(&self) -> Option<i64> {
        self.number(MOST)
    }

    pub fn is_settled_empty(&self) -> bool {
        let status = &self.whole["status"];
        self.size() == 0
            && status["replicas"].int() == 0
            && status["observedGeneration"].int() >= self.object.generation
    }
}

/// One look at one Deployment.
pub(super) struct Rollout<'a> {
    pub cx: &'a Context,
    pub deployment: &'a Object,
    pub whole: Value,
    /// The status that is to be.
    pub status: Value,
    pub bounds: Bounds,
    /// Oldest first.
    pub sets: Vec<Set>,
    /// The one with the present template.
    pub newest: Option<usize>,
    /// Whether the newest was made, or brought back, in this look.
    pub has_begun: bool,
    pub has_failed: bool,
}

fn plain(template: &Value) -> Value {
    let mut template = template.clone();
    template["metadata"]["labels"].remove(HASH);
    template["metadata"].remove("creationTimestamp");
    template
}

impl<'a> Rollout<'a> {
    pub fn new(cx: &'a Context, deployment: &'a Object, sets: Vec<Rc<Object>>) -> Self {
        let (whole, sets): (_, Vec<_>) =
            (deployment.json(), sets.into_iter().map(Set::new).collect());
        let (spec, template) = (&whole["spec"], plain(&whole["spec"]["template"]));
        let bounds = match &spec["strategy"]["rollingUpdate"] {
            Value::Null => Bounds::exact(spec["replicas"].int()),
            rolling => Bounds::rolling(
                spec["replicas"].int(),
                &rolling["maxSurge"],
                &rolling["maxUnavailable"],
            ),
        };
        let newest = sets
            .iter()
            .position(|set| template::is_same(&plain(&set.whole["spec"]["template"]), &template));
        Self {
            cx,
            deployment,
            status: whole["status"].clone(),
            whole,
            bounds,
            sets,
            newest,
            has_begun: false,
            has_failed: false,
        }
    }

    pub fn is_rolling(&self) -> bool {
        self.whole["spec"]["strategy"]["type"] != "Recreate"
    }

    /// Makes `set` the latest revision, with the Deployment's annotations. Returns whether it
    /// wasn't before.
    fn promote(&self, set: &mut Value) -> bool {
        let others = self
            .sets
            .iter()
            .enumerate()
            .filter(|(index, _)| Some(*index) != self.newest);
        let next = others
            .map(|(_, set)| set.revision())
            .max()
            .unwrap_or_default()
            .saturating_add(1);
        set["spec"]["minReadySeconds"] = json!(self.whole["spec"]["minReadySeconds"].int());
        let notes = &mut set["metadata"]["annotations"];
        for (key, value) in self.whole["metadata"]["annotations"]
            .entries()
            .filter(|(key, _)| !NOT_COPIED.contains(&key.as_str()))
        {
            notes[key] = value.clone();
        }
        if notes[REVISION].int() >= next {
            return false;
        }
        if notes[REVISION].is_string() {
            let mut earlier: Vec<_> = notes[HISTORY]
                .text()
                .split_terminator(',')
                .chain([notes[REVISION].text()])
                .collect();
            earlier.drain(..earlier.len().saturating_sub(HISTORY_KEPT));
            notes[HISTORY] = json!(earlier.join(","));
        }
        notes[REVISION] = json!(next.to_string());
        true
    }

    pub async fn refresh_newest(&mut self) -> Outcome {
        let Some(index) = self.newest else {
            return Ok(());
        };
        let mut edited = self.sets[index].whole.clone();
        self.has_begun = self.promote(&mut edited);
        self.save(index, edited).await
    }

    async fn save(&mut self, index: usize, edited: Value) -> Outcome {
        let set = &mut self.sets[index];
        if !edited.says_the_same(&set.whole) {
            *set = Set::new(self.cx.put(&set.object, "", &edited).await?);
        }
        Ok(())
    }

    fn set_size(&self, set: &mut Value, size: i64) {
        set["spec"]["replicas"] = json!(size);
        set["metadata"]["annotations"][DESIRED] = json!(self.bounds.wanted.to_string());
        set["metadata"]["annotations"][MOST] = json!(self.bounds.most().to_string());
    }

    pub async fn resize(&mut self, index: usize, size: i64) -> Outcome {
        let before = self.sets[index].size();
        if (before, size) == (0, 0) {
            return Ok(());
        }
        let mut edited = self.sets[index].whole.clone();
        self.set_size(&mut edited, size);
        self.save(index, edited).await?;
        self.tell(index, before);
        Ok(())
    }

    fn tell(&self, index: usize, before: i64) {
        let (name, size) = (self.sets[index].object.name(), self.sets[index].size());
        if size != before {
            let way = if size > before { "up" } else { "down" };
            self.cx.note(
                self.deployment,
                "ScalingReplicaSet",
                format!("Scaled {way} replica set {name} from {before} to {size}"),
            );
        }
    }

    /// Creates it if there is none.
    pub async fn size_newest(&mut self, size: i64) -> Outcome {
        if let Some(index) = self.newest {
            return self.resize(index, size).await;
        }
        let (deployment, collisions) = (self.deployment, self.status["collisionCount"].int());
        let (mut template, mut selector) = (
            plain(&self.whole["spec"]["template"]),
            self.whole["spec"]["selector"].clone(),
        );
        let hash = digest(&format!("{template} {collisions}"), 10);
        let name = format!("{:.242}-{hash}", deployment.name());
        if self
            .cx
            .store
            .get(REPLICA_SETS, &deployment.key.beside(&name))
            .is_some()
        {
            self.status["collisionCount"] = json!(collisions.saturating_add(1));
            return Ok(());
        }
        (
            template["metadata"]["labels"][HASH],
            selector["matchLabels"][HASH],
        ) = (json!(hash), json!(hash));
        let metadata = json!({"name": name, "labels": template["metadata"]["labels"], "ownerReferences": [deployment.as_owner()]});
        let mut set =
            json!({"metadata": metadata, "spec": {"selector": selector, "template": template}});
        self.promote(&mut set);
        self.set_size(&mut set, size);
        match self
            .cx
            .create(REPLICA_SETS, &deployment.key.namespace, &set)
            .await
        {
            Ok(created) => {
                let index = self.sets.len();
                (self.newest, self.has_begun) = (Some(index), true);
                self.sets.push(Set::new(created));
                self.tell(index, 0);
                Ok(())
            }
            Err(error) if is_terminating(&error) => Ok(()),
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                self.has_failed = true;
                let message = format!("Failed to create new replica set {name:?}: {error}");
                self.set_progress("False", "ReplicaSetCreateError", &message, false);
                self.cx.warn(deployment, "ReplicaSetCreateError", message);
                Err(error)
            }
            Err(error) => Err(error),
        }
    }
}
