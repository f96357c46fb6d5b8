//! The ControllerRevisions of a StatefulSet or a DaemonSet, in the form that `kubectl rollout`
//! reads.

use super::pod_set::digest;
use super::{ownership, template};
use crate::engine::*;

/// On a pod, it names the pod's revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";

pub struct Revision {
    pub object: Rc<Object>,
    whole: Value,
}

impl Revision {
    fn new(object: Rc<Object>) -> Self {
        Self {
            whole: object.json(),
            object,
        }
    }

    /// A revision's data can be any JSON at all. What hasn't the shape of a template reads as an
    /// empty one.
    pub fn template(&self) -> Value {
        let template = &self.whole["data"]["spec"]["template"];
        let labels = &template["metadata"]["labels"];
        let has_shape = template["spec"].is_object()
            && template["metadata"].is_object()
            && (labels.is_object() || labels.is_null());
        if has_shape {
            plain(template)
        } else {
            json!({})
        }
    }

    pub fn has(&self, wanted: &Value) -> bool {
        template::is_same(&self.template(), wanted)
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

/// All of the owner's revisions, oldest first. The last has its present template, and is made if
/// need be.
pub async fn record(
    cx: &Context,
    owner: &Object,
    whole: &Value,
    hash_label: &str,
) -> Result<Vec<Revision>, Error> {
    let mut all: Vec<_> = ownership::claim(cx, owner, REVISIONS)
        .await?
        .into_iter()
        .map(Revision::new)
        .collect();
    all.sort_by_key(Revision::number);
    let mut template = plain(&whole["spec"]["template"]);
    if all.last().is_some_and(|last| last.has(&template)) {
        return Ok(all);
    }
    let next = all.last().map_or(1, |last| last.number().saturating_add(1));
    if let Some(index) = all.iter().rposition(|revision| revision.has(&template)) {
        let mut renumbered = all[index].whole.clone();
        renumbered["revision"] = json!(next);
        match cx.put(&all[index].object, "", &renumbered).await {
            // Its data must stay the same to the byte, and another writer may have spelled the JSON
            // in another way. As upstream, we then make a new revision.
            Err(error) if error.code() == Some(422) => {}
            latest => {
                all.remove(index);
                all.push(Revision::new(latest?));
                return Ok(all);
            }
        }
    }
    let name_for = |hash: &str| format!("{:.223}-{hash}", owner.name());
    let mut hashes = (0..).map(|collisions| digest(&format!("{template} {collisions}"), 10));
    let is_free = |hash: &String| {
        cx.store
            .get(REVISIONS, &owner.key.beside(&name_for(hash)))
            .is_none()
    };
    let hash = hashes.find(is_free).unwrap_or_default();
    let mut labels = template["metadata"]["labels"].clone();
    (labels[hash_label], template["$patch"]) = (json!(hash), json!("replace"));
    let metadata = json!({
        "name": name_for(&hash), "labels": labels, "annotations": whole["metadata"]["annotations"],
        "ownerReferences": [owner.as_owner()],
    });
    let revision =
        json!({"metadata": metadata, "revision": next, "data": {"spec": {"template": template}}});
    all.push(Revision::new(
        cx.create(REVISIONS, &owner.key.namespace, &revision)
            .await?,
    ));
    Ok(all)
}

/// Deletes the oldest of those that nothing uses, down to the spec's limit. A negative limit keeps
/// them all.
pub async fn trim(
    cx: &Context,
    spec: &Value,
    revisions: &[Revision],
    is_used: impl Fn(&Revision) -> bool,
) -> Outcome {
    let limit = usize::try_from(spec["revisionHistoryLimit"].int_or(10)).unwrap_or(usize::MAX);
    let unused = revisions
        .iter()
        .rev()
        .skip(1)
        .filter(|revision| !is_used(revision));
    all(unused
        .skip(limit)
        .map(|revision| cx.delete(&revision.object)))
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(template: &Value) -> Revision {
        Revision::new(Object::fixture(
            REVISIONS,
            &json!({"metadata": {}, "data": {"spec": {"template": template}}}),
        ))
    }

    #[test]
    fn a_revision_that_1_33_wrote_is_recognised() {
        let volumes = |metadata| json!({"volumes": [{"ephemeral": {"volumeClaimTemplate": {"metadata": metadata}}}]});
        let undated = json!({"creationTimestamp": null});
        let old = revision(
            &json!({"$patch": "replace", "metadata": undated, "spec": volumes(undated.clone())}),
        );
        assert!(old.has(&json!({"metadata": {}, "spec": volumes(json!({}))})));
    }

    #[test]
    fn data_of_any_shape_is_read() {
        let odd = [
            json!(7),
            json!([]),
            json!({"metadata": "", "spec": {}}),
            json!({"metadata": {"labels": 1}, "spec": {}}),
        ];
        odd.iter()
            .for_each(|template| assert_eq!(revision(template).template(), json!({})));
    }
}
