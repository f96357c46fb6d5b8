//! Connects to the three things that the agent stands between: the API server, the container
//! runtime and the machine. The types here only carry the results through the start. No other part
//! of the agent sees them.

use std::{sync::Arc, time::Duration};

use plimsoll_api::{Client, ClientOptions, events::Recorder};
use plimsoll_base::{Backoff, Limiter};
use plimsoll_cri::{Code, RuntimeClient, v1};
use plimsoll_model::CgroupDriver;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_eviction::PressureConditions;
use plimsoll_node_host::cgroups::CgroupManager;
use plimsoll_node_objects::{ObjectManager, OfflineCache};
use plimsoll_node_pod::{NodeEvents, Paths};
use plimsoll_node_stats::{StatsProvider, StatsReader, WorkingSetFormula};
use tokio::sync::watch;

use super::stats_paths::StatsPaths;
use crate::{
    error::StartError,
    node::LocalNode,
    runtime::{self, InstrumentedRuntime, RuntimeHealth, StartLimiter},
};

/// The name of the offline cache's folder.
pub const OFFLINE_CACHE: &str = "offline";

/// The API server, and what is read from it and written to it for all pods.
pub struct ApiAccess {
    /// `None` on a standalone node.
    pub client: Option<Client>,
    pub recorder: Recorder,
    pub node_events: NodeEvents,
    pub cache: OfflineCache,
    pub objects: ObjectManager,
}

/// Makes the client, after getting a certificate for it if need be.
pub async fn api_client(settings: &Arc<NodeSettings>) -> Result<Option<Client>, StartError> {
    let options = ClientOptions {
        qps: settings.kube_api_qps.into(),
        burst: settings.kube_api_burst,
        timeout: Duration::from_secs(30),
        bypass_proxy: false,
    };
    Ok(plimsoll_node_certs::connect(settings, options).await?)
}

impl ApiAccess {
    pub fn new(
        client: Option<Client>,
        settings: &NodeSettings,
        paths: &Paths,
        starts: &StartLimiter,
    ) -> Self {
        let name = &settings.node_name;
        let limiter = Limiter::new(settings.event_record_qps.into(), settings.event_burst);
        let recorder = match &client {
            Some(client) => {
                Recorder::start(client, "kubelet", name, limiter, starts.urgent_work.clone())
            }
            None => Recorder::default(),
        };
        let cache = OfflineCache::open(paths.cache(OFFLINE_CACHE), settings.offline_cache);
        Self {
            node_events: NodeEvents::new(&recorder, name),
            objects: ObjectManager::new(client.clone(), cache.clone()),
            client,
            recorder,
            cache,
        }
    }
}

/// The container runtime.
pub struct RuntimeAccess {
    /// Its calls fail after `runtimeRequestTimeout`.
    pub client: RuntimeClient,
    /// The same connection, for the crates that set deadlines of their own.
    pub without_timeout: RuntimeClient,
    pub cgroup_driver: CgroupDriver,
    pub health: watch::Receiver<RuntimeHealth>,
    pub starts: Arc<StartLimiter>,
}

impl RuntimeAccess {
    /// Waits until the runtime answers, and starts to follow its health.
    pub async fn connect(settings: &NodeSettings, starts: Arc<StartLimiter>) -> Self {
        let mut without_timeout = RuntimeClient::new(&settings.container_runtime_endpoint);
        if settings.image_service_endpoint != settings.container_runtime_endpoint {
            without_timeout = without_timeout.with_image_service(&settings.image_service_endpoint);
        }
        let client = without_timeout.with_timeout(settings.runtime_request_timeout);
        // The runtime's own driver counts, if it is new enough to name one.
        let cgroup_driver = match runtime_cgroup_driver(&client).await {
            Some(v1::CgroupDriver::Systemd) => CgroupDriver::Systemd,
            Some(v1::CgroupDriver::Cgroupfs) => CgroupDriver::Cgroupfs,
            None => settings.cgroup_driver,
        };
        let (sender, health) = watch::channel(RuntimeHealth::default());
        let period = settings.node_status_update_frequency;
        tokio::spawn(runtime::monitor_health(client.clone(), period, sender));
        Self {
            client,
            without_timeout,
            cgroup_driver,
            health,
            starts,
        }
    }

    pub fn instrumented(&self, stats: &Arc<StatsProvider>) -> InstrumentedRuntime {
        InstrumentedRuntime {
            client: self.client.clone(),
            stats: stats.clone(),
        }
    }
}

async fn runtime_cgroup_driver(runtime: &RuntimeClient) -> Option<v1::CgroupDriver> {
    let mut back_off = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
    loop {
        match runtime.runtime_config().await {
            Ok(config) => return config.linux.map(|linux| linux.cgroup_driver()),
            Err(error) if error.code() == Code::Unimplemented => return None,
            Err(error) => tracing::warn!("waiting for the container runtime: {error}"),
        }
        back_off.wait().await;
    }
}

/// The machine: its files, its cgroups, and what it has and uses.
pub struct HostAccess {
    pub paths: Paths,
    /// `None` where `cgroupsPerQOS` is off.
    pub cgroups: Option<CgroupManager>,
    pub node: watch::Sender<LocalNode>,
    pub stats: Arc<StatsProvider>,
    pub pressure: PressureConditions,
}

impl HostAccess {
    pub async fn open(
        settings: &NodeSettings,
        paths: Paths,
        runtime: &RuntimeAccess,
    ) -> Result<Self, StartError> {
        let cgroups = if settings.cgroups_per_qos {
            Some(CgroupManager::open(runtime.cgroup_driver, &settings.cgroup_root).await?)
        } else {
            None
        };
        let formula = if settings.kubelet_working_set {
            WorkingSetFormula::Kubelet
        } else {
            WorkingSetFormula::Unreclaimable
        };
        let node = LocalNode::read(settings, &paths).await?;
        let stats = StatsProvider::new(
            settings.node_name.clone(),
            StatsReader::new(cgroups.clone(), formula),
            StatsPaths(paths.clone()),
            runtime.without_timeout.clone(),
        );
        Ok(Self {
            paths,
            cgroups,
            node: watch::Sender::new(node),
            stats: Arc::new(stats),
            pressure: PressureConditions::new(settings.eviction_pressure_transition_period),
        })
    }
}
