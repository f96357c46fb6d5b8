//! The one cache of all controllers. A kind is watched from when the first of them asks for it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::{Rc, Weak};
use std::time::Duration;

use plimsoll_api::{Client, UrgentWork, WatchEvent};
use plimsoll_model::Uid;
use tokio::sync::{Mutex, watch};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::contact::Contact;
use super::decoder::Decoder;
use super::discovery::Kinds;
use super::table::{Edit, Table};
use super::{Keep, Key, Object, Resource};

/// Asks for objects without their content.
pub const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// How long after an object has gone its room is given back. One sweep then serves a whole burst.
const SWEEP_DELAY: Duration = Duration::from_secs(5);

/// An object that came, changed or went.
pub struct Change<'a> {
    pub old: Option<&'a Rc<Object>>,
    pub new: Option<&'a Rc<Object>>,
    /// The new version, or else the last.
    pub object: &'a Rc<Object>,
    /// The watch has said that it is deleted. One that is only missing from a list may not be.
    pub is_witnessed_deletion: bool,
}

impl Change<'_> {
    pub fn versions(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.old.into_iter().chain(self.new)
    }

    /// Whether it came, went, or differs in this.
    pub fn alters<T: PartialEq>(&self, aspect: impl Fn(&Object) -> T) -> bool {
        self.old.map(|old| aspect(old)) != self.new.map(|new| aspect(new))
    }
}

type Listener = Rc<dyn Fn(&Change)>;

struct Watched {
    resource: Rc<Resource>,
    table: RefCell<Table>,
    listeners: RefCell<Vec<Listener>>,
    is_listed: watch::Sender<bool>,
    task: AbortHandle,
}

#[derive(Default)]
struct Indexes {
    by_uid: HashMap<Uid, Rc<Object>>,
    /// By the UID of an owner, and for pods by the name of their node.
    members: [HashMap<Box<str>, HashSet<Uid>>; 2],
}

pub struct Store {
    pub(super) client: Client,
    /// On while any controller has keys waiting. Events step aside for it.
    pub(super) urgent_work: UrgentWork,
    watched: RefCell<Vec<Rc<Watched>>>,
    indexes: RefCell<Indexes>,
    listeners: RefCell<Vec<Listener>>,
    decoder: RefCell<Decoder>,
    is_sweep_due: Cell<bool>,
    /// The last answer of discovery, and when it was asked for.
    pub(super) kinds: Mutex<Option<(Rc<Kinds>, Instant)>>,
    pub contact: Rc<Contact>,
    /// Owners for which objects are being created, and which therefore can't be orphaned just now.
    pub creating: RefCell<Vec<Uid>>,
}

impl Store {
    /// `node_grace_period` says how soon an outage of the API server must be noticed.
    pub fn new(client: Client, node_grace_period: Duration) -> Rc<Self> {
        let (urgent_work, watched, indexes, listeners, decoder, is_sweep_due, kinds, creating) =
            Default::default();
        let contact = Contact::new(node_grace_period, Instant::now());
        Rc::new(Self {
            client,
            urgent_work,
            watched,
            indexes,
            listeners,
            decoder,
            is_sweep_due,
            kinds,
            contact,
            creating,
        })
    }

    /// Call this within the term's tasks.
    pub fn keep_contact(&self) {
        tokio::task::spawn_local(Contact::ask_when_quiet(
            Rc::downgrade(&self.contact),
            self.client.clone(),
        ));
    }

    fn find(&self, resource: &Resource) -> Option<Rc<Watched>> {
        self.watched
            .borrow()
            .iter()
            .find(|watched| watched.resource.is(resource))
            .cloned()
    }

    pub fn watch(self: &Rc<Self>, resource: &Resource) {
        if self.find(resource).is_none() {
            let resource = Rc::new(resource.clone());
            let task = tokio::task::spawn_local(follow(
                Rc::downgrade(self),
                self.client.clone(),
                resource.clone(),
            ));
            let (table, listeners, is_listed) = Default::default();
            self.watched.borrow_mut().push(Rc::new(Watched {
                resource,
                table,
                listeners,
                is_listed,
                task: task.abort_handle(),
            }));
        }
    }

    /// Forgets the kinds that were found by discovery, and that `keep` doesn't accept.
    pub fn retain(&self, keep: impl Fn(&Resource) -> bool) {
        let is_over = |watched: &mut Rc<Watched>| {
            !super::KNOWN.contains(&&*watched.resource) && !keep(&watched.resource)
        };
        let over: Vec<_> = self.watched.borrow_mut().extract_if(.., is_over).collect();
        for watched in over {
            watched.task.abort();
            self.edit(&watched, |table| table.listed(Vec::new(), 0));
        }
    }

    /// With `None`, for every kind that is or will be watched.
    pub(super) fn listen(&self, resource: Option<&Resource>, listener: Listener) {
        match resource.and_then(|resource| self.find(resource)) {
            Some(watched) => watched.listeners.borrow_mut().push(listener),
            None => self.listeners.borrow_mut().push(listener),
        }
    }

    pub async fn listed(&self, resource: &Resource) {
        if let Some(mut state) = self
            .find(resource)
            .map(|watched| watched.is_listed.subscribe())
        {
            let _ = state.wait_for(|is_listed| *is_listed).await;
        }
    }

    /// False until the changes of its first list have been told.
    pub fn is_listed(&self, resource: &Resource) -> bool {
        self.find(resource)
            .is_some_and(|watched| *watched.is_listed.borrow())
    }

    fn read<T: Default>(&self, resource: &Resource, read: impl FnOnce(&Table) -> T) -> T {
        self.find(resource)
            .map(|watched| read(&watched.table.borrow()))
            .unwrap_or_default()
    }

    pub fn get(&self, resource: &Resource, key: &Key) -> Option<Rc<Object>> {
        self.read(resource, |table| table.objects.get(key).cloned())
    }

    /// For an object of the cluster.
    pub fn named(&self, resource: &Resource, name: &str) -> Option<Rc<Object>> {
        self.get(resource, &Key::new("", name))
    }

    pub fn all(&self, resource: &Resource) -> Vec<Rc<Object>> {
        self.read(resource, |table| table.objects.values().cloned().collect())
    }

    /// By name.
    pub fn within(&self, resource: &Resource, namespace: &str) -> Vec<Rc<Object>> {
        self.read(resource, |table| {
            let from_there = table
                .objects
                .range(Key::new(namespace, "")..)
                .map(|(_, object)| object);
            from_there
                .take_while(|object| *object.key.namespace == *namespace)
                .cloned()
                .collect()
        })
    }

    pub fn has_any_within(&self, resource: &Resource, namespace: &str) -> bool {
        self.read(resource, |table| {
            table
                .objects
                .range(Key::new(namespace, "")..)
                .next()
                .is_some_and(|(key, _)| *key.namespace == *namespace)
        })
    }

    pub fn orphans(&self, resource: &Resource, namespace: &str) -> Vec<Rc<Object>> {
        self.read(resource, |table| {
            let keys = table
                .orphans
                .range(Key::new(namespace, "")..)
                .take_while(|key| *key.namespace == *namespace);
            keys.filter_map(|key| table.objects.get(key).cloned())
                .collect()
        })
    }

    pub fn by_uid(&self, uid: &str) -> Option<Rc<Object>> {
        self.indexes.borrow().by_uid.get(&uid.into()).cloned()
    }

    /// Of every kind.
    pub fn dependents(&self, owner: &Uid) -> Vec<Rc<Object>> {
        self.members(0, owner.as_str())
    }

    pub fn has_dependents(&self, owner: &Uid) -> bool {
        self.indexes.borrow().members[0].contains_key(owner.as_str())
    }

    /// It stops at the first that passes, where [`Self::dependents`] would copy them all.
    pub fn any_dependent(&self, owner: &Uid, passes: impl Fn(&Object) -> bool) -> bool {
        let indexes = self.indexes.borrow();
        let mut uids = indexes.members[0].get(owner.as_str()).into_iter().flatten();
        uids.any(|uid| {
            indexes
                .by_uid
                .get(uid)
                .is_some_and(|dependent| passes(dependent))
        })
    }

    pub fn on_node(&self, node: &str) -> Vec<Rc<Object>> {
        self.members(1, node)
    }

    fn members(&self, index: usize, of: &str) -> Vec<Rc<Object>> {
        let indexes = self.indexes.borrow();
        indexes.members[index]
            .get(of)
            .into_iter()
            .flatten()
            .filter_map(|uid| indexes.by_uid.get(uid).cloned())
            .collect()
    }

    pub(super) fn decode(
        &self,
        resource: &Resource,
        text: &[u8],
    ) -> serde_json::Result<Rc<Object>> {
        let resource = self.find(resource).map_or_else(
            || Rc::new(resource.clone()),
            |watched| watched.resource.clone(),
        );
        self.decode_as(&resource, text)
    }

    fn decode_as(&self, resource: &Rc<Resource>, text: &[u8]) -> serde_json::Result<Rc<Object>> {
        // Free-form parts are stored as they were sent, even if that isn't UTF-8.
        let text = String::from_utf8_lossy(text);
        self.decoder
            .borrow_mut()
            .decode(resource, text.as_bytes())
            .map(Rc::new)
    }

    fn sweep_soon(self: &Rc<Self>) {
        if self.is_sweep_due.replace(true) {
            return;
        }
        let store = self.clone();
        tokio::task::spawn_local(async move {
            tokio::time::sleep(SWEEP_DELAY).await;
            store.is_sweep_due.set(false);
            store.decoder.borrow_mut().sweep();
            store.indexes.borrow_mut().shrink();
            store
                .watched
                .borrow()
                .iter()
                .for_each(|watched| watched.table.borrow_mut().shrink());
        });
    }

    pub(super) fn written(&self, object: &Rc<Object>) {
        self.find(&object.resource).inspect(|watched| {
            self.edit(watched, |table| {
                Vec::from_iter(table.written(object.clone()))
            })
        });
    }

    pub(super) fn removed(&self, object: &Object) {
        self.find(&object.resource).inspect(|watched| {
            self.edit(watched, |table| Vec::from_iter(table.removed_by_us(object)))
        });
    }

    fn edit(&self, watched: &Watched, edits: impl FnOnce(&mut Table) -> Vec<Edit>) {
        let edits = edits(&mut watched.table.borrow_mut());
        for edit in edits {
            let (old, new) = (watched.table.borrow_mut().apply(&edit), edit.1);
            if old
                .as_ref()
                .zip(new.as_ref())
                .is_some_and(|(old, new)| old.uid != new.uid)
            {
                self.tell(watched, old.as_ref(), None, false);
                self.tell(watched, None, new.as_ref(), false);
            } else {
                self.tell(watched, old.as_ref(), new.as_ref(), false);
            }
        }
    }

    fn tell(
        &self,
        watched: &Watched,
        old: Option<&Rc<Object>>,
        new: Option<&Rc<Object>>,
        is_witnessed_deletion: bool,
    ) {
        let Some(object) = new.or(old) else { return };
        let change = Change {
            old,
            new,
            object,
            is_witnessed_deletion,
        };
        if watched.resource.filter.is_empty() {
            self.indexes.borrow_mut().update(&change);
            self.listeners
                .borrow()
                .iter()
                .for_each(|listener| listener(&change));
        }
        watched
            .listeners
            .borrow()
            .iter()
            .for_each(|listener| listener(&change));
    }
}

impl Indexes {
    /// Leaves room to double, so that steady churn rebuilds no table.
    fn shrink(&mut self) {
        self.by_uid.shrink_to(2 * self.by_uid.len());
        for groups in &mut self.members {
            groups.shrink_to(2 * groups.len());
            groups
                .values_mut()
                .for_each(|uids| uids.shrink_to(2 * uids.len()));
        }
    }

    fn update(
        &mut self,
        Change {
            old, new, object, ..
        }: &Change,
    ) {
        fn groups(object: &Object) -> impl Iterator<Item = (usize, &str)> {
            let node = Some(&*object.pod().node).filter(|node| !node.is_empty());
            object
                .owners
                .iter()
                .map(|owner| (0, owner.uid.as_str()))
                .chain(node.map(|node| (1, node)))
        }
        self.by_uid.remove(&object.uid);
        self.by_uid
            .extend(new.map(|new| (new.uid.clone(), new.clone())));
        if old
            .zip(*new)
            .is_some_and(|(old, new)| groups(old).eq(groups(new)))
        {
            return;
        }
        for (index, group) in old.iter().flat_map(|old| groups(old)) {
            if self.members[index]
                .get_mut(group)
                .is_some_and(|uids| uids.remove(&object.uid) && uids.is_empty())
            {
                self.members[index].remove(group);
            }
        }
        for (index, group) in new.iter().flat_map(|new| groups(new)) {
            self.members[index]
                .entry(group.into())
                .or_default()
                .insert(object.uid.clone());
        }
    }
}

async fn follow(store: Weak<Store>, client: Client, resource: Rc<Resource>) {
    let path = match resource.filter {
        "" => resource.collection(""),
        filter => format!("{}?fieldSelector={filter}", resource.collection("")),
    };
    let mut objects = client.watch_with(&path, |text| {
        let object = store
            .upgrade()
            .map(|store| store.decode_as(&resource, text))
            .transpose()?;
        if let Some((object, why)) = object
            .as_ref()
            .and_then(|object| Some((object, object.unreadable()?)))
        {
            tracing::warn!(
                "only the metadata of the {} {} can be read: {why}",
                resource.kind,
                object.key
            );
        }
        Ok(object)
    });
    if resource.keep == Keep::Metadata {
        objects.accept(METADATA_LIST, METADATA);
    }
    loop {
        let event = objects.try_next().await;
        let Some((watched, store)) = store
            .upgrade()
            .and_then(|store| Some((store.find(&resource)?, store)))
        else {
            return;
        };
        if event.is_ok() {
            store.contact.note_sign(Instant::now());
        }
        if matches!(event, Ok(WatchEvent::Listed(_) | WatchEvent::Deleted(_))) {
            store.sweep_soon();
        }
        match event {
            Ok(WatchEvent::Listed(all)) => {
                let version = objects.version().parse().unwrap_or_default();
                store.edit(&watched, |table| {
                    table.listed(all.into_iter().flatten().collect(), version)
                });
                watched.is_listed.send_replace(true);
            }
            Ok(WatchEvent::Changed(object)) => store.edit(&watched, |table| {
                Vec::from_iter(object.and_then(|it| table.changed(it)))
            }),
            Ok(WatchEvent::Deleted(object)) => {
                let edit = object.and_then(|it| watched.table.borrow_mut().deleted(&it));
                let old = edit.and_then(|edit| watched.table.borrow_mut().apply(&edit));
                store.tell(&watched, old.as_ref(), None, true);
            }
            Err(_) => {}
        }
    }
}
