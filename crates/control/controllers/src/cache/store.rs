//! The cache itself: a table and a watch for each kind, and the handlers that hear of changes.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use plimsoll_api::{Client, WatchEvent};
use plimsoll_model::Uid;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::connectivity::Connectivity;
use super::decoder::Decoder;
use super::discovery::Discovery;
use super::indexes::Indexes;
use super::object::{Key, Object};
use super::resource::{KNOWN, Keep, NAMESPACES, Resource};
use super::table::{Delta, Table};

/// The media type that asks for an object without its content.
pub const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// The same for a list.
pub const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// Memory is given back this long after an object has gone, so that one sweep serves a whole burst.
const SWEEP_DELAY: Duration = Duration::from_secs(5);

/// An object that was added, updated or deleted.
pub struct Change<'a> {
    /// `None` if it was added.
    pub old: Option<&'a Rc<Object>>,
    /// `None` if it was deleted.
    pub new: Option<&'a Rc<Object>>,
    /// The new version, or else the last one.
    pub object: &'a Rc<Object>,
    /// Whether the watch reported the deletion. An object that is only missing from a list may
    /// still exist.
    pub is_deletion_event: bool,
}

impl Change<'_> {
    /// The old version and the new one, as far as they exist.
    pub fn versions(&self) -> impl Iterator<Item = &Rc<Object>> {
        self.old.into_iter().chain(self.new)
    }

    /// Whether the object was added or deleted, or its two versions differ in `aspect`.
    pub fn alters<T: PartialEq>(&self, aspect: impl Fn(&Object) -> T) -> bool {
        self.old.map(|old| aspect(old)) != self.new.map(|new| aspect(new))
    }
}

type Handler = Rc<dyn Fn(&Change)>;

/// The watch of one kind, and its objects.
struct Informer {
    resource: Rc<Resource>,
    table: RefCell<Table>,
    handlers: RefCell<Vec<Handler>>,
    has_synced: watch::Sender<bool>,
    task: AbortHandle,
}

/// All objects that any controller reads. A kind is watched from when the first asks for it.
pub struct Cache {
    /// The process's own identity, which all watches use.
    pub client: Client,
    pub connectivity: Rc<Connectivity>,
    pub discovery: Discovery,
    informers: RefCell<Vec<Rc<Informer>>>,
    indexes: RefCell<Indexes>,
    /// The handlers that hear of every kind.
    handlers: RefCell<Vec<Handler>>,
    decoder: RefCell<Decoder>,
    is_sweep_due: Cell<bool>,
}

impl Cache {
    /// Call this where local tasks can be spawned. `node_grace_period` sets how soon an outage of
    /// the API server must be noticed.
    pub fn start(client: Client, node_grace_period: Duration) -> Rc<Self> {
        let connectivity = Connectivity::new(node_grace_period, Instant::now());
        let probing = Connectivity::probe_when_quiet(Rc::downgrade(&connectivity), client.clone());
        tokio::task::spawn_local(probing);
        Rc::new(Self {
            discovery: Discovery::new(client.clone()),
            client,
            connectivity,
            informers: RefCell::default(),
            indexes: RefCell::default(),
            handlers: RefCell::default(),
            decoder: RefCell::default(),
            is_sweep_due: Cell::default(),
        })
    }

    fn informer(&self, resource: &Resource) -> Option<Rc<Informer>> {
        let informers = self.informers.borrow();
        let found = informers.iter().find(|it| it.resource.is(resource));
        found.cloned()
    }

    /// Starts to watch a kind, unless it is watched already.
    pub fn watch(self: &Rc<Self>, resource: &Resource) {
        if self.informer(resource).is_some() {
            return;
        }
        let resource = Rc::new(resource.clone());
        let watching = list_and_watch(Rc::downgrade(self), self.client.clone(), resource.clone());
        self.informers.borrow_mut().push(Rc::new(Informer {
            resource,
            table: RefCell::default(),
            handlers: RefCell::default(),
            has_synced: watch::Sender::new(false),
            task: tokio::task::spawn_local(watching).abort_handle(),
        }));
    }

    /// Stops watching the kinds that were found by discovery and that `keep` doesn't accept.
    pub fn retain_discovered(&self, keep: impl Fn(&Resource) -> bool) {
        self.stop_watching(|it| it.field_selector.is_empty() && !KNOWN.contains(&it) && !keep(it));
    }

    /// Stops watching the kinds that `is_gone` accepts, and drops their objects and handlers.
    pub fn stop_watching(&self, is_gone: impl Fn(&Resource) -> bool) {
        let gone: Vec<_> = self
            .informers
            .borrow_mut()
            .extract_if(.., |informer| is_gone(&informer.resource))
            .collect();
        for informer in gone {
            informer.task.abort();
            self.apply(&informer, |table| table.on_list(Vec::new(), 0));
        }
    }

    /// Calls `handler` for each change to an object of this kind, which it starts to watch.
    pub fn add_handler(self: &Rc<Self>, resource: &Resource, handler: Handler) {
        self.watch(resource);
        if let Some(informer) = self.informer(resource) {
            informer.handlers.borrow_mut().push(handler);
        }
    }

    /// Calls `handler` for each change to an object of any kind that is or will be watched.
    pub fn add_handler_for_all(&self, handler: Handler) {
        self.handlers.borrow_mut().push(handler);
    }

    pub async fn wait_for_sync(&self, resource: &Resource) {
        let informer = self.informer(resource);
        if let Some(mut state) = informer.map(|informer| informer.has_synced.subscribe()) {
            let _ = state.wait_for(|has_synced| *has_synced).await;
        }
    }

    /// Whether the handlers have heard of all objects in the kind's first list.
    pub fn has_synced(&self, resource: &Resource) -> bool {
        self.informer(resource)
            .is_some_and(|informer| *informer.has_synced.borrow())
    }

    fn read<T: Default>(&self, resource: &Resource, read: impl FnOnce(&Table) -> T) -> T {
        self.informer(resource)
            .map(|informer| read(&informer.table.borrow()))
            .unwrap_or_default()
    }

    pub fn get(&self, resource: &Resource, key: &Key) -> Option<Rc<Object>> {
        self.read(resource, |table| table.get(key).cloned())
    }

    pub fn get_cluster_scoped(&self, resource: &Resource, name: &str) -> Option<Rc<Object>> {
        self.get(resource, &Key::cluster_scoped(name))
    }

    /// All objects of a kind, by namespace and name.
    pub fn list(&self, resource: &Resource) -> Vec<Rc<Object>> {
        self.read(resource, |table| table.all().cloned().collect())
    }

    /// The objects of a kind in one namespace, by name.
    pub fn list_in(&self, resource: &Resource, namespace: &str) -> Vec<Rc<Object>> {
        self.read(resource, |table| {
            table.in_namespace(namespace).cloned().collect()
        })
    }

    pub fn has_any_in(&self, resource: &Resource, namespace: &str) -> bool {
        self.read(resource, |table| {
            table.in_namespace(namespace).next().is_some()
        })
    }

    /// The objects of a kind in one namespace that have no controller.
    pub fn orphans_in(&self, resource: &Resource, namespace: &str) -> Vec<Rc<Object>> {
        self.read(resource, |table| {
            table.orphans_in(namespace).cloned().collect()
        })
    }

    /// Whether the namespace is being deleted, and so takes no new objects. The caller must watch
    /// namespaces.
    pub fn is_namespace_terminating(&self, name: &str) -> bool {
        self.get_cluster_scoped(NAMESPACES, name)
            .is_some_and(|namespace| namespace.is_being_deleted())
    }

    pub fn by_uid(&self, uid: &str) -> Option<Rc<Object>> {
        self.indexes.borrow().get(&uid.into()).cloned()
    }

    /// The objects of every kind that name this owner.
    pub fn dependents(&self, owner: &Uid) -> Vec<Rc<Object>> {
        self.indexes.borrow().dependents(owner).cloned().collect()
    }

    pub fn has_dependents(&self, owner: &Uid) -> bool {
        self.any_dependent(owner, |_| true)
    }

    /// Whether any dependent passes. Unlike [`Self::dependents`], it copies nothing.
    pub fn any_dependent(&self, owner: &Uid, passes: impl Fn(&Object) -> bool) -> bool {
        let indexes = self.indexes.borrow();
        let mut dependents = indexes.dependents(owner);
        dependents.any(|dependent| passes(dependent))
    }

    pub fn pods_on_node(&self, node: &str) -> Vec<Rc<Object>> {
        self.indexes.borrow().pods_on_node(node).cloned().collect()
    }

    /// Decodes an answer of the API server, without storing it.
    pub fn decode(&self, resource: &Resource, text: &[u8]) -> serde_json::Result<Rc<Object>> {
        let resource = match self.informer(resource) {
            Some(informer) => informer.resource.clone(),
            None => Rc::new(resource.clone()),
        };
        self.decode_as(&resource, text)
    }

    fn decode_as(&self, resource: &Rc<Resource>, text: &[u8]) -> serde_json::Result<Rc<Object>> {
        // The API server stores free-form parts as they were sent, even if they aren't UTF-8.
        let text = String::from_utf8_lossy(text);
        let object = self
            .decoder
            .borrow_mut()
            .decode(resource, text.as_bytes())?;
        Ok(Rc::new(object))
    }

    /// Stores the answer to one of our writes, ahead of the watch.
    pub fn record_write(&self, object: &Rc<Object>) {
        if let Some(informer) = self.informer(&object.resource) {
            self.apply(&informer, |table| table.on_own_write(object.clone()));
        }
    }

    /// Removes an object that we have deleted, ahead of the watch.
    pub fn record_deletion(&self, object: &Object) {
        if let Some(informer) = self.informer(&object.resource) {
            self.apply(&informer, |table| table.on_own_deletion(object));
        }
    }

    /// Applies the deltas that `decide` returns one by one, and calls the handlers after each.
    fn apply<D>(&self, informer: &Informer, decide: impl FnOnce(&mut Table) -> D)
    where
        D: IntoIterator<Item = Delta>,
    {
        let deltas = decide(&mut informer.table.borrow_mut());
        for delta in deltas {
            let old = informer.table.borrow_mut().apply(&delta);
            match (old.as_ref(), delta.new.as_ref()) {
                // Another object has taken the name.
                (Some(old), Some(new)) if old.uid != new.uid => {
                    self.notify(informer, Some(old), None, false);
                    self.notify(informer, None, Some(new), false);
                }
                (old, new) => self.notify(informer, old, new, false),
            }
        }
    }

    fn apply_deletion_event(&self, informer: &Informer, object: &Object) {
        let delta = informer.table.borrow_mut().on_deleted(object);
        let old = delta.and_then(|delta| informer.table.borrow_mut().apply(&delta));
        self.notify(informer, old.as_ref(), None, true);
    }

    fn notify(
        &self,
        informer: &Informer,
        old: Option<&Rc<Object>>,
        new: Option<&Rc<Object>>,
        is_deletion_event: bool,
    ) {
        let Some(object) = new.or(old) else { return };
        let change = Change {
            old,
            new,
            object,
            is_deletion_event,
        };
        // A watch with a field selector repeats objects that the watch of the whole kind has.
        if informer.resource.field_selector.is_empty() {
            self.indexes.borrow_mut().update(&object.uid, old, new);
            for handler in self.handlers.borrow().iter() {
                handler(&change);
            }
        }
        for handler in informer.handlers.borrow().iter() {
            handler(&change);
        }
    }

    fn sweep_soon(self: &Rc<Self>) {
        if self.is_sweep_due.replace(true) {
            return;
        }
        let cache = self.clone();
        tokio::task::spawn_local(async move {
            tokio::time::sleep(SWEEP_DELAY).await;
            cache.is_sweep_due.set(false);
            cache.decoder.borrow_mut().sweep();
            cache.indexes.borrow_mut().shrink();
            for informer in cache.informers.borrow().iter() {
                informer.table.borrow_mut().shrink();
            }
        });
    }
}

/// Keeps one kind's table up to date, for as long as the cache watches the kind.
async fn list_and_watch(cache: Weak<Cache>, client: Client, resource: Rc<Resource>) {
    let path = match resource.field_selector {
        "" => resource.collection(""),
        selector => format!("{}?fieldSelector={selector}", resource.collection("")),
    };
    let mut events = client.watch_with(&path, |text| {
        let Some(cache) = cache.upgrade() else {
            return Ok(None);
        };
        let object = cache.decode_as(&resource, text)?;
        if let Some(why) = object.unreadable() {
            let kind = &resource.kind;
            tracing::warn!(
                "only the metadata of the {kind} {} can be read: {why}",
                object.key
            );
        }
        Ok(Some(object))
    });
    if resource.keep == Keep::Metadata {
        events.accept(METADATA_LIST, METADATA_ONLY);
    }
    loop {
        let event = events.try_next().await;
        let Some(cache) = cache.upgrade() else { return };
        let Some(informer) = cache.informer(&resource) else {
            return;
        };
        let Ok(event) = event else { continue };
        cache.connectivity.record_contact(Instant::now());
        match event {
            WatchEvent::Listed(objects) => {
                cache.sweep_soon();
                let objects = objects.into_iter().flatten().collect();
                let version = events.version().parse().unwrap_or_default();
                cache.apply(&informer, |table| table.on_list(objects, version));
                informer.has_synced.send_replace(true);
            }
            WatchEvent::Changed(Some(object)) => {
                cache.apply(&informer, |table| table.on_changed(object));
            }
            WatchEvent::Deleted(Some(object)) => {
                cache.sweep_soon();
                cache.apply_deletion_event(&informer, &object);
            }
            WatchEvent::Changed(None) | WatchEvent::Deleted(None) => {}
        }
    }
}
