//! The device plugins that are connected: what they offer, and what they need done for a container.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_base::lock;
use plimsoll_cri::Channel;
use plimsoll_topology::{Device, Devices};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tonic::{Response, Status, Streaming};

use crate::wire::plugin::device_plugin_client::DevicePluginClient;
use crate::wire::plugin::{
    Choice, Choices, Fitting, Ids, IdsByContainer, Inventory, Item, Nothing, Options,
};

/// How long a plugin may take over any call but `Allocate`.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Plugins {
    connected: Arc<Mutex<BTreeMap<String, Plugin>>>,
    offered: watch::Sender<Devices>,
}

#[derive(Clone)]
struct Plugin {
    client: DevicePluginClient<Channel>,
    options: Options,
    follower: AbortHandle,
    /// Held during `Allocate`.
    turn: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, String> {
    let answer = tokio::time::timeout(PATIENCE, Box::pin(call)).await;
    let answer = answer.map_err(|_| format!("no answer within {} s", PATIENCE.as_secs()))?;
    answer
        .map(Response::into_inner)
        .map_err(|status| status.message().into())
}

impl Plugins {
    /// A resource stays once it was offered, with no list while its plugin is away.
    pub fn offered(&self) -> watch::Receiver<Devices> {
        self.offered.subscribe()
    }

    /// A plugin takes the place of an earlier one for the same resource.
    pub(crate) async fn connect(&self, resource: &str, socket: &str) -> Result<(), String> {
        let mut client = DevicePluginClient::new(Channel::unix(socket));
        let options = answer(client.get_device_plugin_options(Nothing {})).await?;
        let follower =
            tokio::spawn(self.clone().follow(resource.into(), client.clone())).abort_handle();
        let plugin = Plugin {
            client,
            options,
            follower,
            turn: Arc::default(),
        };
        let replaced = lock(&self.connected).insert(resource.into(), plugin);
        replaced.inspect(|old| old.follower.abort());
        tracing::info!("the device plugin for {resource} has registered");
        Ok(())
    }

    async fn follow(self, resource: String, mut client: DevicePluginClient<Channel>) {
        let offer = |list| {
            self.offered.send_if_modified(|all| {
                all.insert(resource.clone(), list).as_ref() != all.get(&resource)
            });
        };
        let lists = client
            .list_and_watch(Nothing {})
            .await
            .map(Response::into_inner);
        let mut lists: Option<Streaming<Inventory>> = lists.ok();
        while let Some(lists) = &mut lists
            && let Ok(Some(list)) = lists.message().await
        {
            offer(Some(list.items.into_iter().map(device).collect()));
        }
        tracing::warn!("the device plugin for {resource} has gone");
        lock(&self.connected).remove(&resource);
        offer(None);
    }

    fn plugin(&self, resource: &str) -> Result<Plugin, String> {
        let plugin = lock(&self.connected).get(resource).cloned();
        plugin.ok_or_else(|| format!("the device plugin for {resource} has not registered"))
    }

    /// The plugin's own choice of `count`, if it has one.
    pub async fn preferred(
        &self,
        resource: &str,
        among: BTreeSet<String>,
        count: usize,
    ) -> Option<BTreeSet<String>> {
        let mut plugin = self
            .plugin(resource)
            .ok()
            .filter(|it| it.options.has_preferences && among.len() > count)?;
        let containers = vec![Choice {
            among: among.into_iter().collect(),
            count: count.try_into().ok()?,
        }];
        let chosen = answer(
            plugin
                .client
                .get_preferred_allocation(Choices { containers }),
        )
        .await
        .ok()?;
        Some(
            chosen
                .containers
                .into_iter()
                .next()?
                .ids
                .into_iter()
                .collect(),
        )
    }

    /// Makes these devices ready, and says what a container needs in order to use them. As under
    /// kubelet, a plugin gets one such call at a time, and as long as it takes: one that we gave up
    /// on would have to be made again.
    pub async fn allocate(
        &self,
        resource: &str,
        ids: &BTreeSet<String>,
    ) -> Result<Fitting, String> {
        let containers = vec![Ids {
            ids: ids.iter().cloned().collect(),
        }];
        let Plugin {
            mut client, turn, ..
        } = self.plugin(resource)?;
        let _turn = turn.lock().await;
        let fittings = Box::pin(client.allocate(IdsByContainer { containers })).await;
        let fittings = fittings
            .map(Response::into_inner)
            .map_err(|status| status.message().to_owned());
        let fitting = fittings.and_then(|all| {
            all.containers
                .into_iter()
                .next()
                .ok_or("its answer is empty".into())
        });
        fitting.map_err(|cause| {
            format!("Allocate failed in the device plugin for {resource}: {cause}")
        })
    }

    /// Lets a plugin that wants to reset its devices before each start do so.
    pub async fn pre_start(&self, resource: &str, ids: &BTreeSet<String>) -> Result<(), String> {
        let mut plugin = self.plugin(resource)?;
        if plugin.options.wants_pre_start {
            let done = answer(plugin.client.pre_start_container(Ids {
                ids: ids.iter().cloned().collect(),
            }))
            .await;
            done.map_err(|cause| {
                format!("PreStartContainer failed in the device plugin for {resource}: {cause}")
            })?;
        }
        Ok(())
    }
}

fn device(item: Item) -> (String, Device) {
    let zones = item
        .near
        .unwrap_or_default()
        .zones
        .into_iter()
        .filter_map(|zone| u32::try_from(zone.number).ok());
    (
        item.id,
        Device {
            healthy: item.health == "Healthy",
            zones: zones.collect(),
        },
    )
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use tokio::sync::{mpsc, oneshot};
    use tonic::Request;

    use super::*;
    use crate::wire::plugin::Fittings;
    use crate::wire::plugin::device_plugin_server::{DevicePlugin, DevicePluginServer};

    type Answer<T> = Result<Response<T>, Status>;

    /// For each call to `Allocate`, it hands over a sender that ends the call.
    struct Slow(mpsc::UnboundedSender<oneshot::Sender<()>>);

    #[tonic::async_trait]
    impl DevicePlugin for Slow {
        type ListAndWatchStream = stream::BoxStream<'static, Result<Inventory, Status>>;

        async fn get_device_plugin_options(&self, _: Request<Nothing>) -> Answer<Options> {
            Ok(Options {
                wants_pre_start: true,
                has_preferences: false,
            }
            .into())
        }

        async fn list_and_watch(&self, _: Request<Nothing>) -> Answer<Self::ListAndWatchStream> {
            Ok(Response::new(stream::pending().boxed()))
        }

        async fn get_preferred_allocation(&self, _: Request<Choices>) -> Answer<IdsByContainer> {
            Err(Status::unimplemented(""))
        }

        async fn allocate(&self, _: Request<IdsByContainer>) -> Answer<Fittings> {
            let (end, ended) = oneshot::channel();
            self.0.send(end).unwrap();
            ended.await.unwrap();
            Ok(Fittings {
                containers: vec![Fitting::default()],
            }
            .into())
        }

        async fn pre_start_container(&self, _: Request<Ids>) -> Answer<Nothing> {
            Ok(Nothing {}.into())
        }
    }

    #[tokio::test]
    async fn a_plugin_allocates_for_one_container_at_a_time_and_for_as_long_as_it_takes() {
        let (folder, (sender, mut calls)) =
            (tempfile::tempdir().unwrap(), mpsc::unbounded_channel());
        let (socket, plugins, ids) = (
            folder.path().join("slow.sock"),
            Plugins::default(),
            BTreeSet::new(),
        );
        tokio::spawn(crate::socket::serve(&socket, DevicePluginServer::new(Slow(sender))).unwrap());
        plugins
            .connect("a.io/b", socket.to_str().unwrap())
            .await
            .unwrap();
        let answer_slowly = async {
            for _ in 0..2 {
                let end = calls.recv().await.unwrap();
                // This call arrives after any `Allocate` that has been sent.
                plugins.pre_start("a.io/b", &ids).await.unwrap();
                assert!(calls.is_empty());
                tokio::time::pause();
                tokio::time::advance(Duration::from_secs(3600)).await;
                tokio::time::resume();
                end.send(()).unwrap();
            }
        };
        let allocate = || plugins.allocate("a.io/b", &ids);
        let (first, second, ()) = tokio::join!(allocate(), allocate(), answer_slowly);
        assert_eq!(
            [first, second],
            [Ok(Fitting::default()), Ok(Fitting::default())]
        );
    }
}
