//! Fits the configured policy to the machine, and remembers across restarts of the agent whether
//! any container may be pinned.

use std::{fs, io, path::Path};

use plimsoll_base::files;
use plimsoll_model::Quantity;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::machine;
use plimsoll_node_pod::Paths;
use plimsoll_topology::{AllocationPolicy, NodeAllocations};

/// kubelet refuses to start if these don't fit its settings and the machine, and starts well
/// without them.
const KUBELET_CHECKPOINTS: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];
/// The cache file that holds the ID of the last boot in which a static policy was in force.
const PINNED_BOOT_FILE: &str = "pinned";

/// Returns the allocations of an empty node, and a warning for each way in which the policy had to
/// give way to the machine.
///
/// As in kubelet, `reservedSystemCPUs` replaces the CPU in the other reservations of `settings`.
pub fn fit_policy_to_machine(settings: &mut NodeSettings) -> (NodeAllocations, Vec<String>) {
    let topology = plimsoll_node_tuning::host::read_topology(Path::new("/"));
    let unknown_topology = topology
        .as_ref()
        .err()
        .map(|error| format!("nothing is pinned, since the machine's layout is unknown: {error}"));
    if unknown_topology.is_some() {
        settings.pinning = AllocationPolicy::default();
    }
    let machine = topology.unwrap_or_default();
    let reserved_millicores = [&settings.kube_reserved, &settings.system_reserved]
        .into_iter()
        .filter_map(|reserved| Some(reserved.get("cpu")?.milli()))
        .fold(0, i64::saturating_add);
    let reserved_count = (reserved_millicores as usize).div_ceil(1000);
    let (policy, mut warnings) = settings.pinning.fit_to_machine(&machine, reserved_count);
    warnings.extend(unknown_topology);
    if !settings.pinning.reserved_cpus.is_empty() {
        let count = Quantity::from_value(policy.reserved_cpus.len() as i64);
        settings.kube_reserved.remove("cpu");
        settings.system_reserved.insert("cpu".into(), count);
    }
    let allocations = NodeAllocations {
        policy,
        machine,
        ..NodeAllocations::default()
    };
    (allocations, warnings)
}

/// Whether a static policy is in force, or has been since the boot, under Plimsoll or kubelet.
pub fn has_pinned_since_boot(policy: &AllocationPolicy, paths: &Paths) -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let is_static = |file: &&str| {
        read(paths.root.join(file))
            .to_lowercase()
            .contains("\"static\"")
    };
    policy.static_cpus
        || policy.static_memory
        || read(paths.cache(PINNED_BOOT_FILE)) == machine::boot_id()
        || KUBELET_CHECKPOINTS.iter().any(is_static)
}

/// Stores the answer of [`has_pinned_since_boot`] for later agents in this boot.
pub fn remember_pinning(policy: &AllocationPolicy, paths: &Paths) -> io::Result<()> {
    if has_pinned_since_boot(policy, paths) {
        files::replace_private(
            &paths.cache(PINNED_BOOT_FILE),
            machine::boot_id().as_bytes(),
        )?;
    }
    Ok(())
}

/// Removes kubelet's CPU and memory checkpoints, which go stale as soon as this agent runs.
pub fn remove_kubelet_checkpoints(paths: &Paths) -> io::Result<()> {
    for file in KUBELET_CHECKPOINTS {
        files::absent_ok(fs::remove_file(paths.root.join(file)))?;
    }
    Ok(())
}
