//! Reads a profile's `plugins`, which turn plugins on and off and give them weights.
//!
//! Plimsoll has the rules of kube-scheduler's default plugins built in. Scores and preemption can
//! be turned off, but filters can't, and no other plugin can be added.

use plimsoll_config::Error;
use plimsoll_model::items;
use plimsoll_placement::SchedulerProfile;

use super::checker::Checker;
use super::file::{KubeSchedulerProfile, PluginsByExtensionPoint, Weighted};

/// The default plugins, each with the extension points at which it can't be turned off.
const PLUGINS: [(&str, &[&str]); 19] = [
    ("SchedulingGates", &["preEnqueue"]),
    ("PrioritySort", &["queueSort"]),
    ("NodeUnschedulable", &["filter"]),
    ("NodeName", &["filter"]),
    ("TaintToleration", &["filter"]),
    ("NodeAffinity", &["preFilter", "filter"]),
    ("NodePorts", &["preFilter", "filter"]),
    ("NodeResourcesFit", &["preFilter", "filter"]),
    ("VolumeRestrictions", &["preFilter", "filter"]),
    ("NodeVolumeLimits", &["preFilter", "filter"]),
    (
        "VolumeBinding",
        &["preFilter", "filter", "reserve", "preBind"],
    ),
    ("VolumeZone", &["preFilter", "filter"]),
    ("PodTopologySpread", &["preFilter", "filter"]),
    ("InterPodAffinity", &["preFilter", "filter"]),
    ("DefaultBinder", &["bind"]),
    ("DefaultPreemption", &[]),
    ("NodeResourcesBalancedAllocation", &[]),
    ("ImageLocality", &[]),
    // Plimsoll lacks this one. It is listed so that a file that names all defaults is accepted.
    ("DynamicResources", &[]),
];

/// Stands for every extension point that a plugin has.
const MULTI_POINT: &str = "multiPoint";
const EXTENSION_POINTS: [&str; 13] = [
    MULTI_POINT,
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
];

enum PluginState {
    Disabled,
    /// The file doesn't mention the plugin.
    Default,
    Enabled {
        weight: u32,
    },
}

fn is_known(plugin: &str) -> bool {
    PLUGINS.iter().any(|(known, _)| *known == plugin)
}

/// Refuses unknown extension points, and unknown plugins that are enabled or configured.
pub(super) fn check_names(
    profiles: &[KubeSchedulerProfile],
    checker: &Checker,
) -> Result<(), Error> {
    let require_known = |name: &Option<String>, field: String| {
        let name = name.as_deref().unwrap_or_default();
        let message = format!("the plugin {name:?} is not supported");
        checker.require(is_known(name), &field, message)
    };
    for (index, profile) in profiles.iter().enumerate() {
        let profile_path = format!("profiles[{index}]");
        for (point, set) in profile.plugins.iter().flatten() {
            let path = format!("{profile_path}.plugins.{point}");
            let exists = EXTENSION_POINTS.contains(&point.as_str());
            checker.require(exists, &path, "no such extension point")?;
            for (index, plugin) in set.iter().flat_map(|set| items(&set.enabled)).enumerate() {
                require_known(&plugin.name, format!("{path}.enabled[{index}].name"))?;
            }
        }
        for (index, config) in items(&profile.plugin_config).iter().enumerate() {
            require_known(
                &config.name,
                format!("{profile_path}.pluginConfig[{index}].name"),
            )?;
        }
    }
    Ok(())
}

/// Sets the profile's weights, and whether it preempts. `path` is that of `sets` in the file.
pub(super) fn apply(
    sets: &PluginsByExtensionPoint,
    profile: &mut SchedulerProfile,
    path: &str,
    checker: &mut Checker,
) -> Result<(), Error> {
    check_disabled(sets, path, checker)?;
    let preemption = state_of(sets, "postFilter", "DefaultPreemption");
    profile.preemption_enabled = !matches!(preemption, PluginState::Disabled);
    let weights = &mut profile.weights;
    for (plugin, current) in [
        ("TaintToleration", &mut weights.taint_toleration),
        ("NodeAffinity", &mut weights.node_affinity),
        ("PodTopologySpread", &mut weights.topology_spread),
        ("InterPodAffinity", &mut weights.inter_pod_affinity),
        ("NodeResourcesFit", &mut weights.resources_fit),
        (
            "NodeResourcesBalancedAllocation",
            &mut weights.balanced_allocation,
        ),
        ("ImageLocality", &mut weights.image_locality),
    ] {
        match state_of(sets, "score", plugin) {
            PluginState::Disabled => *current = 0.0,
            PluginState::Default => {}
            PluginState::Enabled { weight } => *current = weight.into(),
        }
    }
    Ok(())
}

/// Refuses to turn off what is built in, and warns of disabled plugins that don't exist.
fn check_disabled(
    sets: &PluginsByExtensionPoint,
    path: &str,
    checker: &mut Checker,
) -> Result<(), Error> {
    for (plugin, required_points) in PLUGINS {
        for &point in required_points {
            if matches!(state_of(sets, point, plugin), PluginState::Disabled) {
                let set = if sets.contains_key(point) {
                    point
                } else {
                    MULTI_POINT
                };
                let message = format!("turning off {plugin} at {point} is not supported");
                return Err(checker
                    .location(&format!("{path}.{set}.disabled"))
                    .error(message));
            }
        }
    }
    for (point, set) in sets {
        for (index, entry) in set.iter().flat_map(|set| items(&set.disabled)).enumerate() {
            let name = entry.name.as_deref().unwrap_or_default();
            if name != "*" && !is_known(name) {
                checker.warn_ignored(&format!("{path}.{point}.disabled[{index}]"));
            }
        }
    }
    Ok(())
}

/// An extension point's own set wins over `multiPoint`, and `enabled` wins over `disabled`.
fn state_of(sets: &PluginsByExtensionPoint, point: &str, plugin: &str) -> PluginState {
    let names = |entry: &Weighted, name: &str| entry.name.as_deref() == Some(name);
    for point in [point, MULTI_POINT] {
        let Some(Some(set)) = sets.get(point) else {
            continue;
        };
        if let Some(entry) = items(&set.enabled).iter().find(|it| names(it, plugin)) {
            let weight = entry.weight.unwrap_or_default().max(1);
            return PluginState::Enabled { weight };
        }
        if items(&set.disabled)
            .iter()
            .any(|it| names(it, plugin) || names(it, "*"))
        {
            return PluginState::Disabled;
        }
    }
    PluginState::Default
}
