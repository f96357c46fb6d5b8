//! Starts the agent's parts, in an order that changes nothing on the node until it is safe to take
//! over. This is the only place that knows all of them.

mod connections;
mod pods;
mod process;
mod stats_paths;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::api::core::v1::NodeAddress;
use plimsoll_node_certs::serving_certificate;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{machine, systemd};
use plimsoll_node_server::ServerOptions;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use self::{
    connections::{ApiAccess, HostAccess, OFFLINE_CACHE, RuntimeAccess},
    pods::Managers,
};
use crate::{
    error::StartError,
    eviction::{ContainerGarbageCollector, EvictionAdapter},
    node::{self, NodeUpdater, ProfileState, Readiness, StatusSources},
    pinning,
    pod_manager::PodManagerHandle,
    profile::{ActiveProfile, ProfileWatcher},
    runtime::StartLimiter,
    shutdown,
};

/// How long a stopping agent waits for the starts that are under way. Cutting one short is safe,
/// but wastes its work.
const MAX_WAIT_FOR_STARTS: Duration = Duration::from_secs(3);

/// What the process is to do once the agent has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum AgentExit {
    Stop,
    /// Start again, under another profile.
    Restart,
}

/// Runs the agent until a signal stops it, or its profile changes.
pub async fn run(settings: NodeSettings, profile: ActiveProfile) -> Result<AgentExit, StartError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let starts = Arc::new(StartLimiter::new(machine::cpu_count()?));
    let exit = tokio::select! {
        result = serve(settings, profile, starts.clone()) => result.map(|()| AgentExit::Restart)?,
        _ = terminate.recv() => AgentExit::Stop,
        _ = interrupt.recv() => AgentExit::Stop,
    };
    if exit == AgentExit::Stop {
        tracing::info!("stopping; pods keep running");
        systemd::notify_stopping();
    }
    starts.close(MAX_WAIT_FOR_STARTS).await;
    // A signal that came during that wait would be lost in a restart.
    let is_signalled =
        terminate.recv().now_or_never().is_some() || interrupt.recv().now_or_never().is_some();
    Ok(if is_signalled { AgentExit::Stop } else { exit })
}

/// Returns when the node has another profile.
async fn serve(
    mut settings: NodeSettings,
    mut profile: ActiveProfile,
    starts: Arc<StartLimiter>,
) -> Result<(), StartError> {
    let paths = process::prepare(&settings)?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!("plimsoll {version} starting as node {}", settings.node_name);
    process::start_watchdog();
    Box::pin(profile.tune_host(&settings, &paths)).await;
    let (allocations, pinning_warnings) = pinning::fit_policy_to_machine(&mut settings);
    let settings = Arc::new(settings);

    // Connect, and build the parts.
    let client = connections::api_client(&settings).await?;
    systemd::notify_ready();
    let runtime = RuntimeAccess::connect(&settings, starts).await;
    let host = HostAccess::open(&settings, paths, &runtime).await?;
    let api = ApiAccess::new(client, &settings, &host.paths, &runtime.starts);
    let managers = Managers::new(&settings, &api, &runtime, &host, allocations);
    let sync_loop = pods::sync_loop(&settings, &api, &runtime, &host, &managers);
    let pods = sync_loop.handle.clone();

    // Check that the node can be taken over. If the ports are taken, another agent is running here.
    let addresses = start_server(&settings, &api, &runtime, &host, &pods).await?;
    let discovered = sync_loop.discover().await?;

    // From here on, the agent changes the node.
    let readiness = take_over(&settings, &api, &runtime, &host, &managers, &pods).await;
    for warning in pinning_warnings {
        api.node_events.warning("PinningDegraded", warning);
    }
    let Some(client) = api.client else {
        // A standalone node has neither a Node object nor a profile.
        return Ok(sync_loop.run(discovered).await?);
    };
    let profile_watcher = ProfileWatcher {
        client: client.clone(),
        settings: settings.clone(),
        node: host.node.subscribe(),
        events: api.node_events.clone(),
        state: watch::Sender::new(ProfileState::Unknown),
    };
    tokio::spawn(node::renew_lease_for_ever(
        client.clone(),
        settings.clone(),
        host.node.subscribe(),
    ));
    managers.volumes.start_provisioner();
    let node_updater = NodeUpdater {
        client,
        settings,
        events: api.node_events,
        sources: StatusSources {
            readiness,
            pressure: host.pressure,
            allocations: managers.resources.watch_allocations(),
            profile: profile_watcher.state.subscribe(),
            images: managers.images,
        },
        local: host.node,
        addresses,
        runtime: runtime.client,
        volumes: managers.volumes,
    };
    tokio::spawn(node_updater.run());
    tokio::select! {
        result = sync_loop.run(discovered) => Ok(result?),
        () = Box::pin(profile_watcher.run(profile)) => Ok(()),
    }
}

/// Opens the agent's ports. Returns the place to put the addresses that its certificate must name.
async fn start_server(
    settings: &Arc<NodeSettings>,
    api: &ApiAccess,
    runtime: &RuntimeAccess,
    host: &HostAccess,
    pods: &PodManagerHandle,
) -> Result<watch::Sender<Vec<NodeAddress>>, StartError> {
    let addresses = watch::Sender::new(node::addresses(settings, &host.node.borrow()));
    let options = ServerOptions {
        settings: settings.clone(),
        client: api.client.clone(),
        runtime: runtime.without_timeout.clone(),
        node: Arc::new(pods.clone()),
        stats: host.stats.clone(),
        certificate: serving_certificate(settings, api.client.clone(), addresses.subscribe())?,
    };
    plimsoll_node_server::start(options).await?;
    Ok(addresses)
}

/// Prepares the node for pods, and starts the tasks that look after it. Returns what the node's
/// readiness depends on.
async fn take_over(
    settings: &Arc<NodeSettings>,
    api: &ApiAccess,
    runtime: &RuntimeAccess,
    host: &HostAccess,
    managers: &Managers,
    pods: &PodManagerHandle,
) -> Readiness {
    api.cache.remove_if_off(&host.paths.cache(OFFLINE_CACHE));
    api.cache.set_writing(true);
    if let Err(error) = managers.volumes.make_root_shared() {
        let root = host.paths.root.display();
        tracing::warn!("mounts can't propagate from {root}: {error}");
    }
    api.node_events
        .normal("Starting", "Starting Plimsoll's node agent.".into());
    managers.resources.open_sockets(pods.clone());
    let capacity = host.node.borrow().capacity.clone();
    let cgroup_problem = node::start_qos_cgroups(
        host.cgroups.clone(),
        settings,
        capacity,
        pods.watch_burstable_cpu(),
    )
    .await;

    let adapter = EvictionAdapter {
        pods: pods.clone(),
        containers: ContainerGarbageCollector {
            runtime: runtime.instrumented(&host.stats),
            paths: host.paths.clone(),
        },
        images: managers.images.clone(),
        recorder: api.recorder.clone(),
        node_events: api.node_events.clone(),
    };
    plimsoll_node_eviction::start(
        adapter,
        settings.clone(),
        host.stats.reader.clone(),
        runtime.client.clone(),
        host.pressure.clone(),
    );
    managers
        .resources
        .start_reconciling(runtime.client.clone(), runtime.health.clone())
        .await;
    let images = managers.images.clone();
    let health = runtime.health.clone();
    tokio::spawn(async move { images.run_garbage_collection(health).await });

    Readiness {
        runtime: runtime.health.clone(),
        cgroup_problem,
        mirrors_created: pods.watch_mirrors_created(),
        shutting_down: shutdown::start(
            settings,
            pods.clone(),
            api.cache.clone(),
            api.node_events.clone(),
        ),
    }
}
