//! Builds the parts that run pods, and gives each what it uses. Nothing here changes the node.

use std::sync::Arc;

use plimsoll_node_config::NodeSettings;
use plimsoll_node_logs::LogRotator;
use plimsoll_node_objects::ServiceLister;
use plimsoll_node_volumes::{VolumeHost, VolumeManager};
use plimsoll_topology::NodeAllocations;

use super::connections::{ApiAccess, HostAccess, RuntimeAccess};
use crate::{
    images::ImageManager,
    pinning::ResourceManager,
    pod::{
        execute::{Cleaner, ConfigBuilder, Executor, Launcher, PodCgroups},
        observe::PodObserver,
        worker::{MonitorStarter, NodeWatch, StatusSinks, VolumeSources, WorkerFactory},
    },
    pod_manager::{self, Admitter, PodManager, SyncLoop, Workers},
    runtime::relist::PodFinder,
    user_namespaces::UserNamespaces,
};

/// The managers of what pods need besides their containers.
pub struct Managers {
    pub images: Arc<ImageManager>,
    pub volumes: Arc<VolumeManager>,
    pub resources: Arc<ResourceManager>,
}

impl Managers {
    pub fn new(
        settings: &Arc<NodeSettings>,
        api: &ApiAccess,
        runtime: &RuntimeAccess,
        host: &HostAccess,
        allocations: NodeAllocations,
    ) -> Self {
        let images = ImageManager::new(
            settings.clone(),
            &host.paths,
            runtime.client.clone(),
            api.client.as_ref(),
            api.objects.clone(),
            api.node_events.clone(),
        );
        let node = host.node.subscribe();
        let volumes = VolumeManager::new(VolumeHost {
            node_name: settings.node_name.clone(),
            paths: host.paths.clone(),
            client: api.client.clone(),
            runtime: runtime.client.clone(),
            recorder: api.recorder.clone(),
            objects: api.objects.clone(),
            offline_cache: api.cache.clone(),
            allocatable: Box::new(move || node.borrow().allocatable.clone()),
        });
        let resources = ResourceManager::new(allocations, settings.clone(), host.paths.clone());
        Self {
            images: Arc::new(images),
            volumes,
            resources: Arc::new(resources),
        }
    }
}

/// The pod manager's loop, ready to run.
pub fn sync_loop(
    settings: &Arc<NodeSettings>,
    api: &ApiAccess,
    runtime: &RuntimeAccess,
    host: &HostAccess,
    managers: &Managers,
) -> SyncLoop {
    let (handle, messages) = pod_manager::channel();
    let factory = worker_factory(settings, api, runtime, host, managers);
    let spawn_worker = Box::new(move |desired, on_progress| factory.spawn(desired, on_progress));
    let admitter = Admitter {
        settings: settings.clone(),
        node: host.node.subscribe(),
        health: runtime.health.clone(),
        pressure: host.pressure.clone(),
        is_standalone: api.client.is_none(),
        is_shutting_down: false,
    };
    let finder = pod_finder(runtime, host);
    let workers = Workers::new(handle.clone(), spawn_worker);
    let resources = managers.resources.clone();
    SyncLoop {
        manager: PodManager::new(workers, admitter, resources, finder, api.recorder.clone()),
        handle,
        messages,
        client: api.client.clone(),
        cache: api.cache.clone(),
        node: host.node.subscribe(),
        settings: settings.clone(),
    }
}

fn pod_finder(runtime: &RuntimeAccess, host: &HostAccess) -> PodFinder {
    PodFinder {
        runtime: runtime.client.clone(),
        paths: host.paths.clone(),
        cgroups: host.cgroups.clone(),
    }
}

fn worker_factory(
    settings: &Arc<NodeSettings>,
    api: &ApiAccess,
    runtime: &RuntimeAccess,
    host: &HostAccess,
    managers: &Managers,
) -> WorkerFactory {
    WorkerFactory {
        observer: Arc::new(PodObserver {
            runtime: runtime.instrumented(&host.stats),
            stats: host.stats.reader.clone(),
            settings: settings.clone(),
        }),
        executor: Arc::new(executor(settings, api, runtime, host, managers)),
        volumes: Arc::new(VolumeSources {
            volumes: managers.volumes.clone(),
            objects: api.objects.clone(),
        }),
        monitors: Arc::new(MonitorStarter {
            runtime: runtime.instrumented(&host.stats),
            rotator: settings.container_log_max_size.map(|max_size| {
                let runtime = runtime.without_timeout.clone();
                LogRotator::new(runtime, max_size, settings.container_log_max_files)
            }),
            stats: host.stats.clone(),
        }),
        status: Arc::new(StatusSinks {
            client: api.client.clone(),
            cache: api.cache.clone(),
            stats: host.stats.clone(),
            starts: runtime.starts.urgent_work.clone(),
        }),
        resources: managers.resources.clone(),
        recorder: api.recorder.clone(),
        node: NodeWatch {
            local: host.node.subscribe(),
            runtime: runtime.health.clone(),
            max_back_off: settings.crash_loop_back_off.max_container_restart_period,
        },
    }
}

fn executor(
    settings: &Arc<NodeSettings>,
    api: &ApiAccess,
    runtime: &RuntimeAccess,
    host: &HostAccess,
    managers: &Managers,
) -> Executor {
    let configs = ConfigBuilder {
        settings: settings.clone(),
        paths: host.paths.clone(),
        cgroups: host.cgroups.clone(),
        objects: api.objects.clone(),
        services: ServiceLister::start(api.client.as_ref(), api.cache.clone()),
        node: host.node.subscribe(),
        health: runtime.health.clone(),
    };
    Executor {
        runtime: runtime.instrumented(&host.stats),
        launcher: Launcher {
            configs,
            images: managers.images.clone(),
            resources: managers.resources.clone(),
            user_namespaces: UserNamespaces::new(pod_finder(runtime, host), settings.ids_per_pod),
            mapped_images: Default::default(),
            limiter: runtime.starts.clone(),
            paths: host.paths.clone(),
        },
        cgroups: PodCgroups {
            manager: host.cgroups.clone(),
            stats: host.stats.reader.clone(),
            resources: managers.resources.clone(),
            node: host.node.subscribe(),
            settings: settings.clone(),
        },
        cleaner: Cleaner {
            paths: host.paths.clone(),
            volumes: managers.volumes.clone(),
        },
    }
}
