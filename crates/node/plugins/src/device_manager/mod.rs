//! The device manager: follows the devices that plugins offer, and calls the plugins on behalf of
//! containers. Which container gets which device is decided in `plimsoll_topology`.

mod allocation;
mod registration;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

pub use allocation::DeviceAllocation;
use plimsoll_base::lock;
use plimsoll_cri::Channel;
use plimsoll_topology::{DeviceInfo, DevicesByResource};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::grpc::{self, PluginCallError};
use crate::proto::device_plugin::device_plugin_client::DevicePluginClient;
use crate::proto::device_plugin::{
    self, ContainerAllocateResponse, ContainerPreferredAllocationRequest, DeviceIds,
    DeviceIdsByContainer, DevicePluginOptions, Empty, PreferredAllocationRequest,
};

/// Why a container's devices couldn't be prepared.
#[derive(Debug, thiserror::Error)]
pub enum DevicePluginError {
    #[error("the device plugin for {resource} has not registered")]
    NotRegistered { resource: String },
    #[error("{method} failed in the device plugin for {resource}: {cause}")]
    CallFailed {
        method: &'static str,
        resource: String,
        cause: PluginCallError,
    },
}

/// The connections to all device plugins. Clones share them.
#[derive(Clone, Default)]
pub struct DeviceManager {
    /// The connected plugins, by resource name.
    endpoints: Arc<Mutex<BTreeMap<String, Endpoint>>>,
    devices: watch::Sender<DevicesByResource>,
}

/// The connection to one plugin.
#[derive(Clone)]
struct Endpoint {
    client: DevicePluginClient<Channel>,
    options: DevicePluginOptions,
    list_and_watch: AbortHandle,
    /// Held during `Allocate`, so that the plugin gets one such call at a time.
    allocating: Arc<tokio::sync::Mutex<()>>,
}

impl DeviceManager {
    /// Follows the devices of every resource. A resource stays listed once it has been offered,
    /// with `None` for its devices while its plugin is disconnected.
    pub fn watch_devices(&self) -> watch::Receiver<DevicesByResource> {
        self.devices.subscribe()
    }

    /// Asks the plugin which `count` of the `available` devices it would choose. Returns `None` if
    /// it has no preference, or if there is no choice to make.
    pub async fn preferred_allocation(
        &self,
        resource: &str,
        available: BTreeSet<String>,
        count: usize,
    ) -> Option<BTreeSet<String>> {
        let mut endpoint = self.endpoint(resource).ok()?;
        if !endpoint.options.get_preferred_allocation_available || available.len() <= count {
            return None;
        }
        let request = PreferredAllocationRequest {
            containers: vec![ContainerPreferredAllocationRequest {
                available_ids: available.into_iter().collect(),
                allocation_size: count.try_into().ok()?,
            }],
        };
        let call = endpoint.client.get_preferred_allocation(request);
        let response = grpc::with_timeout(call).await.ok()?;
        let preferred = response.containers.into_iter().next()?;
        Some(preferred.ids.into_iter().collect())
    }

    /// Has the plugin prepare these devices, and returns what a container needs to use them.
    ///
    /// As under kubelet, a plugin gets one such call at a time. The call has no timeout, because an
    /// abandoned call would have to be repeated.
    pub async fn allocate(
        &self,
        resource: &str,
        ids: &BTreeSet<String>,
    ) -> Result<ContainerAllocateResponse, DevicePluginError> {
        let failed = |cause| DevicePluginError::CallFailed {
            method: "Allocate",
            resource: resource.to_owned(),
            cause,
        };
        let request = DeviceIdsByContainer {
            containers: vec![device_ids(ids)],
        };
        let mut endpoint = self.endpoint(resource)?;
        let _allocating = endpoint.allocating.lock().await;
        let response = Box::pin(endpoint.client.allocate(request))
            .await
            .map_err(|status| failed(status.into()))?;
        let first = response.into_inner().containers.into_iter().next();
        first.ok_or_else(|| failed(PluginCallError::EmptyResponse))
    }

    /// Calls `PreStartContainer` if the plugin asked for it, so that it can reset the devices
    /// before each start of a container.
    pub async fn pre_start(
        &self,
        resource: &str,
        ids: &BTreeSet<String>,
    ) -> Result<(), DevicePluginError> {
        let mut endpoint = self.endpoint(resource)?;
        if endpoint.options.pre_start_required {
            grpc::with_timeout(endpoint.client.pre_start_container(device_ids(ids)))
                .await
                .map_err(|cause| DevicePluginError::CallFailed {
                    method: "PreStartContainer",
                    resource: resource.to_owned(),
                    cause,
                })?;
        }
        Ok(())
    }

    fn endpoint(&self, resource: &str) -> Result<Endpoint, DevicePluginError> {
        let endpoint = lock(&self.endpoints).get(resource).cloned();
        endpoint.ok_or_else(|| DevicePluginError::NotRegistered {
            resource: resource.to_owned(),
        })
    }

    /// Connects to a plugin, which replaces any earlier plugin for the same resource.
    async fn connect(&self, resource: &str, socket: &str) -> Result<(), PluginCallError> {
        let mut client = DevicePluginClient::new(Channel::unix(socket));
        let options = grpc::with_timeout(client.get_device_plugin_options(Empty {})).await?;
        let task = tokio::spawn(self.clone().list_and_watch(resource.into(), client.clone()));
        let endpoint = Endpoint {
            client,
            options,
            list_and_watch: task.abort_handle(),
            allocating: Arc::default(),
        };
        if let Some(replaced) = lock(&self.endpoints).insert(resource.into(), endpoint) {
            replaced.list_and_watch.abort();
        }
        tracing::info!("the device plugin for {resource} has registered");
        Ok(())
    }

    /// Publishes each list of devices that the plugin sends, until it disconnects.
    async fn list_and_watch(self, resource: String, mut client: DevicePluginClient<Channel>) {
        let publish = |devices| {
            self.devices.send_if_modified(|all| {
                let before = all.insert(resource.clone(), devices);
                before.as_ref() != all.get(&resource)
            });
        };
        if let Ok(response) = client.list_and_watch(Empty {}).await {
            let mut lists = response.into_inner();
            while let Ok(Some(list)) = lists.message().await {
                publish(Some(list.devices.into_iter().map(device_by_id).collect()));
            }
        }
        tracing::warn!("the device plugin for {resource} has gone");
        lock(&self.endpoints).remove(&resource);
        publish(None);
    }
}

fn device_ids(ids: &BTreeSet<String>) -> DeviceIds {
    DeviceIds {
        ids: ids.iter().cloned().collect(),
    }
}

fn device_by_id(reported: device_plugin::Device) -> (String, DeviceInfo) {
    let nodes = reported.topology.unwrap_or_default().nodes;
    let node_ids = nodes.iter().filter_map(|node| u32::try_from(node.id).ok());
    let device = DeviceInfo {
        healthy: reported.health == "Healthy",
        numa_nodes: node_ids.collect(),
    };
    (reported.id, device)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::{StreamExt, stream};
    use tokio::sync::{mpsc, oneshot};
    use tonic::{Request, Response, Status};

    use super::*;
    use crate::proto::device_plugin::device_plugin_server::{DevicePlugin, DevicePluginServer};
    use crate::proto::device_plugin::{AllocateResponse, ListAndWatchResponse};

    type Reply<T> = Result<Response<T>, Status>;

    /// A plugin whose `Allocate` returns only when the test uses the sender that it is handed.
    struct SlowPlugin(mpsc::UnboundedSender<oneshot::Sender<()>>);

    #[tonic::async_trait]
    impl DevicePlugin for SlowPlugin {
        type ListAndWatchStream = stream::BoxStream<'static, Result<ListAndWatchResponse, Status>>;

        async fn get_device_plugin_options(&self, _: Request<Empty>) -> Reply<DevicePluginOptions> {
            Ok(DevicePluginOptions {
                pre_start_required: true,
                get_preferred_allocation_available: false,
            }
            .into())
        }

        async fn list_and_watch(&self, _: Request<Empty>) -> Reply<Self::ListAndWatchStream> {
            Ok(Response::new(stream::pending().boxed()))
        }

        async fn get_preferred_allocation(
            &self,
            _: Request<PreferredAllocationRequest>,
        ) -> Reply<DeviceIdsByContainer> {
            Err(Status::unimplemented(""))
        }

        async fn allocate(&self, _: Request<DeviceIdsByContainer>) -> Reply<AllocateResponse> {
            let (end, ended) = oneshot::channel();
            self.0.send(end).unwrap();
            ended.await.unwrap();
            Ok(AllocateResponse {
                containers: vec![ContainerAllocateResponse::default()],
            }
            .into())
        }

        async fn pre_start_container(&self, _: Request<DeviceIds>) -> Reply<Empty> {
            Ok(Empty {}.into())
        }
    }

    #[tokio::test]
    async fn a_plugin_allocates_for_one_container_at_a_time_and_for_as_long_as_it_takes() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("slow.sock");
        let (sender, mut calls) = mpsc::unbounded_channel();
        let manager = DeviceManager::default();
        let ids = BTreeSet::new();
        tokio::spawn(grpc::serve(&socket, DevicePluginServer::new(SlowPlugin(sender))).unwrap());
        manager
            .connect("a.io/b", socket.to_str().unwrap())
            .await
            .unwrap();
        let answer_slowly = async {
            for _ in 0..2 {
                let end = calls.recv().await.unwrap();
                // This call arrives after any `Allocate` that has been sent.
                manager.pre_start("a.io/b", &ids).await.unwrap();
                assert!(calls.is_empty());
                tokio::time::pause();
                tokio::time::advance(Duration::from_secs(3600)).await;
                tokio::time::resume();
                end.send(()).unwrap();
            }
        };
        let allocate = || manager.allocate("a.io/b", &ids);
        let (first, second, ()) = tokio::join!(allocate(), allocate(), answer_slowly);
        assert_eq!(first.unwrap(), ContainerAllocateResponse::default());
        assert_eq!(second.unwrap(), ContainerAllocateResponse::default());
    }
}
