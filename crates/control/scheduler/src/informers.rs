//! The watches that keep the scheduler's cache current, one for each kind of object.

use std::any::Any;
use std::rc::Rc;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::{LocalBoxStream, SelectAll};
use plimsoll_api::{Client, Error, Unreadable, WatchEvent};
use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim};
use plimsoll_placement::SchedulerCache;
use plimsoll_placement::objects::{self, Assignment, CachedObject, DecodedPod, Node, PodDecoder};

/// Selects the pods that haven't ended. A pod that has ended holds no resources, and this watch
/// shows its end as a deletion.
const PODS_PATH: &str =
    "/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";
const NODES_PATH: &str = "/api/v1/nodes";

/// One event from one of the watches.
pub(crate) enum Update {
    /// Pods concern the queue as well as the cache. A list comes with the pods that it leaves out
    /// because they can't be decoded.
    Pods(WatchEvent<DecodedPod>, Vec<Unreadable>),
    /// All other kinds only change the cache.
    Cache(Box<dyn FnOnce(&mut SchedulerCache)>),
}

/// The events of one kind. Its first update is a whole list, and it continues after an error.
pub(crate) type Informer = LocalBoxStream<'static, Result<Update, Error>>;

/// Opens an informer for each kind that scheduling reads.
pub(crate) fn open(client: &Client, mut decoder: PodDecoder) -> Vec<Informer> {
    // The pages of a list must not use up the rate limit that is meant for bindings.
    let client = &client.unlimited();
    let decode_pod = Box::new(move |json: &[u8]| decoder.decode(json));
    let decode_node = Box::new(|json: &[u8]| serde_json::from_slice(json));
    vec![
        informer(client, PODS_PATH, decode_pod, Update::Pods),
        informer(client, NODES_PATH, decode_node, node_update),
        lister_informer::<objects::Namespace>(client),
        lister_informer::<objects::Service>(client),
        lister_informer::<objects::ReplicationController>(client),
        lister_informer::<objects::ReplicaSet>(client),
        lister_informer::<objects::StatefulSet>(client),
        lister_informer::<objects::PodDisruptionBudget>(client),
        lister_informer::<PersistentVolumeClaim>(client),
        lister_informer::<PersistentVolume>(client),
        lister_informer::<objects::StorageClass>(client),
        lister_informer::<objects::CsiNode>(client),
        lister_informer::<objects::CsiDriver>(client),
        lister_informer::<objects::CsiStorageCapacity>(client),
    ]
}

/// Waits for every informer's first list, however long that takes. Returns those lists, and one
/// stream of all later updates.
pub(crate) async fn wait_for_sync(
    mut informers: Vec<Informer>,
) -> (Vec<Update>, SelectAll<Informer>) {
    let first_lists = informers.iter_mut().map(|informer| async {
        let mut updates = informer.filter_map(|update| std::future::ready(update.ok()));
        updates.next().await
    });
    let lists = join_all(first_lists).await.into_iter().flatten().collect();
    (lists, SelectAll::from_iter(informers))
}

/// Lists every kind once, and returns the cache that a scheduler would start with. It fails at the
/// first error.
pub async fn snapshot(client: &Client, decoder: PodDecoder) -> Result<SchedulerCache, Error> {
    let first_lists = open(client, decoder)
        .into_iter()
        .map(|mut informer| async move { informer.next().await.transpose() });
    let mut cache = SchedulerCache::default();
    for update in try_join_all(first_lists).await?.into_iter().flatten() {
        match update {
            Update::Cache(change) => change(&mut cache),
            Update::Pods(WatchEvent::Listed(pods), _) => add_pods(&mut cache, pods),
            Update::Pods(..) => {}
        }
    }
    Ok(cache)
}

fn add_pods(cache: &mut SchedulerCache, pods: Vec<DecodedPod>) {
    for DecodedPod { pod, assignment } in pods {
        match assignment {
            Assignment::Bound(node) => cache.put_pod(pod, &node),
            Assignment::Unbound(unbound) => {
                if let Some(node) = &unbound.nominated_node {
                    cache.nominate(&pod, node);
                }
            }
        }
    }
}

fn node_update(event: WatchEvent<Node>, unreadable: Vec<Unreadable>) -> Update {
    Update::Cache(Box::new(move |cache| match event {
        WatchEvent::Listed(nodes) => {
            cache.replace_nodes(nodes, unreadable.iter().map(|node| node.name.as_str()));
        }
        WatchEvent::Changed(node) => cache.put_node(node),
        WatchEvent::Deleted(node) => cache.remove_node(&node.name),
    }))
}

/// Objects pass through the watch as `Any`, so that the binary has one copy of the watch's code for
/// all these kinds.
fn lister_informer<T: CachedObject>(client: &Client) -> Informer {
    let decode = |json: &[u8]| Ok(Rc::new(serde_json::from_slice::<T>(json)?) as Rc<dyn Any>);
    informer(client, T::PATH, Box::new(decode), lister_update::<T>)
}

fn lister_update<T: CachedObject>(
    event: WatchEvent<Rc<dyn Any>>,
    unreadable: Vec<Unreadable>,
) -> Update {
    let downcast = |object: Rc<dyn Any>| Rc::into_inner(object.downcast::<T>().ok()?);
    Update::Cache(Box::new(move |cache| {
        cache.update(|lister| match event {
            WatchEvent::Listed(objects) => {
                let unreadable = unreadable.iter().map(|it| (&*it.namespace, &*it.name));
                lister.replace(
                    objects.into_iter().filter_map(downcast).collect(),
                    unreadable,
                )
            }
            WatchEvent::Changed(object) => downcast(object).is_some_and(|it| lister.put(it)),
            WatchEvent::Deleted(object) => downcast(object).is_some_and(|it| lister.remove(&it)),
        });
    }))
}

type Decode<T> = Box<dyn FnMut(&[u8]) -> serde_json::Result<T>>;

fn informer<T: 'static>(
    client: &Client,
    path: &str,
    decode: Decode<T>,
    to_update: fn(WatchEvent<T>, Vec<Unreadable>) -> Update,
) -> Informer {
    let watch = Box::new(client.watch_with(path, decode));
    let updates = futures::stream::unfold(watch, move |mut watch| async move {
        let event = watch.try_next().await;
        let unreadable = match event {
            Ok(WatchEvent::Listed(_)) => watch.unreadable().to_vec(),
            _ => Vec::new(),
        };
        Some((event.map(|event| to_update(event, unreadable)), watch))
    });
    updates.boxed_local()
}
