//! The watches that keep the picture of the cluster current.

use std::rc::Rc;

use futures::StreamExt;
use futures::stream::{LocalBoxStream, SelectAll};
use plimsoll_api::{Client, Error, Unreadable, WatchEvent};
use plimsoll_placement::catalog::{self, Object};
use plimsoll_placement::{Cluster, Node, Reader, Sighting, storage};

/// A pod that has ended holds no room, and the watch shows its end as a deletion.
const PODS: &str =
    "/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";

pub(crate) enum Update {
    /// With a list come the pods that it leaves out because they can't be decoded.
    Pods(WatchEvent<Sighting>, Vec<Unreadable>),
    Other(Box<dyn FnOnce(&mut Cluster)>),
}

/// Its first update is a whole list. It goes on after an error.
pub(crate) type Feed = LocalBoxStream<'static, Result<Update, Error>>;

/// `reader` decodes the pods.
pub(crate) fn open(client: &Client, mut reader: Reader) -> Vec<Feed> {
    // Pages of a list must not use up the allowance for bindings.
    let client = &client.unlimited();
    let nodes = |event, unreadable: Vec<Unreadable>| {
        Update::Other(Box::new(move |cluster| match event {
            WatchEvent::Listed(nodes) => {
                cluster.replace_nodes(nodes, unreadable.iter().map(|node| node.name.as_str()))
            }
            WatchEvent::Changed(node) => cluster.put_node(node),
            WatchEvent::Deleted(Node { name, .. }) => cluster.remove_node(&name),
        }))
    };
    vec![
        feed(
            client,
            PODS,
            Box::new(move |json| reader.pod(json)),
            Update::Pods,
        ),
        feed(
            client,
            "/api/v1/nodes",
            Box::new(|json| serde_json::from_slice(json)),
            nodes,
        ),
        table::<catalog::Namespace>(client),
        table::<catalog::Service>(client),
        table::<catalog::ReplicationController>(client),
        table::<catalog::ReplicaSet>(client),
        table::<catalog::StatefulSet>(client),
        table::<catalog::Budget>(client),
        table::<plimsoll_model::storage::PersistentVolumeClaim>(client),
        table::<plimsoll_model::storage::PersistentVolume>(client),
        table::<storage::Class>(client),
        table::<storage::CsiNode>(client),
        table::<storage::CsiDriver>(client),
        table::<storage::Capacity>(client),
    ]
}

/// Waits for every feed's list, however long that takes. A feed whose list is in is not read until
/// all are.
pub(crate) async fn sync(mut feeds: Vec<Feed>) -> (Vec<Update>, SelectAll<Feed>) {
    let lists = feeds.iter_mut().map(|feed| async {
        feed.filter_map(|it| std::future::ready(it.ok()))
            .next()
            .await
    });
    let lists = futures::future::join_all(lists).await;
    (
        lists.into_iter().flatten().collect(),
        SelectAll::from_iter(feeds),
    )
}

fn table<T: Object>(client: &Client) -> Feed {
    // Objects travel as `Any`, so that the binary holds one copy of a watch for all these kinds.
    let decode =
        |json: &[u8]| Ok(Rc::new(serde_json::from_slice::<T>(json)?) as Rc<dyn std::any::Any>);
    feed(client, T::PATH, Box::new(decode), |event, unreadable| {
        let typed = |object: Rc<dyn std::any::Any>| Rc::into_inner(object.downcast::<T>().ok()?);
        Update::Other(Box::new(move |cluster| {
            let unreadable = unreadable
                .iter()
                .map(|object| (object.namespace.as_str(), object.name.as_str()));
            cluster.edit(|table| match event {
                WatchEvent::Listed(all) => {
                    table.replace(all.into_iter().filter_map(typed).collect(), unreadable)
                }
                WatchEvent::Changed(object) => {
                    typed(object).is_some_and(|object| table.put(object))
                }
                WatchEvent::Deleted(object) => {
                    typed(object).is_some_and(|object| table.remove(&object))
                }
            });
        }))
    })
}

type Decoder<T> = Box<dyn FnMut(&[u8]) -> serde_json::Result<T>>;

fn feed<T: 'static>(
    client: &Client,
    path: &str,
    decode: Decoder<T>,
    update: fn(WatchEvent<T>, Vec<Unreadable>) -> Update,
) -> Feed {
    let updates = futures::stream::unfold(
        Box::new(client.watch_with(path, decode)),
        move |mut watch| async move {
            let event = watch.try_next().await;
            let unreadable = if matches!(event, Ok(WatchEvent::Listed(_))) {
                watch.unreadable().to_vec()
            } else {
                Vec::new()
            };
            Some((event.map(|event| update(event, unreadable)), watch))
        },
    );
    updates.boxed_local()
}
