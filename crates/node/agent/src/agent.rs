//! Starts the agent's parts, in an order that changes nothing on the node until it is safe to take
//! over.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use plimsoll_api::events::{EventType, Recorder};
use plimsoll_base::{Backoff, Limiter, files};
use plimsoll_cri::{RuntimeClient, v1};
use plimsoll_node_config::{CgroupDriver, NodeSettings};
use plimsoll_node_eviction::PressureConditions;
use plimsoll_node_host::{
    cgroups::{CgroupManager, Driver},
    machine, systemd,
};
use plimsoll_node_logs::LogRotator;
use plimsoll_node_objects::{ObjectManager, OfflineCache, ServiceLister};
use plimsoll_node_pod::{NodeEvents, Paths};
use plimsoll_node_stats::{StatsProvider, StatsReader, WorkingSetFormula};
use plimsoll_node_volumes::{VolumeHost, VolumeManager};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    Error,
    context::Context,
    eviction,
    images::ImageManager,
    node::{self, Facts},
    pinning::{self, Pins},
    profile::{self, InForce},
    roster,
    runtime::{self, Health, StartLimiter},
    shutdown,
    stats_paths::StatsPaths,
};

/// How long a stop waits for the starts that are under way. Cutting one short is safe, but wastes
/// its work.
const LAST_STARTS: Duration = Duration::from_secs(3);
/// The folder of the offline cache.
const OFFLINE: &str = "offline";

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Stopped,
    /// The agent is to start again, under another profile.
    Outdated,
}

pub async fn run(settings: NodeSettings, in_force: InForce) -> Result<End, Error> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let starts = Arc::new(StartLimiter::new(machine::cpu_count()?));
    let mut end = tokio::select! {
        result = serve(settings, in_force, starts.clone()) => result.map(|()| End::Outdated)?,
        _ = terminate.recv() => End::Stopped,
        _ = interrupt.recv() => End::Stopped,
    };
    if end == End::Stopped {
        tracing::info!("stopping; pods keep running");
        systemd::notify_stopping();
    }
    starts.close(LAST_STARTS).await;
    if terminate
        .recv()
        .now_or_never()
        .or(interrupt.recv().now_or_never())
        .is_some()
    {
        end = End::Stopped;
    }
    Ok(end)
}

/// Returns when the node has another profile.
async fn serve(
    mut settings: NodeSettings,
    mut in_force: InForce,
    starts: Arc<StartLimiter>,
) -> Result<(), Error> {
    let paths = prepare_process(&settings)?;
    tracing::info!(
        "plimsoll {} starting as node {}",
        env!("CARGO_PKG_VERSION"),
        settings.node_name
    );
    if let Some(interval) = systemd::watchdog_interval() {
        // All tasks share one thread, so this stops when any of them hangs it.
        tokio::spawn(async move {
            loop {
                systemd::notify_watchdog();
                tokio::time::sleep(interval).await;
            }
        });
    }
    Box::pin(in_force.tune(&settings, &paths)).await;
    let pins = Pins::new(&mut settings);
    let settings = Arc::new(settings);
    let options = plimsoll_api::ClientOptions {
        qps: settings.kube_api_qps.into(),
        burst: settings.kube_api_burst,
        timeout: Duration::from_secs(30),
        bypass_proxy: false,
    };
    let client = plimsoll_node_certs::connect(&settings, options).await?;
    let mut cri = RuntimeClient::new(&settings.container_runtime_endpoint);
    if settings.image_service_endpoint != settings.container_runtime_endpoint {
        cri = cri.with_image_service(&settings.image_service_endpoint);
    }
    let runtime = cri.with_timeout(settings.runtime_request_timeout);
    systemd::notify_ready();

    let driver = cgroup_driver(&settings, &runtime).await;
    let cgroups = if settings.cgroups_per_qos {
        Some(CgroupManager::open(driver, &settings.cgroup_root).await?)
    } else {
        None
    };
    let facts = watch::Sender::new(Facts::of_machine(&settings, &paths).await?);
    let health = watch::Sender::new(Health::default());
    let cache = OfflineCache::open(paths.cache(OFFLINE), settings.offline_cache);
    let limiter = Limiter::new(settings.event_record_qps.into(), settings.event_burst);
    let formula = if settings.kubelet_working_set {
        WorkingSetFormula::Kubelet
    } else {
        WorkingSetFormula::Unreclaimable
    };
    let reader = StatsReader::new(cgroups.clone(), formula);
    let stats = Arc::new(StatsProvider::new(
        settings.node_name.clone(),
        reader.clone(),
        StatsPaths(paths.clone()),
        cri.clone(),
    ));
    let events = client
        .as_ref()
        .map(|client| {
            Recorder::start(
                client,
                "kubelet",
                &settings.node_name,
                limiter,
                starts.urgent_work.clone(),
            )
        })
        .unwrap_or_default();
    let objects = ObjectManager::new(client.clone(), cache.clone());
    let node_facts = facts.subscribe();
    let volumes = VolumeManager::new(VolumeHost {
        node_name: settings.node_name.clone(),
        paths: paths.clone(),
        client: client.clone(),
        runtime: runtime.clone(),
        recorder: events.clone(),
        objects: objects.clone(),
        offline_cache: cache.clone(),
        allocatable: Box::new(move || node_facts.borrow().allocatable.clone()),
    });
    let context = Arc::new(Context {
        events: events.clone(),
        rotator: LogRotator::new(
            cri.clone(),
            settings.container_log_max_size,
            settings.container_log_max_files,
        ),
        pressure: PressureConditions::new(settings.eviction_pressure_transition_period),
        images: ImageManager::new(
            settings.clone(),
            &paths,
            runtime.clone(),
            objects.clone(),
            NodeEvents::new(&events, &settings.node_name),
        ),
        objects,
        volumes,
        services: ServiceLister::start(client.as_ref(), cache.clone()),
        health: health.subscribe(),
        facts: facts.subscribe(),
        settings: settings.clone(),
        client: client.clone(),
        stats: stats.clone(),
        paths,
        runtime,
        starts,
        cgroups,
        cache,
        pins,
    });
    tokio::spawn(runtime::monitor(context.clone(), health));

    // The ports come first: if they are taken, another agent is running here.
    let (roster, handle) = roster::Roster::new(context.clone());
    let addresses = watch::Sender::new(node::addresses(&settings, &facts.borrow()));
    let certificate =
        plimsoll_node_certs::serving_certificate(&settings, client.clone(), addresses.subscribe())?;
    let node = Arc::new(handle.clone());
    let options = plimsoll_node_server::ServerOptions {
        settings,
        client,
        runtime: cri.clone(),
        node,
        stats,
        certificate,
    };
    plimsoll_node_server::start(options).await?;

    let inherited = roster.look_around().await?;
    context.cache.remove_if_off(&context.paths.cache(OFFLINE));
    context.cache.set_writing(true);
    if let Err(error) = context.volumes.make_root_shared() {
        tracing::warn!(
            "mounts can't propagate from {}: {error}",
            context.paths.root.display()
        );
    }
    context.node_event(
        EventType::Normal,
        "Starting",
        "Starting Plimsoll's node agent.".into(),
    );
    pinning::open(&context, handle.clone());
    let cgroups_ready = node::keep_cgroups(context.clone(), handle.burstable_cpu()).await;
    eviction::start(&context, handle.clone(), reader, cri);
    pinning::keep(context.clone()).await;
    let gates = node::Gates {
        cgroups_ready,
        mirrored: handle.mirrored(),
        shutting_down: shutdown::start(&context, handle),
    };
    let (reporter, report) = watch::channel(None);
    tokio::spawn(node::run(context.clone(), facts, addresses, gates, report));
    let shared = context.clone();
    tokio::spawn(async move {
        shared
            .images
            .run_garbage_collection(shared.health.clone())
            .await
    });
    tokio::select! {
        result = roster.run(inherited) => result,
        () = Box::pin(profile::follow(context, in_force, reporter)) => Ok(()),
    }
}

fn prepare_process(settings: &NodeSettings) -> Result<Paths, Error> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Refused(
            "it needs root, to mount volumes and make cgroups".into(),
        ));
    }
    if settings.fail_swap_on && machine::swap_is_on() {
        tracing::warn!("swap is on: the node runs all the same, and its containers get none");
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // Each running container takes a file descriptor.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    )
    .map_err(std::io::Error::from)?;
    if let Err(error) = std::fs::write(
        "/proc/self/oom_score_adj",
        settings.oom_score_adj.to_string(),
    ) {
        tracing::warn!(
            "can't set oomScoreAdj to {}: {error}",
            settings.oom_score_adj
        );
    }
    files::make_dirs(&settings.root_dir.join("pods"), 0o750)?;
    Ok(Paths {
        root: settings.root_dir.canonicalize()?,
        pod_logs: settings.pod_logs_dir.clone(),
    })
}

/// Waits for the runtime. Its own driver counts, if it is new enough to name one.
async fn cgroup_driver(settings: &NodeSettings, runtime: &RuntimeClient) -> Driver {
    let mut pauses = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
    let named = loop {
        match runtime.runtime_config().await {
            Ok(config) => {
                break config
                    .linux
                    .map(|linux| linux.cgroup_driver() == v1::CgroupDriver::Systemd);
            }
            Err(error) if error.code() == plimsoll_cri::Code::Unimplemented => break None,
            Err(error) => tracing::warn!("waiting for the container runtime: {error}"),
        }
        pauses.wait().await;
    };
    if named.unwrap_or(settings.cgroup_driver == CgroupDriver::Systemd) {
        Driver::Systemd
    } else {
        Driver::Cgroupfs
    }
}
