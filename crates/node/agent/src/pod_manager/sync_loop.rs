//! The task that feeds events to the [`PodManager`], like kubelet's `syncLoop`.
//!
//! The manager's methods aren't async, so the loop can wait for nothing but its next event. All
//! that needs the API server or the runtime runs in other tasks, which send a [`Message`].

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, Pod};
use plimsoll_api::{Client, Unreadable, Watch, WatchEvent, escape};
use plimsoll_base::Backoff;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_objects::OfflineCache;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::{
    handle::{Message, PodManagerHandle},
    manager::PodManager,
    takeover::{self, TakeoverError},
};
use crate::{
    node::{self, LocalNode},
    pod::worker::cached_pods,
    runtime::relist::{PodFinder, RuntimePods},
    spec::fields::unknown::decode_pod,
    statics::{ManifestDir, mirrors},
};

/// How long the start waits for the API's pods before it goes on with the static and cached ones.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// How long admissions wait for a direct read of the Node.
const NODE_READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct SyncLoop {
    pub manager: PodManager,
    pub handle: PodManagerHandle,
    pub messages: mpsc::UnboundedReceiver<Message>,
    /// `None` on a standalone node.
    pub client: Option<Client>,
    pub cache: OfflineCache,
    pub node: watch::Receiver<LocalNode>,
    pub settings: Arc<NodeSettings>,
}

/// The pods that run on the node at start, and those that should.
pub struct Discovered {
    in_runtime: RuntimePods,
    manifests: ManifestDir,
    watch: Option<Watch<Box<Pod>>>,
    /// `None` if the API server didn't answer in time.
    first_list: Option<WatchEvent<Box<Pod>>>,
}

impl SyncLoop {
    /// Finds what runs here and what should, and checks that it can be taken over. It waits for the
    /// runtime, and changes nothing on the node.
    pub async fn discover(&self) -> Result<Discovered, TakeoverError> {
        let mut back_off = Backoff::default();
        let in_runtime = loop {
            match self.read_runtime().await {
                Ok(pods) => break pods,
                Err(error) => tracing::warn!("waiting for the container runtime: {error}"),
            }
            back_off.wait().await;
        };

        let name = escape(&self.settings.node_name);
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}");
        let mut watch = self
            .client
            .as_ref()
            .map(|client| -> Watch<Box<Pod>> { client.watch_with(&path, decode_pod) });
        let first_list = match &mut watch {
            Some(watch) => timeout(FIRST_LIST_TIMEOUT, watch.try_next())
                .await
                .ok()
                .and_then(Result::ok),
            None => None,
        };

        let paths = &self.manager.finder.paths;
        let manifests = ManifestDir::open(self.settings.clone(), paths, &in_runtime);
        let static_pods = manifests.pods().pods;
        let api_pods = match &first_list {
            Some(WatchEvent::Listed(pods)) => &pods[..],
            _ => &[],
        };
        let specs = api_pods
            .iter()
            .map(Box::as_ref)
            .chain(static_pods.iter().map(Arc::as_ref));
        takeover::check(paths, &in_runtime, specs)?;
        Ok(Discovered {
            in_runtime,
            manifests,
            watch,
            first_list,
        })
    }

    async fn read_runtime(&self) -> Result<RuntimePods, plimsoll_cri::Error> {
        self.manager.resources.recover(&self.manager.finder).await?;
        self.manager.finder.runtime_pods().await
    }

    /// Returns only if a late first list shows that kubelet's pods can't be taken over.
    pub async fn run(mut self, discovered: Discovered) -> Result<(), TakeoverError> {
        let Discovered {
            in_runtime,
            manifests,
            mut watch,
            first_list,
        } = discovered;
        self.manager.initialise(in_runtime, manifests.pods());
        self.follow_static_pods(manifests);
        match first_list {
            Some(list) => self.manager.handle_api_event(list, unreadable(&watch))?,
            None => self.manager.start_offline(cached_pods(&self.cache)),
        }
        self.handle.has_synced.send_replace(true);
        tokio::spawn(relist_for_ever(
            self.manager.finder.clone(),
            self.settings.sync_frequency,
            self.handle.clone(),
            self.cache.clone(),
            self.node.clone(),
        ));

        let mut allocations = self.manager.resources.watch_allocations();
        loop {
            if self.manager.queue.take_node_read_request() {
                self.start_node_read();
            }
            let api_event = async { Some(watch.as_mut()?.next().await) };
            tokio::select! {
                // Messages come first, so that a pod's room is free here before anyone who saw the
                // pod end can ask for that room.
                biased;
                Some(message) = self.messages.recv() => self.manager.handle_message(message),
                Some(event) = api_event => {
                    self.manager.handle_api_event(event, unreadable(&watch))?;
                }
                Ok(()) = self.node.changed() => self.manager.sync_waiting(),
                Ok(()) = allocations.changed() => self.manager.sync_waiting(),
            }
        }
    }

    /// Starts the tasks that watch the manifests and keep the mirror pods.
    fn follow_static_pods(&self, manifests: ManifestDir) {
        if let Some(client) = self.client.clone() {
            tokio::spawn(mirrors::run(
                client,
                self.settings.node_name.clone(),
                self.node.clone(),
                self.manager.watch_mirror_state(),
                self.handle.mirrors_created.clone(),
            ));
        }
        let handle = self.handle.clone();
        tokio::spawn(manifests.watch(move |pods| handle.send(Message::StaticPodsChanged(pods))));
    }

    /// Reads the Node for the [`super::queue`], in a task that always sends [`Message::NodeRead`].
    fn start_node_read(&self) {
        let client = self.client.clone();
        let path = node::api_path(&self.settings.node_name);
        let handle = self.handle.clone();
        tokio::spawn(async move {
            let read = async { client?.get::<Box<Node>>(&path).await.ok() };
            let node = timeout(NODE_READ_TIMEOUT, read).await.ok().flatten();
            handle.send(Message::NodeRead(node));
        });
    }
}

fn unreadable(watch: &Option<Watch<Box<Pod>>>) -> &[Unreadable] {
    watch.as_ref().map_or(&[], Watch::unreadable)
}

/// Catches what no event told of, such as a container that someone removed by hand.
async fn relist_for_ever(
    finder: PodFinder,
    period: Duration,
    handle: PodManagerHandle,
    cache: OfflineCache,
    node: watch::Receiver<LocalNode>,
) {
    let mut is_first = true;
    loop {
        tokio::time::sleep(period).await;
        match finder.runtime_pods().await {
            Ok(pods) => handle.send(Message::Relisted(pods)),
            Err(error) => tracing::warn!("can't list the runtime's pods: {error}"),
        }
        // By the second round the pods have read all that they need from the offline cache, unless
        // the API server is away. What none has read can go.
        if !is_first && node.borrow().uid.is_some() {
            cache.sweep();
        }
        is_first = false;
    }
}
