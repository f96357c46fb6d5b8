//! All the node's records of pulls, in memory, and the decision whether a pod may use an image. It
//! does no I/O, and notes which files `store.rs` must change.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use plimsoll_cri::v1::Image;
use plimsoll_node_config::ImageVerificationPolicy;
use tokio::time::Instant;

use super::record::{ImagePullCredentials, ImagePulledRecord, file_name};
use crate::images::{ImageReference, credential::Credential};

/// The runtime may still finish a pull just after its caller has gone.
const SETTLE_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Ledger {
    /// By file name, which is all that is known of a record that can't be read.
    pub records: HashMap<String, Entry>,
    pub intents: Vec<Intent>,
    /// A folder couldn't be listed, so no image can be told to be preloaded.
    pub is_incomplete: bool,
    /// The records whose files are to be written or removed.
    pub changed_records: HashSet<String>,
    /// The intents whose files are to be removed, once the records are written.
    pub ended_intents: HashSet<String>,
}

#[derive(Default)]
pub struct Entry {
    pub record: ImagePulledRecord,
    /// When this agent last knew the image to be on the node.
    pub confirmed_at: Option<Instant>,
}

/// A pull with a pod's own credentials, which may have brought an image that has no record yet.
pub struct Intent {
    pub file: String,
    /// The image as the pod names it. It is `None` if the file can't be read.
    pub image: Option<String>,
    /// The ID of the preloaded image that had this name before, which the pull leaves open.
    pub earlier_id: Option<String>,
    /// Since when nothing waits for the pull's result.
    pub abandoned_at: Option<Instant>,
}

impl Intent {
    /// Whether the pull may have brought `image`, which the runtime gave for `name`. All the
    /// image's names count, since a pod could also ask for it by its digest or ID.
    fn covers(&self, image: &Image, name: &str) -> bool {
        let canonical = |name: &str| Some(ImageReference::parse(name).ok()?.canonical());
        let pulled = self.image.as_deref().and_then(canonical);
        let is_pulled = |name: &str| {
            file_name(name) == self.file || (pulled.is_some() && canonical(name) == pulled)
        };
        let mut names = image.repo_tags.iter().chain(&image.repo_digests);
        // A new image has its ID a moment before it has names.
        let may_be_new = self.abandoned_at.is_none() && names.clone().next().is_none();
        self.earlier_id.as_ref() != Some(&image.id)
            && (may_be_new || is_pulled(name) || names.any(|name| is_pulled(name)))
    }
}

/// An image on the node, and the name by which a pod asks for it.
#[derive(Clone, Copy)]
pub struct NamedImage<'a> {
    pub image: &'a Image,
    /// As the pod's spec has it.
    pub name: &'a str,
    pub reference: &'a ImageReference,
}

impl Ledger {
    /// Whether any pod may use the image, with no credentials of its own.
    pub fn is_open(&self, named: NamedImage<'_>, policy: &ImageVerificationPolicy) -> bool {
        let is_exempt = match policy {
            ImageVerificationPolicy::NeverVerify => true,
            ImageVerificationPolicy::NeverVerifyPreloadedImages => self.is_preloaded(named),
            ImageVerificationPolicy::NeverVerifyAllowlistedImages(allowlist) => {
                self.is_preloaded(named) && is_allowlisted(named.reference, allowlist)
            }
            ImageVerificationPolicy::AlwaysVerify => false,
        };
        is_exempt || self.owners(named).any(|it| it.admits_every_pod())
    }

    fn is_preloaded(&self, NamedImage { image, name, .. }: NamedImage<'_>) -> bool {
        !self.is_incomplete
            && !self.records.contains_key(&file_name(&image.id))
            && !self.intents.iter().any(|intent| intent.covers(image, name))
    }

    /// Whether one of a pod's credentials is on the image's record.
    pub fn admit(&mut self, named: NamedImage<'_>, credentials: &[Credential]) -> bool {
        let is_known = |it: &&Credential| self.owners(named).any(|owners| owners.admits(it));
        let Some(credential) = credentials.iter().find(is_known) else {
            return false;
        };
        self.edit(named, |owners| owners.add_matched(credential));
        true
    }

    pub fn has_service_accounts(&self, named: NamedImage<'_>) -> bool {
        self.owners(named).any(|it| it.has_service_accounts())
    }

    fn owners(&self, named: NamedImage<'_>) -> impl Iterator<Item = &ImagePullCredentials> {
        let entry = self.records.get(&file_name(&named.image.id));
        let names = named.reference.untagged_names().into_iter();
        names.filter_map(move |name| entry?.record.credential_mapping.get(&name))
    }

    /// `earlier_id` is that of the image which has this name now.
    pub fn begin_pull(&mut self, name: &str, earlier_id: Option<String>) {
        // A recorded image may be collected with its record, and this pull may bring it back.
        let earlier_id = earlier_id.filter(|id| !self.records.contains_key(&file_name(id)));
        self.intents.push(Intent {
            file: file_name(name),
            image: Some(name.into()),
            earlier_id,
            abandoned_at: None,
        });
    }

    /// Records that the registry has accepted `credential` for the image.
    pub fn record_pull(&mut self, named: NamedImage<'_>, credential: &Credential, now: Instant) {
        self.edit(named, |owners| owners.add(credential));
        self.confirm(&named.image.id, now);
        let file = file_name(named.name);
        self.end_intents(|intent| intent.file == file && intent.abandoned_at.is_some());
    }

    /// `change` returns whether it changed anything.
    fn edit(&mut self, named: NamedImage<'_>, change: impl Fn(&mut ImagePullCredentials) -> bool) {
        let file = file_name(&named.image.id);
        let record = &mut self.records.entry(file.clone()).or_default().record;
        record.image_ref.clone_from(&named.image.id);
        for name in named.reference.untagged_names() {
            if change(record.credential_mapping.entry(name).or_default()) {
                self.changed_records.insert(file.clone());
            }
        }
    }

    /// Notes that a pulled image is on the node now, and gives it an empty record if it has none.
    fn confirm(&mut self, id: &str, now: Instant) {
        let entry = self
            .records
            .entry(file_name(id))
            .or_insert_with_key(|file| {
                self.changed_records.insert(file.clone());
                Entry::default()
            });
        entry.record.image_ref = id.into();
        entry.confirmed_at = Some(now);
    }

    /// Marks `image` as pulled if an abandoned pull may have brought it. The runtime gave it for
    /// `name`.
    pub fn account_for_abandoned_pulls(&mut self, image: &Image, name: &str, now: Instant) {
        let mut abandoned = self.intents.iter().filter(|it| it.abandoned_at.is_some());
        if abandoned.any(|intent| intent.covers(image, name)) {
            self.confirm(&image.id, now);
        }
    }

    /// Lists the images whose pulls were abandoned long enough before `now` to have ended.
    pub fn settled_pulls(&self, now: Instant) -> HashSet<String> {
        let settled = self.intents.iter().filter(|it| is_settled(it, now));
        settled.filter_map(|intent| intent.image.clone()).collect()
    }

    /// Ends the intents for one of the [`Self::settled_pulls`] of `listed_at`.
    pub fn end_settled_pull(&mut self, name: &str, listed_at: Instant) {
        self.end_intents(|it| it.image.as_deref() == Some(name) && is_settled(it, listed_at));
    }

    /// Ends the intent of a pull whose caller got its result, or else marks it as abandoned.
    pub fn leave_pull(&mut self, file: &str, has_result: bool, now: Instant) {
        let is_own = |intent: &Intent| intent.file == file && intent.abandoned_at.is_none();
        if has_result {
            self.end_intents(is_own);
        }
        for intent in self.intents.iter_mut().filter(|intent| is_own(intent)) {
            intent.abandoned_at = Some(now);
        }
    }

    fn end_intents(&mut self, has_ended: impl Fn(&Intent) -> bool) {
        let ended = self.intents.extract_if(.., |intent| has_ended(intent));
        self.ended_intents.extend(ended.map(|intent| intent.file));
    }

    /// Drops the records of images that were gone at some time after `since`, unless they have been
    /// pulled since. `is_gone` gets a record's file name.
    pub fn forget(&mut self, since: Instant, is_gone: impl Fn(&str) -> bool) {
        let must_go =
            |file: &String, entry: &mut Entry| is_gone(file) && entry.confirmed_at < Some(since);
        let forgotten = self.records.extract_if(must_go);
        self.changed_records.extend(forgotten.map(|(file, _)| file));
    }
}

fn is_settled(intent: &Intent, now: Instant) -> bool {
    let age = intent.abandoned_at.map(|at| now.duration_since(at));
    age >= Some(SETTLE_TIME)
}

fn is_allowlisted(reference: &ImageReference, allowlist: &[String]) -> bool {
    reference.untagged_names().iter().any(|name| {
        allowlist.iter().any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == entry,
        })
    })
}
