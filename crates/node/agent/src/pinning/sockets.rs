//! Opens the sockets for device plugins and for readers of pods' resources, and follows what the
//! plugins offer.

use std::{fs, path::Path, sync::Arc};

use plimsoll_base::files;
use plimsoll_model::requests::is_sidecar;
use plimsoll_node_host::machine;
use plimsoll_node_plugins::{
    plugin_watcher,
    pod_resources::{self, ListedPod},
};
use plimsoll_node_pod::{ContainerKind, DEVICE_PLUGINS_DIR, PodExt};
use plimsoll_node_server::{PodProvider, PodView};

use crate::{context::Context, roster::Handle, takeover::Devices};

/// The resources that plugins have offered here. After a reboot it tells a pod to wait for its
/// plugin.
const OFFERED: &str = "devices.json";
/// kubelet refuses to start if these don't fit its settings and the machine, and starts well
/// without them.
const CHECKPOINTS: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];

/// Holds the ID of the last boot in which a static policy was in force.
const PINNED: &str = "pinned";

/// Whether a static policy is in force, or was since the boot, be it ours or kubelet's.
pub(super) fn has_pinned(context: &Context) -> bool {
    let (policy, read) = (&context.settings.pinning, |path| {
        fs::read_to_string(path).unwrap_or_default()
    });
    policy.static_cpus
        || policy.static_memory
        || read(context.paths.cache(PINNED)) == machine::boot_id()
        || CHECKPOINTS.iter().any(|file| {
            read(context.paths.root.join(file))
                .to_lowercase()
                .contains("\"static\"")
        })
}

pub fn open(context: &Arc<Context>, roster: Handle) {
    let (pins, root, cache) = (
        &context.pins,
        &context.paths.root,
        context.paths.cache(OFFERED),
    );
    let kept = fs::read(&cache)
        .ok()
        .and_then(|text| serde_json::from_slice::<Vec<String>>(&text).ok());
    let expected = kept
        .into_iter()
        .flatten()
        .chain(Devices::read().resources());
    pins.edit(|book| book.offer(expected.map(|resource| (resource, None)).collect()));

    let residents = move || roster.pods().iter().filter_map(resident).collect();
    let mark =
        || files::replace_private(&context.paths.cache(PINNED), machine::boot_id().as_bytes());
    let outcomes = [
        (
            "note that containers are pinned",
            if has_pinned(context) { mark() } else { Ok(()) },
        ),
        (
            "remove kubelet's checkpoints",
            CHECKPOINTS
                .iter()
                .try_for_each(|file| files::absent_ok(fs::remove_file(root.join(file)))),
        ),
        (
            "serve device plugins",
            pins.plugins
                .serve_registration(Path::new(DEVICE_PLUGINS_DIR)),
        ),
        (
            "watch for device plugins",
            plugin_watcher::start(
                &root.join("plugins_registry"),
                vec![Box::new(pins.plugins.clone())],
            ),
        ),
        (
            "serve pod resources",
            pod_resources::serve(
                &root.join("pod-resources/kubelet.sock"),
                pins.ledger(),
                residents,
            ),
        ),
    ];
    for (what, outcome) in outcomes {
        outcome.unwrap_or_else(|error| tracing::warn!("can't {what}: {error}"));
    }

    let (context, mut offered) = (context.clone(), pins.plugins.watch_devices());
    tokio::spawn(async move {
        while offered.changed().await.is_ok() {
            let devices = offered.borrow_and_update().clone();
            let names: Vec<_> = context.pins.edit(|book| {
                book.offer(devices);
                book.ledger.devices.keys().cloned().collect()
            });
            let cache = cache.clone();
            let kept = files::blocking(move || {
                files::replace_private(&cache, &serde_json::to_vec(&names)?)
            })
            .await;
            kept.unwrap_or_else(|error| {
                tracing::warn!("can't keep the list of device resources: {error}")
            });
        }
    });
}

fn resident(PodView { pod, status, .. }: &PodView) -> Option<ListedPod> {
    let lasting = pod
        .all_containers()
        .filter(|member| member.kind == ContainerKind::Regular || is_sidecar(&member.container));
    let containers = lasting.map(|member| member.name().into()).collect();
    let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    (!has_ended).then(|| ListedPod {
        uid: pod.uid(),
        namespace: pod.namespace().into(),
        name: pod.name().into(),
        containers,
    })
}
