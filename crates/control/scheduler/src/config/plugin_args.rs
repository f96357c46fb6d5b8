//! Checks the `args` of one entry of `pluginConfig`, and applies them to a profile.

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};
use plimsoll_config::Error;
use plimsoll_model::items;
use plimsoll_placement::{SchedulerProfile, ScoringStrategy};

use super::checker::Checker;
use super::file::{self, API_VERSION, PluginArgs, Weighted};

/// A field of [`PluginArgs`], and the plugin that it belongs to.
struct Argument {
    plugin: &'static str,
    name: &'static str,
    is_set: fn(&PluginArgs) -> bool,
}

const fn argument(
    plugin: &'static str,
    name: &'static str,
    is_set: fn(&PluginArgs) -> bool,
) -> Argument {
    Argument {
        plugin,
        name,
        is_set,
    }
}

const SUPPORTED_ARGUMENTS: [Argument; 10] = [
    argument("NodeResourcesFit", "scoringStrategy", |args| {
        args.scoring_strategy.is_some()
    }),
    argument("NodeResourcesFit", "ignoredResources", |args| {
        args.ignored_resources.is_some()
    }),
    argument("NodeResourcesFit", "ignoredResourceGroups", |args| {
        args.ignored_resource_groups.is_some()
    }),
    argument("NodeResourcesBalancedAllocation", "resources", |args| {
        args.resources.is_some()
    }),
    argument("NodeAffinity", "addedAffinity", |args| {
        args.added_affinity.is_some()
    }),
    argument("PodTopologySpread", "defaultingType", |args| {
        args.defaulting_type.is_some()
    }),
    argument("PodTopologySpread", "defaultConstraints", |args| {
        args.default_constraints.is_some()
    }),
    argument("InterPodAffinity", "hardPodAffinityWeight", |args| {
        args.hard_pod_affinity_weight.is_some()
    }),
    argument(
        "InterPodAffinity",
        "ignorePreferredTermsOfExistingPods",
        |args| args.ignore_preferred_terms_of_existing_pods.is_some(),
    ),
    argument("VolumeBinding", "bindTimeoutSeconds", |args| {
        args.bind_timeout_seconds.is_some()
    }),
];

/// These are accepted with a warning.
const IGNORED_ARGUMENTS: [Argument; 4] = [
    argument("VolumeBinding", "shape", |args| args.shape.is_some()),
    argument("DefaultPreemption", "minCandidateNodesPercentage", |args| {
        args.min_candidate_nodes_percentage.is_some()
    }),
    argument("DefaultPreemption", "minCandidateNodesAbsolute", |args| {
        args.min_candidate_nodes_absolute.is_some()
    }),
    argument("DynamicResources", "filterTimeout", |args| {
        args.filter_timeout.is_some()
    }),
];

/// `path` is that of `args` in the file.
pub(super) fn apply(
    plugin: &str,
    args: PluginArgs,
    profile: &mut SchedulerProfile,
    path: &str,
    checker: &mut Checker,
) -> Result<(), Error> {
    check_ownership(plugin, &args, path, checker)?;
    if let Some(scoring) = args.scoring_strategy {
        apply_scoring(
            scoring,
            profile,
            &format!("{path}.scoringStrategy"),
            checker,
        )?;
    }
    let balanced = weighted_resources(args.resources, 1, &format!("{path}.resources"), checker)?;
    if !balanced.is_empty() {
        profile.balanced_resources = balanced.into_iter().map(|(name, _)| name).collect();
    }
    if let Some(resources) = args.ignored_resources {
        profile.ignored_resources = resources;
    }
    if let Some(groups) = args.ignored_resource_groups {
        profile.ignored_resource_groups = groups;
    }
    if let Some(affinity) = args.added_affinity {
        check_affinity(&affinity, &format!("{path}.addedAffinity"), checker)?;
        profile.added_affinity = Some(affinity);
    }

    let constraints = args.default_constraints.unwrap_or_default();
    let constraints_path = format!("{path}.defaultConstraints");
    match args.defaulting_type.as_deref().unwrap_or("System") {
        "System" => {
            checker.require(
                constraints.is_empty(),
                &constraints_path,
                "needs defaultingType: List",
            )?;
        }
        "List" => {
            for (index, constraint) in constraints.iter().enumerate() {
                check_spread(constraint, &format!("{constraints_path}[{index}]"), checker)?;
            }
            profile.default_constraints = Some(constraints);
        }
        _ => {
            let location = checker.location(&format!("{path}.defaultingType"));
            return Err(location.error("must be System or List"));
        }
    }

    if let Some(weight) = args.hard_pod_affinity_weight {
        let path = format!("{path}.hardPodAffinityWeight");
        checker.require(weight <= 100, &path, "must be at most 100")?;
        profile.hard_pod_affinity_weight = weight.into();
    }
    if let Some(ignore) = args.ignore_preferred_terms_of_existing_pods {
        profile.ignore_preferred_terms_of_existing_pods = ignore;
    }
    Ok(())
}

/// Checks that the arguments are those of this plugin.
fn check_ownership(
    plugin: &str,
    args: &PluginArgs,
    path: &str,
    checker: &mut Checker,
) -> Result<(), Error> {
    let kind = format!("{plugin}Args");
    for (name, written, expected) in [
        ("kind", &args.kind, kind.as_str()),
        ("apiVersion", &args.api_version, API_VERSION),
    ] {
        let is_valid = written.as_deref().is_none_or(|written| written == expected);
        checker.require(
            is_valid,
            &format!("{path}.{name}"),
            format!("must be {expected}"),
        )?;
    }
    let is_set = |argument: &&Argument| (argument.is_set)(args);
    for argument in SUPPORTED_ARGUMENTS
        .iter()
        .chain(&IGNORED_ARGUMENTS)
        .filter(is_set)
    {
        let path = format!("{path}.{}", argument.name);
        let message = format!("belongs to {}, not to {plugin}", argument.plugin);
        checker.require(argument.plugin == plugin, &path, message)?;
    }
    for argument in IGNORED_ARGUMENTS.iter().filter(is_set) {
        checker.warn_ignored(&format!("{path}.{}", argument.name));
    }
    Ok(())
}

fn apply_scoring(
    scoring: file::ScoringStrategy,
    profile: &mut SchedulerProfile,
    path: &str,
    checker: &mut Checker,
) -> Result<(), Error> {
    profile.scoring_strategy = match scoring.r#type.as_deref() {
        None | Some("LeastAllocated") => ScoringStrategy::LeastAllocated,
        Some("MostAllocated") => ScoringStrategy::MostAllocated,
        Some(other) => {
            let message =
                format!("{other:?} is not supported: use LeastAllocated or MostAllocated");
            return Err(checker.location(&format!("{path}.type")).error(message));
        }
    };
    if scoring.requested_to_capacity_ratio.is_some() {
        checker.warn_ignored(&format!("{path}.requestedToCapacityRatio"));
    }
    let scored = weighted_resources(
        scoring.resources,
        100,
        &format!("{path}.resources"),
        checker,
    )?;
    if !scored.is_empty() {
        profile.scored_resources = scored;
    }
    Ok(())
}

/// Returns each resource's name and weight.
fn weighted_resources(
    list: Option<Vec<Weighted>>,
    max_weight: u32,
    path: &str,
    checker: &Checker,
) -> Result<Vec<(String, i64)>, Error> {
    let mut resources = Vec::new();
    for (index, entry) in list.into_iter().flatten().enumerate() {
        let name = entry.name.unwrap_or_default();
        let weight = entry.weight.unwrap_or_default().max(1);
        checker.require(
            !name.is_empty(),
            &format!("{path}[{index}].name"),
            "is needed",
        )?;
        let message = format!("must be at most {max_weight}");
        checker.require(
            weight <= max_weight,
            &format!("{path}[{index}].weight"),
            message,
        )?;
        resources.push((name, weight.into()));
    }
    Ok(resources)
}

fn check_affinity(affinity: &NodeAffinity, path: &str, checker: &Checker) -> Result<(), Error> {
    let preferred = items(&affinity.preferred_during_scheduling_ignored_during_execution);
    let weights_are_valid = preferred
        .iter()
        .all(|term| (1..=100).contains(&term.weight));
    checker.require(weights_are_valid, path, "a weight must be from 1 to 100")?;

    let required = &affinity.required_during_scheduling_ignored_during_execution;
    let required_terms = required.iter().flat_map(|it| &it.node_selector_terms);
    for term in required_terms.chain(preferred.iter().map(|term| &term.preference)) {
        for rule in items(&term.match_expressions)
            .iter()
            .chain(items(&term.match_fields))
        {
            let operator = rule.operator.as_str();
            let exists = matches!(
                operator,
                "In" | "NotIn" | "Exists" | "DoesNotExist" | "Gt" | "Lt"
            );
            checker.require(exists, path, format!("{operator:?} is not an operator"))?;
        }
    }
    Ok(())
}

fn check_spread(
    rule: &TopologySpreadConstraint,
    path: &str,
    checker: &Checker,
) -> Result<(), Error> {
    let require = |is_valid, field: &str, message: &str| {
        checker.require(is_valid, &format!("{path}.{field}"), message)
    };
    let is_known = matches!(
        &*rule.when_unsatisfiable,
        "DoNotSchedule" | "ScheduleAnyway"
    );
    require(
        is_known,
        "whenUnsatisfiable",
        "must be DoNotSchedule or ScheduleAnyway",
    )?;
    require(rule.max_skew > 0, "maxSkew", "must be at least 1")?;
    require(!rule.topology_key.is_empty(), "topologyKey", "is needed")?;
    require(
        rule.label_selector.is_none(),
        "labelSelector",
        "must be left out: each pod has its own",
    )
}
