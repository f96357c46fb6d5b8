//! The ControllerRevisions of a StatefulSet or a DaemonSet, in the form that `kubectl rollout` reads.

use super::ownership;
use super::pod_set::digest;
use crate::engine::*;

/// On a pod, it names the pod's revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";

pub struct Revision {
    pub object: Rc<Object>,
    whole: Value,
}

impl Revision {
    fn new(object: Rc<Object>) -> Self {
        Self { whole: object.json(), object }
    }

    pub fn template(&self) -> Value {
        plain(&self.whole["data"]["spec"]["template"])
    }

    fn number(&self) -> i64 {
        self.whole["revision"].int()
    }
}

fn plain(template: &Value) -> Value {
    let mut template = template.clone();
    template.remove("$patch");
    template["metadata"].remove("creationTimestamp");
    template
}

/// All of the owner's revisions, oldest first. The last has its present template, and is made if need be.
pub async fn record(cx: &Context, owner: &Object, whole: &Value, hash_label: &str) -> Result<Vec<Revision>, Error> {
    let mut all: Vec<_> = ownership::claim(cx, owner, REVISIONS).await?.into_iter().map(Revision::new).collect();
    all.sort_by_key(Revision::number);
    let (mut template, next) = (plain(&whole["spec"]["template"]), all.last().map_or(1, |last| last.number() + 1));
    let latest = match all.iter().rposition(|revision| revision.template() == template) {
        Some(index) if index + 1 == all.len() => return Ok(all),
        Some(index) => {
            let Revision { object, mut whole } = all.remove(index);
            whole["revision"] = json!(next);
            cx.put(&object, "", &whole).await?
        }
        None => {
            let name_for = |hash: &str| format!("{:.223}-{hash}", owner.name());
            let mut hashes = (0..).map(|collisions| digest(&format!("{template} {collisions}"), 10));
            let hash = hashes
                .find(|hash| cx.store.get(REVISIONS, &owner.key.beside(&name_for(hash))).is_none())
                .unwrap_or_default();
            let mut labels = template["metadata"]["labels"].clone();
            (labels[hash_label], template["$patch"]) = (json!(hash), json!("replace"));
            let annotations = &whole["metadata"]["annotations"];
            let metadata = json!({"name": name_for(&hash), "labels": labels, "annotations": annotations, "ownerReferences": [owner.as_owner()]});
            let revision = json!({"metadata": metadata, "revision": next, "data": {"spec": {"template": template}}});
            cx.create(REVISIONS, &owner.key.namespace, &revision).await?
        }
    };
    all.push(Revision::new(latest));
    Ok(all)
}

/// Deletes the oldest of those that nothing uses, down to the spec's limit.
pub async fn trim(cx: &Context, spec: &Value, revisions: &[Revision], is_used: impl Fn(&Object) -> bool) -> Outcome {
    let unused: Vec<_> =
        revisions.iter().rev().skip(1).map(|revision| &revision.object).filter(|it| !is_used(it)).collect();
    all(unused.into_iter().skip(spec["revisionHistoryLimit"].int_or(10) as usize).map(|revision| cx.delete(revision)))
        .await
}
