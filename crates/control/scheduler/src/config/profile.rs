//! From a profile's plugins and their arguments to its settings.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeAffinity, TopologySpreadConstraint};
use plimsoll_config::Error;
use plimsoll_model::Interned;
use plimsoll_model::items;
use plimsoll_placement::{Profile, Strategy, Weights};

use super::file::{self, File, PluginArgs, PluginSet, Weighted};
use super::{Review, Served};

/// The default profile's plugins, each with the extension points at which it can't be turned off.
const PLUGINS: [(&str, &str); 19] = [
    ("SchedulingGates", "preEnqueue"),
    ("PrioritySort", "queueSort"),
    ("NodeUnschedulable", "filter"),
    ("NodeName", "filter"),
    ("TaintToleration", "filter"),
    ("NodeAffinity", "preFilter filter"),
    ("NodePorts", "preFilter filter"),
    ("NodeResourcesFit", "preFilter filter"),
    ("VolumeRestrictions", "preFilter filter"),
    ("NodeVolumeLimits", "preFilter filter"),
    ("VolumeBinding", "preFilter filter reserve preBind"),
    ("VolumeZone", "preFilter filter"),
    ("PodTopologySpread", "preFilter filter"),
    ("InterPodAffinity", "preFilter filter"),
    ("DefaultBinder", "bind"),
    ("DefaultPreemption", ""),
    ("NodeResourcesBalancedAllocation", ""),
    ("ImageLocality", ""),
    // Known so that it can be turned off, and so that a file that lists all defaults is taken.
    ("DynamicResources", ""),
];
const POINTS: &str = "multiPoint preEnqueue queueSort preFilter filter postFilter preScore score \
                      reserve permit preBind bind postBind";

/// Comes before the check for unknown fields, which would blame a strange plugin's arguments.
pub(super) fn refuse_strangers(file: &File, review: &Review) -> Result<(), Error> {
    let known = |name: &Option<String>, field: String| {
        let name = name.as_deref().unwrap_or_default();
        review.require(
            PLUGINS.iter().any(|(known, _)| *known == name),
            &field,
            format!("the plugin {name:?} is not supported"),
        )
    };
    for (index, profile) in items(&file.profiles).iter().enumerate() {
        for (point, set) in profile.plugins.iter().flatten() {
            let at = format!("profiles[{index}].plugins.{point}");
            review.require(
                POINTS.split(' ').any(|known| known == point),
                &at,
                "no such extension point",
            )?;
            for (index, plugin) in set.iter().flat_map(|set| items(&set.enabled)).enumerate() {
                known(&plugin.name, format!("{at}.enabled[{index}].name"))?;
            }
        }
        for (place, config) in items(&profile.plugin_config).iter().enumerate() {
            known(
                &config.name,
                format!("profiles[{index}].pluginConfig[{place}].name"),
            )?;
        }
    }
    Ok(())
}

pub(super) fn all(
    mut written: Vec<file::Profile>,
    review: &mut Review,
) -> Result<Vec<Served>, Error> {
    if written.is_empty() {
        written.push(file::Profile::default());
    }
    let (mut all, several) = (Vec::<Served>::new(), written.len() > 1);
    for (index, written) in written.into_iter().enumerate() {
        let (at, mut profile) = (format!("profiles[{index}]"), Profile::default());
        let (name, field) = (
            written.scheduler_name.filter(|name| !name.is_empty()),
            format!("{at}.schedulerName"),
        );
        review.require(
            name.is_some() || !several,
            &field,
            "is needed where there are several profiles",
        )?;
        profile.name = name.unwrap_or(profile.name);
        review.require(
            all.iter().all(|other| other.profile.name != profile.name),
            &field,
            "is taken by another profile",
        )?;
        let samples = written
            .percentage_of_nodes_to_score
            .is_some_and(|share| share % 100 != 0);
        review.inert(samples, &format!("{at}.percentageOfNodesToScore"));
        Plugins(written.plugins.unwrap_or_default()).apply(
            &mut profile,
            &format!("{at}.plugins"),
            review,
        )?;
        let (mut volume_timeout, mut seen) = (Duration::from_secs(600), Vec::new());
        for (index, config) in written.plugin_config.into_iter().flatten().enumerate() {
            let (name, args) = (
                config.name.unwrap_or_default(),
                config.args.unwrap_or_default(),
            );
            let at = format!("{at}.pluginConfig[{index}]");
            review.require(
                !seen.contains(&name),
                &format!("{at}.name"),
                "is configured twice",
            )?;
            volume_timeout = args
                .bind_timeout_seconds
                .map_or(volume_timeout, |it| Duration::from_secs(it.into()));
            configure(&mut profile, &name, args, &format!("{at}.args"), review)?;
            seen.push(name);
        }
        all.push(Served {
            profile: Interned::new(profile),
            volume_timeout,
        });
    }
    Ok(all)
}

struct Plugins(BTreeMap<String, Option<PluginSet>>);

impl Plugins {
    /// `None` if the plugin is off at this point, and otherwise its weight, if it was given one.
    fn state(&self, point: &str, plugin: &str) -> Option<Option<u32>> {
        let is = |entry: &Weighted, name: &str| entry.name.as_deref() == Some(name);
        for set in [point, "multiPoint"]
            .into_iter()
            .filter_map(|point| self.0.get(point)?.as_ref())
        {
            if let Some(entry) = items(&set.enabled).iter().find(|entry| is(entry, plugin)) {
                return Some(Some(entry.weight.unwrap_or_default().max(1)));
            }
            if items(&set.disabled)
                .iter()
                .any(|entry| is(entry, plugin) || is(entry, "*"))
            {
                return None;
            }
        }
        Some(None)
    }

    fn apply(&self, profile: &mut Profile, at: &str, review: &mut Review) -> Result<(), Error> {
        for (plugin, points) in PLUGINS {
            for point in points.split_terminator(' ') {
                let field = format!(
                    "{at}.{}.disabled",
                    if self.0.contains_key(point) {
                        point
                    } else {
                        "multiPoint"
                    }
                );
                let why = format!("turning off {plugin} at {point} is not supported");
                review.require(self.state(point, plugin).is_some(), &field, why)?;
            }
        }
        for (point, set) in &self.0 {
            for (index, entry) in set.iter().flat_map(|set| items(&set.disabled)).enumerate() {
                let known =
                    |name: &str| name == "*" || PLUGINS.iter().any(|(known, _)| *known == name);
                review.inert(
                    !entry.name.as_deref().is_some_and(known),
                    &format!("{at}.{point}.disabled[{index}]"),
                );
            }
        }
        profile.preempts = self.state("postFilter", "DefaultPreemption").is_some();
        let Weights {
            taints,
            node_affinity,
            spread,
            pod_affinity,
            fit,
            balance,
            images,
        } = &mut profile.weights;
        for (plugin, weight) in [
            ("TaintToleration", taints),
            ("NodeAffinity", node_affinity),
            ("PodTopologySpread", spread),
            ("InterPodAffinity", pod_affinity),
            ("NodeResourcesFit", fit),
            ("NodeResourcesBalancedAllocation", balance),
            ("ImageLocality", images),
        ] {
            *weight = self
                .state("score", plugin)
                .map_or(0.0, |given| given.map_or(*weight, f64::from));
        }
        Ok(())
    }
}

fn configure(
    profile: &mut Profile,
    plugin: &str,
    args: PluginArgs,
    at: &str,
    review: &mut Review,
) -> Result<(), Error> {
    let field = |name: &str| format!("{at}.{name}");
    let kind = format!("{plugin}Args");
    review.require(
        args.kind.as_ref().is_none_or(|given| *given == kind),
        &field("kind"),
        format!("must be {kind}"),
    )?;
    let version = args.api_version.as_deref().unwrap_or(super::API_VERSION);
    review.require(
        version == super::API_VERSION,
        &field("apiVersion"),
        format!("must be {}", super::API_VERSION),
    )?;
    for (name, owner, acts) in args.given() {
        review.require(
            owner == plugin,
            &field(name),
            format!("belongs to {owner}, not to {plugin}"),
        )?;
        review.inert(!acts, &field(name));
    }
    if let Some(scoring) = args.scoring_strategy {
        profile.strategy = match scoring.r#type.as_deref().unwrap_or("LeastAllocated") {
            "LeastAllocated" => Strategy::LeastAllocated,
            "MostAllocated" => Strategy::MostAllocated,
            other => {
                let why =
                    format!("{other:?} is not supported: use LeastAllocated or MostAllocated");
                return Err(review.place(&field("scoringStrategy.type")).error(why));
            }
        };
        review.inert(
            scoring.requested_to_capacity_ratio.is_some(),
            &field("scoringStrategy.requestedToCapacityRatio"),
        );
        if let Some(scored) = resources(
            scoring.resources,
            100,
            &field("scoringStrategy.resources"),
            review,
        )? {
            profile.scored = scored;
        }
    }
    if let Some(balanced) = resources(args.resources, 1, &field("resources"), review)? {
        profile.balanced = balanced.into_iter().map(|(name, _)| name).collect();
    }
    profile
        .ignored_resources
        .extend(args.ignored_resources.into_iter().flatten());
    profile
        .ignored_groups
        .extend(args.ignored_resource_groups.into_iter().flatten());
    if let Some(affinity) = args.added_affinity {
        check_affinity(&affinity, &field("addedAffinity"), review)?;
        profile.added_affinity = Some(affinity);
    }
    let constraints = args.default_constraints.unwrap_or_default();
    match args.defaulting_type.as_deref().unwrap_or("System") {
        "System" => review.require(
            constraints.is_empty(),
            &field("defaultConstraints"),
            "needs defaultingType: List",
        )?,
        "List" => {
            for (index, rule) in constraints.iter().enumerate() {
                check_spread(
                    rule,
                    &field(&format!("defaultConstraints[{index}]")),
                    review,
                )?;
            }
            profile.default_spread = Some(constraints);
        }
        _ => {
            return Err(review
                .place(&field("defaultingType"))
                .error("must be System or List"));
        }
    }
    if let Some(weight) = args.hard_pod_affinity_weight {
        review.require(
            weight <= 100,
            &field("hardPodAffinityWeight"),
            "must be at most 100",
        )?;
        profile.hard_affinity_weight = weight.into();
    }
    profile.ignore_others_preferences |= args.ignore_preferred_terms_of_existing_pods == Some(true);
    Ok(())
}

/// `None` if there are none, which leaves the default.
fn resources(
    list: Option<Vec<Weighted>>,
    most: u32,
    at: &str,
    review: &Review,
) -> Result<Option<Vec<(String, i64)>>, Error> {
    let mut all = Vec::new();
    for (index, Weighted { name, weight }) in list.into_iter().flatten().enumerate() {
        let (name, weight) = (name.unwrap_or_default(), weight.unwrap_or_default().max(1));
        review.require(
            !name.is_empty(),
            &format!("{at}[{index}].name"),
            "is needed",
        )?;
        review.require(
            weight <= most,
            &format!("{at}[{index}].weight"),
            format!("must be at most {most}"),
        )?;
        all.push((name, weight.into()));
    }
    Ok((!all.is_empty()).then_some(all))
}

fn check_affinity(affinity: &NodeAffinity, at: &str, review: &Review) -> Result<(), Error> {
    let preferred = items(&affinity.preferred_during_scheduling_ignored_during_execution);
    review.require(
        preferred
            .iter()
            .all(|term| (1..=100).contains(&term.weight)),
        at,
        "a weight must be from 1 to 100",
    )?;
    let required = affinity
        .required_during_scheduling_ignored_during_execution
        .iter();
    let terms = required
        .flat_map(|any| &any.node_selector_terms)
        .chain(preferred.iter().map(|term| &term.preference));
    for rule in terms.flat_map(|term| {
        items(&term.match_expressions)
            .iter()
            .chain(items(&term.match_fields))
    }) {
        let known =
            ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"].contains(&&*rule.operator);
        review.require(known, at, format!("{:?} is not an operator", rule.operator))?;
    }
    Ok(())
}

fn check_spread(rule: &TopologySpreadConstraint, at: &str, review: &Review) -> Result<(), Error> {
    let known = ["DoNotSchedule", "ScheduleAnyway"].contains(&&*rule.when_unsatisfiable);
    review.require(
        known,
        &format!("{at}.whenUnsatisfiable"),
        "must be DoNotSchedule or ScheduleAnyway",
    )?;
    review.require(
        rule.max_skew > 0,
        &format!("{at}.maxSkew"),
        "must be at least 1",
    )?;
    review.require(
        !rule.topology_key.is_empty(),
        &format!("{at}.topologyKey"),
        "is needed",
    )?;
    review.require(
        rule.label_selector.is_none(),
        &format!("{at}.labelSelector"),
        "must be left out: each pod has its own",
    )
}
