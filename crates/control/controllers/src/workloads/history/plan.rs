//! Decides which ControllerRevision to create, to renumber or to delete.

use std::rc::Rc;

use crate::cache::{Object, Typed, Update};
use crate::error::Result;
use crate::json::TemplateJson;
use crate::names::name_hash;
use crate::views::controller_revision::ControllerRevision;
use crate::views::pod_template::PodTemplate;
use crate::views::{ObjectMeta, StringMap};
use crate::workloads::revisions_to_keep;

const HASH_LENGTH: usize = 10;
/// A revision's name begins with at most this much of its owner's.
const MAX_PREFIX_LENGTH: usize = 223;

pub type Revision = Typed<ControllerRevision>;

/// An owner's revisions, and its current template.
pub struct History {
    template: TemplateJson,
    /// By their numbers, so the latest is last.
    revisions: Vec<Revision>,
}

impl History {
    /// `revisions` come oldest first, which decides between those of the same number.
    pub fn new(template: &PodTemplate, revisions: &[Rc<Object>]) -> Result<Self> {
        let mut revisions: Vec<Revision> =
            revisions.iter().map(Typed::new).collect::<Result<_>>()?;
        revisions.sort_by_key(|revision| revision.revision);
        Ok(Self {
            template: TemplateJson::new(template)?.without_creation_timestamp(),
            revisions,
        })
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn named(&self, name: &str) -> Option<&Revision> {
        let mut revisions = self.revisions.iter();
        revisions.find(|revision| revision.object.name() == name)
    }

    /// The revisions that have the current template. There are several if different versions of
    /// Kubernetes each wrote one.
    pub fn with_current_template(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        let revisions = self.revisions.iter();
        revisions.filter(|revision| self.has_current_template(revision))
    }

    fn has_current_template(&self, revision: &Revision) -> bool {
        TemplateJson::from_revision_data(&revision.data).is_equivalent(&self.template)
    }

    /// Whether the latest revision has the current template.
    pub fn is_up_to_date(&self) -> bool {
        self.latest()
            .is_some_and(|latest| self.has_current_template(latest))
    }

    fn next_number(&self) -> i64 {
        let latest = self.latest().map_or(0, |latest| latest.revision);
        latest.saturating_add(1)
    }

    /// If an earlier revision has the current template, the update that makes it the latest.
    pub fn rollback(&self) -> Option<Update<ControllerRevision>> {
        let earlier = self.with_current_template().next_back()?;
        earlier.edit(|earlier| earlier.revision = self.next_number())
    }

    /// The revision to create for the current template.
    pub fn new_revision(
        &self,
        owner: &Object,
        annotations: &StringMap,
        hash_label: &str,
        is_name_taken: impl Fn(&str) -> bool,
    ) -> Result<ControllerRevision> {
        let name_for = |hash: &str| format!("{:.MAX_PREFIX_LENGTH$}-{hash}", owner.name());
        let hash = (0..)
            .map(|collisions| name_hash(&format!("{} {collisions}", self.template), HASH_LENGTH))
            .find(|hash| !is_name_taken(&name_for(hash)))
            .unwrap_or_default();
        let template: PodTemplate = self.template.view()?;
        let mut metadata = ObjectMeta {
            labels: template.metadata.labels.clone(),
            annotations: annotations.clone(),
            owner_references: vec![owner.controller_reference()],
            ..ObjectMeta::named(name_for(&hash))
        };
        metadata.set_label(hash_label, hash);
        Ok(ControllerRevision {
            metadata,
            revision: self.next_number(),
            data: self.template.to_revision_data()?,
        })
    }

    /// Takes in the revision that was just created or renumbered.
    pub fn with_latest(mut self, latest: &Rc<Object>) -> Result<Self> {
        self.revisions.retain(|it| it.object.uid != latest.uid);
        self.revisions.push(Typed::new(latest)?);
        Ok(self)
    }

    /// All but the latest, the newest first.
    pub fn older(&self) -> impl Iterator<Item = &Rc<Object>> {
        let older = self.revisions.iter().rev().skip(1);
        older.map(|revision| &revision.object)
    }

    /// The revisions to delete: of those that are neither in use nor the latest, all but the newest
    /// `limit`.
    pub fn expired(
        &self,
        limit: Option<i64>,
        is_in_use: impl Fn(&Object) -> bool,
    ) -> Vec<Rc<Object>> {
        self.older()
            .filter(|revision| !is_in_use(revision))
            .skip(revisions_to_keep(limit))
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::STATEFUL_SETS;
    use crate::json;
    use crate::testing::{self, with};
    use crate::workloads::fixtures::{names, revision, template};

    fn history(image: &str) -> History {
        let revisions = [("b", 2), ("a", 1), ("d", 7), ("c", 3)];
        let revisions = revisions.map(|(image, number)| revision(image, number));
        History::new(&testing::view(&template(image)), &revisions).unwrap()
    }

    #[test]
    fn a_template_that_comes_back_renumbers_its_revision() {
        assert!(history("d").is_up_to_date());
        assert!(!history("b").is_up_to_date());
        let update = history("b").rollback().unwrap();
        assert_eq!(update.current.object.name(), "web-b");
        assert_eq!(update.wanted.revision, 8);
        assert_eq!(history("new").rollback(), None);
    }

    /// Upstream compares these bytes with its own, and pods carry the hash, so neither may change.
    #[test]
    fn a_new_revision_has_a_fixed_name_and_fixed_bytes() {
        let undated = json!({"metadata": {"creationTimestamp": null}});
        let template = testing::view(&with(template("a<b"), undated));
        let history = History::new(&template, &[revision("a", 4)]).unwrap();
        let owner = testing::object(STATEFUL_SETS, &json!({"metadata": {"name": "web"}}));
        let annotations = StringMap::from([("cause".into(), "test".into())]);
        let new_revision = |taken: &str| {
            let revision = history.new_revision(&owner, &annotations, "hash", |it| it == taken);
            revision.unwrap()
        };
        let revision = new_revision("");
        assert_eq!(revision.metadata.name, "web-t92xgrx4ls");
        assert_eq!(
            new_revision("web-t92xgrx4ls").metadata.name,
            "web-gsqhq4mkrd"
        );
        let labels = json!({"app": "web", "hash": "t92xgrx4ls"});
        assert_eq!(json!(revision.metadata.labels), labels);
        assert_eq!(revision.metadata.annotations, annotations);
        assert_eq!(revision.revision, 5);
        let data = concat!(
            r#"{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"app":"web"}},"#,
            r#""spec":{"containers":[{"image":"a\u003cb","name":"main"}]}}}}"#,
        );
        assert_eq!(json::encode(&revision.data).unwrap(), data.as_bytes());
    }

    #[test]
    fn the_oldest_unused_revisions_expire() {
        for (limit, in_use, expected) in [
            (None, "", ""),
            (Some(-1), "", ""),
            (Some(1), "", "web-b web-a"),
            (Some(1), "web-a", "web-b"),
            (Some(0), "web-b", "web-c web-a"),
        ] {
            let expired = history("d").expired(limit, |revision| revision.name() == in_use);
            assert_eq!(names(&expired), expected, "{limit:?} {in_use}");
        }
    }
}
