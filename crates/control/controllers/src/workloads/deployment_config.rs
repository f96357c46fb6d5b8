//! OpenShift's DeploymentConfigs: a ReplicationController for each version. The rollout runs here,
//! not in a deployer pod.

use super::deployment::status::{count, has_progressed, update_condition};
use super::rollout::{Bounds, Set, grow, shrink};
use super::{ownership, template};
use crate::engine::*;

const NAME: &str = "openshift.io/deployment-config.name";
const VERSION: &str = "openshift.io/deployment-config.latest-version";
const ENCODED: &str = "openshift.io/encoded-deployment-config";
const PHASE: &str = "openshift.io/deployment.phase";

pub fn start(cx: &Rc<Context>) {
    cx.follow(DEPLOYMENT_CONFIGS);
    cx.follow_owned(REPLICATION_CONTROLLERS, DEPLOYMENT_CONFIGS);
    cx.on(REPLICATION_CONTROLLERS, |cx, change| {
        if change.object.controller().is_none() && !change.object.label(NAME).is_empty() {
            cx.wake(change.object.key.beside(change.object.label(NAME)));
        }
    });
    cx.on(PODS, |cx, change| {
        let name = change.object.label("deploymentconfig");
        if !name.is_empty() && change.new.is_none_or(|pod| pod.pod().phase.has_ended()) {
            cx.wake(change.object.key.beside(name));
        }
    });
    cx.reconcile(DEPLOYMENT_CONFIGS, reconcile);
}

/// One version's ReplicationController, with what it is to become.
struct Version {
    object: Rc<Object>,
    whole: Value,
    number: i64,
    size: i64,
    phase: String,
}

impl Version {
    fn new(object: Rc<Object>) -> Self {
        let whole = object.json();
        let notes = &whole["metadata"]["annotations"];
        Self {
            number: notes[VERSION].int(),
            size: whole["spec"]["replicas"].int(),
            phase: notes[PHASE].text().into(),
            object,
            whole,
        }
    }

    fn has_ended(&self) -> bool {
        ["Complete", "Failed"].contains(&&*self.phase)
    }

    fn is_idle(&self) -> bool {
        self.size == 0 && self.object.deleted.is_none()
    }

    /// As it was in the DeploymentConfig. The API server fills in defaults in the
    /// ReplicationController's own.
    fn template(&self) -> Value {
        let encoded = self.whole["metadata"]["annotations"][ENCODED].text();
        let config: Value = serde_json::from_slice(encoded.as_bytes()).unwrap_or_default();
        config["spec"]["template"].clone()
    }
}

/// The field that we can't honour, and whether it would be unsafe to roll out regardless.
fn unsupported(spec: &Value) -> Option<(String, bool)> {
    let strategy = &spec["strategy"];
    let mut hooks = ["rollingParams", "recreateParams"]
        .into_iter()
        .flat_map(|it| ["pre", "mid", "post"].map(|hook| (it, hook)));
    if let Some((params, hook)) = hooks.find(|(params, hook)| !strategy[params][hook].is_null()) {
        Some((format!("The hook spec.strategy.{params}.{hook}"), true))
    } else if strategy["type"] == "Custom" || !strategy["customParams"].is_null() {
        Some(("The Custom strategy".into(), true))
    } else if spec["test"] == true {
        Some(("spec.test".into(), true))
    } else {
        spec["triggers"]
            .items()
            .iter()
            .any(|it| it["type"] == "ImageChange")
            .then(|| ("The ImageChange trigger".into(), false))
    }
}

async fn reconcile(cx: &Context, config: &Rc<Object>) -> Outcome {
    if config.deleted.is_some() {
        return Ok(());
    }
    let whole = config.json();
    ownership::adopt(
        cx,
        config,
        REPLICATION_CONTROLLERS,
        &|it| it.label(NAME) == config.name(),
        &[],
    )
    .await?;
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    let mut versions: Vec<_> = ownership::controlled(cx, config, REPLICATION_CONTROLLERS)
        .into_iter()
        .map(Version::new)
        .collect();
    versions.sort_by_key(|version| version.number);
    let lack = unsupported(spec);
    match &lack {
        Some((what, stops)) => {
            let message = format!(
                "{what} is not supported{}.",
                if *stops {
                    ", so nothing is rolled out"
                } else {
                    ""
                }
            );
            update_condition(
                &mut status,
                ["Supported", "False", "Unsupported", &message],
                false,
            );
            set_condition(&mut status, "Supported", "False", "Unsupported", &message);
        }
        None => status["conditions"].retain(|condition| condition["type"] != "Supported"),
    }
    let has_images = spec["template"]["spec"]["containers"]
        .items()
        .iter()
        .all(|it| !it["image"].text().trim().is_empty());
    let may_roll = spec["paused"] != true && has_images && lack.is_none_or(|(_, stops)| !stops);
    let newest = versions.last().map_or(0, |version| version.number);
    let is_triggered = (spec["triggers"].is_null()
        || spec["triggers"]
            .items()
            .iter()
            .any(|it| it["type"] == "ConfigChange"))
        && versions
            .last()
            .is_none_or(|version| !template::is_same(&version.template(), &spec["template"]));
    let latest = status["latestVersion"]
        .int()
        .max(newest.saturating_add((may_roll && is_triggered).into()));
    status["latestVersion"] = json!(latest);
    if may_roll && latest > newest {
        match cx
            .create(
                REPLICATION_CONTROLLERS,
                &config.key.namespace,
                &render(config, spec, latest),
            )
            .await
        {
            Ok(created) => versions.push(Version::new(created)),
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                update_condition(
                    &mut status,
                    [
                        "Progressing",
                        "False",
                        "ReplicationControllerCreateError",
                        &error.to_string(),
                    ],
                    false,
                );
                status["latestVersion"] = whole["status"]["latestVersion"].int().into();
                return cx.put_status(config, whole, status).await.and(Err(error));
            }
            Err(error) => return Err(error),
        }
        status["details"] =
            json!({"causes": [{"type": if is_triggered { "ConfigChange" } else { "Manual" }}]});
    }
    let sets: Vec<_> = versions.iter().map(|version| &version.whole).collect();
    count(&mut status, &sets, sets.last().copied());
    let bounds = bounds(spec);
    if latest > whole["status"]["latestVersion"].int() || has_progressed(&whole["status"], &status)
    {
        versions.last().filter(|it| !it.has_ended()).inspect(|it| {
            progress(
                &mut status,
                it,
                "True",
                "ReplicationControllerUpdated",
                "is progressing",
            )
        });
    }
    plan(cx, config, spec, &mut status, &mut versions);
    apply(cx, spec, &versions).await?;
    let available = status["availableReplicas"].int();
    let condition = match available > 0 && available >= bounds.fewest_available() {
        true => [
            "Available",
            "True",
            "MinimumReplicasAvailable",
            "Deployment config has minimum availability.",
        ],
        false => [
            "Available",
            "False",
            "MinimumReplicasUnavailable",
            "Deployment config does not have minimum availability.",
        ],
    };
    update_condition(&mut status, condition, false);
    status["observedGeneration"] = json!(config.generation);
    status["selector"] = json!(format!("deploymentconfig={}", config.name()));
    cx.put_status(config, whole, status).await
}

fn bounds(spec: &Value) -> Bounds {
    let or_quarter = |field: &str| {
        Some(&spec["strategy"]["rollingParams"][field])
            .filter(|it| !it.is_null())
            .map_or(json!("25%"), Value::clone)
    };
    match spec["strategy"]["type"].text() {
        "Recreate" => Bounds::exact(spec["replicas"].int()),
        _ => Bounds::rolling(
            spec["replicas"].int(),
            &or_quarter("maxSurge"),
            &or_quarter("maxUnavailable"),
        ),
    }
}

fn progress(status: &mut Value, version: &Version, state: &str, reason: &str, words: &str) {
    let message = format!("replication controller {:?} {words}", version.object.name());
    update_condition(
        status,
        ["Progressing", state, reason, &message],
        !version.has_ended(),
    );
}

/// Sets each version's next size and phase.
fn plan(cx: &Context, config: &Object, spec: &Value, status: &mut Value, versions: &mut [Version]) {
    let Some((newest, older)) = versions.split_last_mut() else {
        return;
    };
    let (bounds, is_recreate) = (bounds(spec), spec["strategy"]["type"] == "Recreate");
    older
        .iter_mut()
        .filter(|it| !it.has_ended())
        .for_each(|cancelled| cancelled.phase = "Failed".into());
    if !newest.has_ended() {
        let (new, old): (_, Vec<_>) = (
            Set::of(&newest.whole),
            older.iter().map(|it| Set::of(&it.whole)).collect(),
        );
        let limit = spec["strategy"][if is_recreate {
            "recreateParams"
        } else {
            "rollingParams"
        }]["timeoutSeconds"]
            .int_or(600);
        let deadline = status.condition("Progressing")["lastUpdateTime"]
            .time()
            .unwrap_or(newest.object.created)
            .saturating_add(limit);
        if new.available == bounds.wanted && old.iter().all(|set| set.size == 0) {
            newest.phase = "Complete".into();
        } else if now() > deadline {
            newest.phase = "Failed".into();
        } else {
            cx.wake_at(&config.key, deadline.saturating_add(1));
            let waits = is_recreate
                && !older
                    .iter()
                    .all(|it| it.size == 0 && !ownership::has_running_pods(cx, &it.object));
            newest.size = if waits { 0 } else { grow(bounds, new, &old) };
            older
                .iter_mut()
                .zip(shrink(bounds, new, &old))
                .for_each(|(it, size)| it.size = if is_recreate { 0 } else { size });
            return;
        }
    }
    match &*newest.phase {
        "Complete" => progress(
            status,
            newest,
            "True",
            "NewReplicationControllerAvailable",
            "successfully rolled out",
        ),
        _ => progress(
            status,
            newest,
            "False",
            "ProgressDeadlineExceeded",
            "has failed progressing",
        ),
    }
    // This is also how a failed rollout falls back.
    let serving = versions
        .iter()
        .rposition(|version| version.phase == "Complete");
    versions.iter_mut().enumerate().for_each(|(index, it)| {
        it.size = if Some(index) == serving {
            bounds.wanted
        } else {
            0
        }
    });
}

async fn apply(cx: &Context, spec: &Value, versions: &[Version]) -> Outcome {
    let kept_from = versions
        .len()
        .saturating_sub(1)
        .saturating_sub(spec["revisionHistoryLimit"].int_or(10).max(0) as usize);
    // A failed rollout falls back on this one, which must stay even while it is scaled to zero.
    let fallback = versions
        .iter()
        .rposition(|version| version.phase == "Complete");
    let is_settled = versions.last().is_some_and(Version::has_ended);
    for (index, version) in versions.iter().enumerate().rev() {
        let mut edited = version.whole.clone();
        (
            edited["spec"]["replicas"],
            edited["metadata"]["annotations"][PHASE],
        ) = (json!(version.size), json!(version.phase));
        if edited != version.whole {
            cx.put(&version.object, "", &edited).await?;
        } else if is_settled && index < kept_from && Some(index) != fallback && version.is_idle() {
            cx.delete_unchanged(&version.object, Propagation::Background)
                .await?;
        }
    }
    Ok(())
}

fn render(config: &Object, spec: &Value, number: i64) -> Value {
    let (name, mut template) = (
        format!("{}-{number}", config.name()),
        spec["template"].clone(),
    );
    let mut selector = Some(&spec["selector"])
        .filter(|it| it.entries().next().is_some())
        .unwrap_or(&template["metadata"]["labels"])
        .clone();
    for labels in [&mut selector, &mut template["metadata"]["labels"]] {
        (labels["deploymentconfig"], labels["deployment"]) = (json!(config.name()), json!(name));
    }
    let mut labels = json!(*config.labels);
    labels[NAME] = json!(config.name());
    let encoded = json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": config.name()}, "spec": spec});
    let annotations = json!({NAME: config.name(), VERSION: number.to_string(), ENCODED: encoded.to_string(), PHASE: "Running"});
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": annotations, "ownerReferences": [config.as_owner()]},
        "spec": {"replicas": 0, "minReadySeconds": spec["minReadySeconds"].int(), "selector": selector, "template": template},
    })
}
