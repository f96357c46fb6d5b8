//! The one cache of all controllers. A kind is watched from when the first of them asks for it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::{Rc, Weak};

use plimsoll_api::{Client, Event, Rush};
use plimsoll_model::Uid;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::discovery::Kinds;
use super::object::Decoder;
use super::table::{Edit, Table};
use super::{Keep, Key, Object, Resource};

/// Asks for objects without their content.
pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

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
    pub(super) rush: Rush,
    watched: RefCell<Vec<Rc<Watched>>>,
    indexes: RefCell<Indexes>,
    listeners: RefCell<Vec<Listener>>,
    decoder: RefCell<Decoder>,
    pub(super) kinds: RefCell<Option<Rc<Kinds>>>,
    /// Owners for which objects are being created, and which therefore can't be orphaned just now.
    pub creating: RefCell<Vec<Uid>>,
}

impl Store {
    pub fn new(client: Client) -> Rc<Self> {
        let (rush, watched, indexes, listeners, decoder, kinds, creating) = Default::default();
        Rc::new(Self { client, rush, watched, indexes, listeners, decoder, kinds, creating })
    }

    fn find(&self, resource: &Resource) -> Option<Rc<Watched>> {
        self.watched.borrow().iter().find(|watched| watched.resource.is(resource)).cloned()
    }

    pub fn watch(self: &Rc<Self>, resource: &Resource) {
        if self.find(resource).is_none() {
            let resource = Rc::new(resource.clone());
            let task = tokio::task::spawn_local(follow(Rc::downgrade(self), self.client.clone(), resource.clone()));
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
        let is_over =
            |watched: &mut Rc<Watched>| !super::KNOWN.contains(&&*watched.resource) && !keep(&watched.resource);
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
        if let Some(mut state) = self.find(resource).map(|watched| watched.is_listed.subscribe()) {
            let _ = state.wait_for(|is_listed| *is_listed).await;
        }
    }

    fn read<T: Default>(&self, resource: &Resource, read: impl FnOnce(&Table) -> T) -> T {
        self.find(resource).map(|watched| read(&watched.table.borrow())).unwrap_or_default()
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
            let from_there = table.objects.range(Key::new(namespace, "")..).map(|(_, object)| object);
            from_there.take_while(|object| *object.key.namespace == *namespace).cloned().collect()
        })
    }

    pub fn orphans(&self, resource: &Resource, namespace: &str) -> Vec<Rc<Object>> {
        self.read(resource, |table| {
            let keys = table.orphans.range(Key::new(namespace, "")..).take_while(|key| *key.namespace == *namespace);
            keys.filter_map(|key| table.objects.get(key).cloned()).collect()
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

    pub(super) fn decode(&self, resource: &Resource, text: &[u8]) -> serde_json::Result<Rc<Object>> {
        let resource =
            self.find(resource).map_or_else(|| Rc::new(resource.clone()), |watched| watched.resource.clone());
        self.decoder.borrow_mut().decode(&resource, text).map(Rc::new)
    }

    pub(super) fn written(&self, object: &Rc<Object>) {
        self.find(&object.resource)
            .inspect(|watched| self.edit(watched, |table| Vec::from_iter(table.written(object.clone()))));
    }

    pub(super) fn removed(&self, object: &Object) {
        self.find(&object.resource)
            .inspect(|watched| self.edit(watched, |table| Vec::from_iter(table.removed_by_us(object))));
    }

    fn edit(&self, watched: &Watched, edits: impl FnOnce(&mut Table) -> Vec<Edit>) {
        let edits = edits(&mut watched.table.borrow_mut());
        for edit in edits {
            let (old, new) = (watched.table.borrow_mut().apply(&edit), edit.1);
            if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.uid != new.uid) {
                self.tell(watched, old.as_ref(), None, false);
                self.tell(watched, None, new.as_ref(), false);
            } else {
                self.tell(watched, old.as_ref(), new.as_ref(), false);
            }
        }
    }

    fn tell(&self, watched: &Watched, old: Option<&Rc<Object>>, new: Option<&Rc<Object>>, is_witnessed_deletion: bool) {
        let Some(object) = new.or(old) else { return };
        let change = Change { old, new, object, is_witnessed_deletion };
        if watched.resource.filter.is_empty() {
            self.indexes.borrow_mut().update(&change);
            self.listeners.borrow().iter().for_each(|listener| listener(&change));
        }
        watched.listeners.borrow().iter().for_each(|listener| listener(&change));
    }
}

impl Indexes {
    fn update(&mut self, Change { old, new, object, .. }: &Change) {
        fn groups(object: &Object) -> impl Iterator<Item = (usize, &str)> {
            let node = Some(&*object.pod().node).filter(|node| !node.is_empty());
            object.owners.iter().map(|owner| (0, owner.uid.as_str())).chain(node.map(|node| (1, node)))
        }
        self.by_uid.remove(&object.uid);
        self.by_uid.extend(new.map(|new| (new.uid.clone(), new.clone())));
        if old.zip(*new).is_some_and(|(old, new)| groups(old).eq(groups(new))) {
            return;
        }
        for (index, group) in old.iter().flat_map(|old| groups(old)) {
            if self.members[index].get_mut(group).is_some_and(|uids| uids.remove(&object.uid) && uids.is_empty()) {
                self.members[index].remove(group);
            }
        }
        for (index, group) in new.iter().flat_map(|new| groups(new)) {
            self.members[index].entry(group.into()).or_default().insert(object.uid.clone());
        }
    }
}

async fn follow(store: Weak<Store>, client: Client, resource: Rc<Resource>) {
    let path = match resource.filter {
        "" => resource.collection(""),
        filter => format!("{}?fieldSelector={filter}", resource.collection("")),
    };
    let mut objects = client.watch_with(&path, |text| {
        let object = store.upgrade().map(|store| store.decoder.borrow_mut().decode(&resource, text));
        // One strange object must not stop the watch of all.
        Ok(object
            .and_then(|it| it.inspect_err(|error| tracing::warn!("skipping one of {path}: {error}")).ok())
            .map(Rc::new))
    });
    if resource.keep == Keep::Metadata {
        objects.accept(METADATA_LIST, METADATA);
    }
    loop {
        let event = objects.try_next().await;
        let Some((watched, store)) = store.upgrade().and_then(|store| Some((store.find(&resource)?, store))) else {
            return;
        };
        match event {
            Ok(Event::Listed(all)) => {
                let version = objects.version().parse().unwrap_or_default();
                store.edit(&watched, |table| table.listed(all.into_iter().flatten().collect(), version));
                watched.is_listed.send_replace(true);
            }
            Ok(Event::Changed(object)) => {
                store.edit(&watched, |table| Vec::from_iter(object.and_then(|it| table.changed(it))))
            }
            Ok(Event::Deleted(object)) => {
                let edit = object.and_then(|it| watched.table.borrow_mut().deleted(&it));
                let old = edit.and_then(|edit| watched.table.borrow_mut().apply(&edit));
                store.tell(&watched, old.as_ref(), None, true);
            }
            Err(_) => {}
        }
    }
}
