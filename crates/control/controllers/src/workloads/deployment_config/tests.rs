//! Tests of the DeploymentConfig's plans.

use serde_json::{Value, json};

use super::plan::{Inputs, Plan, Step, plan};
use super::trigger;
use super::version::{Version, new_controller};
use crate::cache::Typed;
use crate::cache::resource::{DEPLOYMENT_CONFIGS, REPLICATION_CONTROLLERS};
use crate::testing::{self, NOW, with, written};
use crate::views::Time;
use crate::views::deployment_config::DeploymentConfig;
use crate::workloads::fixtures::{describe, template};

const PHASE: &str = "openshift.io/deployment.phase";

/// It wants 4 pods of the image `a`.
fn config(changes: Value) -> Typed<DeploymentConfig> {
    let whole = json!({
        "metadata": {"name": "web", "uid": "web", "generation": 3, "labels": {"team": "x"}},
        "spec": {"replicas": 4, "template": template("a")},
    });
    testing::typed(DEPLOYMENT_CONFIGS, &with(whole, changes))
}

/// A word `PHASE:AVAILABLE/REPLICAS` for each version from 1. All have the image `a`.
fn versions(words: &str) -> Vec<Version> {
    let version = |(word, number): (&str, i64)| {
        let parts: Vec<_> = word.split([':', '/']).collect();
        let [available, replicas] = [1, 2].map(|at| parts[at].parse::<i64>().unwrap());
        let changes = json!({
            "metadata": {"creationTimestamp": NOW, "annotations": {PHASE: parts[0]}},
            "spec": {"replicas": replicas},
            "status": {"replicas": replicas, "availableReplicas": available},
        });
        let new = json!(new_controller(&config(json!({})), number).unwrap());
        let object = testing::object(REPLICATION_CONTROLLERS, &with(new, changes));
        Version::new(&object).unwrap()
    };
    words.split_whitespace().zip(1..).map(version).collect()
}

fn plan_at(now: Time, config: &Typed<DeploymentConfig>, words: &str, pods_run: bool) -> Plan {
    let versions = &versions(words);
    let inputs = Inputs {
        config,
        status: trigger::plan(config, versions, now).unwrap().status,
        versions,
        are_old_pods_running: pods_run,
    };
    plan(&inputs, now)
}

/// `VERSION=PHASE:REPLICAS` for each update, and `-VERSION` for each deletion.
fn steps(plan: &Plan) -> String {
    let word = |step: &Step| match step {
        Step::Delete(old) => old.name().replace("web", ""),
        Step::Update(update) => {
            let metadata = &update.wanted.metadata;
            let version = metadata.name.replace("web-", "");
            let phase = &metadata.annotations[PHASE];
            format!("{version}={phase}:{}", update.wanted.spec.replicas)
        }
    };
    plan.steps.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_version_starts_for_a_new_template_or_on_request() {
    let changed = |spec| json!({"spec": with(json!({"template": template("b")}), spec)});
    let triggers = |triggers| changed(json!({"triggers": triggers}));
    let both = json!([{"type": "ImageChange"}, {"type": "ConfigChange"}]);
    let hook = json!({"strategy": {"recreateParams": {"mid": {}}}});
    let custom = json!({"strategy": {"type": "Custom"}});
    let by_hand = json!({"status": {"latestVersion": 5}});
    let no_image = json!({"spec": {"template": template(" ")}});
    // Each case: the version to create and its cause, and how `Supported`'s message begins.
    for (changes, expected, unsupported) in [
        (json!({}), "", ""),
        (changed(json!({})), "web-2 ConfigChange", ""),
        (by_hand, "web-5 Manual", ""),
        (triggers(json!([])), "", ""),
        (triggers(both), "web-2 ConfigChange", "The ImageChange"),
        (changed(json!({"paused": true})), "", ""),
        (no_image, "", ""),
        (
            changed(hook),
            "",
            "The hook spec.strategy.recreateParams.mid",
        ),
        (changed(custom), "", "The Custom strategy"),
        (changed(json!({"test": true})), "", "spec.test"),
    ] {
        let case = changes.to_string();
        let plan = trigger::plan(&config(changes), &versions("Complete:4/4"), NOW).unwrap();
        let cause = plan.status.details.causes.first();
        let created = plan.create.zip(cause);
        let created = created.map(|(new, why)| format!("{} {:?}", new.metadata.name, why.r#type));
        assert_eq!(created.unwrap_or_default(), expected, "{case}");
        let condition = plan.status.conditions.get("Supported");
        assert_eq!(condition.is_none(), unsupported.is_empty(), "{case}");
        assert!(condition.is_none_or(|it| it.message.starts_with(unsupported)));
    }
}

#[test]
fn a_version_has_openshifts_labels_and_annotations() {
    let new = json!(new_controller(&config(json!({"spec": {"future": 1}})), 2).unwrap());
    let labels = json!({"app": "web", "deploymentconfig": "web", "deployment": "web-2"});
    let spec = json!({
        "replicas": 0,
        "minReadySeconds": 0,
        "selector": labels,
        "template": with(template("a"), json!({"metadata": {"labels": labels}})),
    });
    assert_eq!(new["spec"], spec);
    let name = "openshift.io/deployment-config.name";
    assert_eq!(new["metadata"]["labels"], json!({"team": "x", name: "web"}));
    let encoded = json!({
        "apiVersion": "apps.openshift.io/v1",
        "kind": "DeploymentConfig",
        "metadata": {"name": "web"},
        "spec": {"future": 1, "replicas": 4, "template": template("a")},
    });
    let annotations = json!({
        name: "web",
        PHASE: "Running",
        "openshift.io/deployment-config.latest-version": "2",
        "openshift.io/encoded-deployment-config": encoded.to_string(),
    });
    assert_eq!(new["metadata"]["annotations"], annotations);
}

#[test]
fn a_malformed_template_reaches_the_api_server_whose_refusal_is_reported() {
    let odd = json!({"containers": 1, "hostNetwork": "yes"});
    let config = config(json!({
        "spec": {"template": {"spec": odd}, "strategy": {"recreateParams": 1}},
        "status": {"replicas": "many", "details": 1, "conditions": [{"status": true}]},
    }));
    let plan = trigger::plan(&config, &[], NOW).unwrap();
    assert_eq!(json!(plan.create)["spec"]["template"]["spec"], odd);
    let error = plimsoll_api::Error::status(400, "BadRequest", "no").into();
    let update = plan.status_after_refusal(&config, &error, NOW).unwrap();
    let status = update.wanted.status;
    assert_eq!(status.latest_version, Some(0));
    let progressing = describe(&status.conditions, "Progressing");
    assert_eq!(progressing, "False ReplicationControllerCreateError");
}

#[test]
fn a_rolling_version_takes_over_and_old_ones_expire() {
    let config = config(json!({"spec": {"revisionHistoryLimit": 1}}));
    for (versions, expected) in [
        ("Running:0/0", "1=Running:4"),
        ("Pending:0/0", "1=Pending:4"),
        ("Complete:4/4 Running:0/0", "2=Running:1 1=Complete:3"),
        ("Running:4/4 Running:0/1", "1=Failed:3"),
        ("Complete:0/0 Running:4/4", "2=Complete:4"),
        ("Complete:0/0 Complete:2/2", "2=Complete:4"),
        ("Complete:0/0 Failed:0/0 Complete:4/4", "-1"),
        ("Complete:0/0 Failed:0/0 Running:0/4", ""),
        ("Complete:4/4 Failed:0/0 Failed:0/0 Failed:0/0", "-2"),
    ] {
        let plan = plan_at(NOW, &config, versions, false);
        assert_eq!(steps(&plan), expected, "{versions}");
    }
}

#[test]
fn recreate_waits_until_all_old_pods_have_stopped() {
    let config = config(json!({"spec": {"strategy": {"type": "Recreate"}}}));
    for (versions, are_old_pods_running, expected) in [
        ("Complete:0/4 Running:0/0", false, "1=Complete:0"),
        ("Complete:0/0 Running:0/0", true, ""),
        ("Complete:0/0 Running:0/0", false, "2=Running:4"),
    ] {
        let plan = plan_at(NOW, &config, versions, are_old_pods_running);
        assert_eq!(steps(&plan), expected, "{versions}");
    }
}

#[test]
fn a_rollout_that_makes_no_progress_settles_and_then_falls_back() {
    let stuck = "Complete:3/3 Running:0/2";
    let timeout = json!({"spec": {"strategy": {"rollingParams": {"timeoutSeconds": 30}}}});
    let begun = plan_at(NOW, &config(timeout), stuck, false);
    assert_eq!(begun.requeue_at, Some(NOW.plus_seconds(31)));
    let stored = written(&begun.status.unwrap());
    let expected = json!({
        "latestVersion": 2,
        "observedGeneration": 3,
        "replicas": 5,
        "updatedReplicas": 2,
        "readyReplicas": 0,
        "availableReplicas": 3,
        "unavailableReplicas": 2,
        "selector": "deploymentconfig=web",
    });
    let counts = with(stored["status"].clone(), json!({"conditions": null}));
    assert_eq!(counts, expected);

    let config = testing::typed(DEPLOYMENT_CONFIGS, &stored);
    let waiting = plan_at(NOW.plus_seconds(30), &config, stuck, false);
    assert_eq!(steps(&waiting), "");
    assert_eq!(waiting.status, None);

    let late = plan_at(NOW.plus_seconds(31), &config, stuck, false);
    assert_eq!(steps(&late), "2=Failed:0 1=Complete:4");
    let conditions = late.status.unwrap().wanted.status.conditions;
    let progressing = describe(&conditions, "Progressing");
    assert_eq!(progressing, "False ProgressDeadlineExceeded");
}
