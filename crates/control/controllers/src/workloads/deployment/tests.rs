//! Tests of the Deployment's plans. The Deployment's current template has the image `new`, and each
//! ReplicaSet is named after its image.

use serde_json::{Value, json};

use super::plan::{Step, check_selector, expired_sets, plan, sync_revision};
use super::replica_sets::{REVISION, Rollout};
use super::status;
use crate::cache::resource::{DEPLOYMENTS, REPLICA_SETS};
use crate::testing::{self, NOW, with, written};
use crate::workloads::fixtures::{describe, names, template};

const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";
const MAX: &str = "deployment.kubernetes.io/max-replicas";

/// It wants 10 pods, and may have up to 13, of which 8 must be available.
fn deployment(changes: Value) -> Value {
    let limits = json!({"maxSurge": 3, "maxUnavailable": 2});
    let whole = json!({
        "metadata": {"name": "web", "uid": "web", "generation": 4},
        "spec": {
            "replicas": 10,
            "selector": {"matchLabels": {"app": "web"}},
            "template": template("new"),
            "strategy": {"type": "RollingUpdate", "rollingUpdate": limits},
            "progressDeadlineSeconds": 600,
        },
    });
    with(whole, changes)
}

/// `sets` has a word `IMAGE:AVAILABLE/REPLICAS` for each ReplicaSet, in the order of revisions.
fn replica_sets(sets: &str) -> Vec<Value> {
    let set = |(word, revision): (&str, i64)| {
        let parts: Vec<_> = word.split([':', '/']).collect();
        let image = parts[0];
        let [available, replicas] = [1, 2].map(|at| parts[at].parse::<i64>().unwrap());
        let annotations = json!({REVISION: revision.to_string(), DESIRED: "10", MAX: "13"});
        let hash = json!({"metadata": {"labels": {"pod-template-hash": image}}});
        json!({
            "metadata": {"name": image, "uid": image, "generation": 1, "annotations": annotations},
            "spec": {"replicas": replicas, "template": with(template(image), hash)},
            "status": {
                "observedGeneration": 1,
                "replicas": replicas,
                "readyReplicas": available,
                "availableReplicas": available,
            },
        })
    };
    sets.split_whitespace().zip(1..).map(set).collect()
}

fn rollout_of(deployment: &Value, sets: &[Value]) -> Rollout {
    let object = |set| testing::object(REPLICA_SETS, set);
    let sets: Vec<_> = sets.iter().map(object).collect();
    Rollout::new(testing::typed(DEPLOYMENTS, deployment), &sets).unwrap()
}

fn rollout(spec: Value, sets: &str) -> Rollout {
    rollout_of(&deployment(json!({"spec": spec})), &replica_sets(sets))
}

/// `+N` for a set that is created with N replicas, and `NAME=N` for one that is scaled.
fn steps(rollout: &Rollout, are_old_pods_running: bool) -> String {
    let word = |step: &Step| match step {
        Step::Create(set) => format!("+{}", set.spec.replicas),
        Step::Scale(it) => format!("{}={}", it.current.object.name(), it.wanted.spec.replicas),
    };
    let steps = plan(rollout, are_old_pods_running).unwrap();
    steps.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn recreate(changes: Value) -> Value {
    let strategy = json!({"type": "Recreate", "rollingUpdate": null});
    let mut spec = changes;
    spec["strategy"] = strategy;
    spec
}

#[test]
fn a_rolling_update_keeps_within_its_limits() {
    for (case, sets, expected) in [
        ("a new Deployment", "", "+10"),
        ("a new template", "old:10/10", "+3 old=8"),
        ("room to surge", "old:8/8 new:0/3", "new=5"),
        ("waiting for new pods", "old:8/8 new:0/5", ""),
        ("new pods are available", "old:8/8 new:2/5", "old=6"),
        ("the last old pods", "old:3/3 new:8/10", "old=0"),
        ("complete", "old:0/0 new:10/10", ""),
        ("a broken rollout", "old:8/8 broken:0/5", "+0 broken=0"),
        ("the oldest first", "a:1/1 b:9/9 new:0/3", "a=0 b=8"),
        ("a rollback", "new:0/0 old:10/10", "new=3 old=8"),
        ("scaled by someone else", "new:12/12", "new=10"),
    ] {
        assert_eq!(steps(&rollout(json!({}), sets), false), expected, "{case}");
    }
}

#[test]
fn recreate_waits_until_all_old_pods_have_stopped() {
    for (case, sets, are_old_pods_running, expected) in [
        ("a new Deployment", "", false, "+10"),
        ("a new template", "a:2/2 b:8/8", true, "a=0 b=0"),
        ("old pods yet to start", "old:0/10", false, "old=0"),
        ("old pods are terminating", "old:0/0", true, ""),
        ("old pods are gone", "old:0/0", false, "+10"),
        ("a rollback", "new:0/0 old:0/0", false, "new=10"),
    ] {
        let rollout = rollout(recreate(json!({})), sets);
        assert_eq!(steps(&rollout, are_old_pods_running), expected, "{case}");
    }
    let mut unobserved = replica_sets("old:0/0");
    unobserved[0]["metadata"]["generation"] = json!(2);
    let deployment = deployment(json!({"spec": recreate(json!({}))}));
    assert_eq!(steps(&rollout_of(&deployment, &unobserved), false), "");
}

#[test]
fn scaling_and_pausing_take_the_rollout_no_further() {
    let scaled = |replicas| json!({"replicas": replicas});
    let paused = || json!({"paused": true});
    let midway = "old:8/8 new:0/5";
    for (case, spec, sets, expected) in [
        ("up", scaled(20), "old:0/0 new:10/10", "new=20"),
        ("down", scaled(0), "new:10/10", "new=0"),
        ("with a new template", scaled(20), "old:10/10", "old=20"),
        ("up in proportion", scaled(30), midway, "old=20 new=13"),
        ("down in proportion", scaled(5), midway, "old=5 new=3"),
        ("to zero with no surge", scaled(0), midway, "old=0 new=0"),
        ("in Recreate", recreate(scaled(5)), midway, "old=8 new=5"),
        ("paused before the first set", paused(), "", ""),
        ("paused with a new template", paused(), "old:10/10", ""),
        ("paused midway", paused(), "old:8/8 new:5/5", ""),
        ("paused at the end", paused(), "old:3/3 new:10/10", "old=0"),
        ("paused and empty", paused(), "new:0/0 old:0/0", "new=10"),
        ("paused without a new set", paused(), "a:0/0 b:0/0", "b=10"),
    ] {
        assert_eq!(steps(&rollout(spec, sets), false), expected, "{case}");
    }
}

fn new_set(changes: Value) -> Value {
    let rollout = rollout_of(&deployment(changes), &replica_sets("old:10/10"));
    json!(rollout.make_new_set(3).unwrap())
}

#[test]
fn a_new_set_has_the_whole_template_and_the_deployments_annotations() {
    let last_applied = "kubectl.kubernetes.io/last-applied-configuration";
    let expression = json!([{"key": "app", "operator": "Exists"}]);
    let set = new_set(json!({
        "metadata": {"annotations": {"cause": "test", last_applied: "{}", REVISION: "9"}},
        "spec": {
            "minReadySeconds": 7,
            "selector": {"matchExpressions": expression},
            "template": {"spec": {"future": true}},
        },
    }));
    let labels = json!({"app": "web", "pod-template-hash": "kbnrwlqn87"});
    assert_eq!(set["metadata"]["labels"], labels);
    assert_eq!(set["metadata"]["ownerReferences"][0]["uid"], "web");
    let annotations = json!({"cause": "test", REVISION: "2", DESIRED: "10", MAX: "13"});
    assert_eq!(set["metadata"]["annotations"], annotations);
    let template_changes = json!({"metadata": {"labels": labels}, "spec": {"future": true}});
    let spec = json!({
        "replicas": 3,
        "minReadySeconds": 7,
        "selector": {"matchLabels": labels, "matchExpressions": expression},
        "template": with(template("new"), template_changes),
    });
    assert_eq!(set["spec"], spec);
}

/// Leaders of different releases must choose the same names, so these may never change.
#[test]
fn a_new_sets_name_follows_from_its_template() {
    let labeled = |labels| json!({"spec": {"template": {"metadata": {"labels": labels}}}});
    for (changes, expected) in [
        (json!({}), "web-xwsf7mtv9r"),
        (labeled(json!({"pod-template-hash": "x"})), "web-xwsf7mtv9r"),
        (labeled(Value::Null), "web-n5s8h4j9dr"),
        (json!({"status": {"collisionCount": 1}}), "web-84qrz4xvpl"),
    ] {
        assert_eq!(new_set(changes)["metadata"]["name"], expected);
    }
    let long = new_set(json!({"metadata": {"name": "a".repeat(253)}}));
    assert_eq!(long["metadata"]["name"].as_str().unwrap().len(), 253);
}

#[test]
fn a_rollback_makes_an_old_set_the_latest_revision() {
    assert_eq!(sync_revision(&rollout(json!({}), "a:0/0 new:1/1")), None);
    assert_eq!(sync_revision(&rollout(json!({}), "a:1/1")), None);

    let history = "deployment.kubernetes.io/revision-history";
    let mut sets = replica_sets("new:0/0 a:0/0 b:10/10");
    sets[0]["metadata"]["annotations"][history] = json!("0");
    let mut rollout = rollout_of(&deployment(json!({})), &sets);
    let stored = written(&sync_revision(&rollout).unwrap());
    assert_eq!(stored["metadata"]["annotations"][REVISION], "4");
    assert_eq!(stored["metadata"]["annotations"][history], "0,1");
    let event = rollout.record_update(&testing::object(REPLICA_SETS, &stored));
    assert_eq!(event.unwrap(), None);
    assert!(rollout.has_begun);
    assert_eq!(sync_revision(&rollout), None);
}

#[test]
fn each_change_of_size_is_an_event() {
    let mut rollout = rollout(json!({}), "old:10/10");
    let sets = replica_sets("old:8/8 new:0/3");
    let [old, new] = [0, 1].map(|at| testing::object(REPLICA_SETS, &sets[at]));
    let event = rollout.record_update(&old).unwrap().unwrap();
    assert_eq!(event.message, "Scaled down replica set old from 10 to 8");
    assert!(!rollout.has_begun);
    let event = rollout.record_creation(&new).unwrap().unwrap();
    assert_eq!(event.message, "Scaled up replica set new from 0 to 3");
    assert!(rollout.has_begun);
}

#[test]
fn empty_old_sets_expire_once_the_rollout_is_complete_or_paused() {
    let keeping = |limit| json!({"revisionHistoryLimit": limit});
    let paused = json!({"revisionHistoryLimit": 0, "paused": true});
    let complete = "a:0/0 b:0/0 c:0/0 new:10/10";
    for (case, spec, sets, expected) in [
        ("the default limit", json!({}), complete, ""),
        ("the oldest go", keeping(1), complete, "a b"),
        ("no history", keeping(0), complete, "a b c"),
        ("under way", keeping(0), "a:0/0 new:9/10", ""),
        ("paused", paused, "a:0/0 b:5/5 new:0/0", "a"),
    ] {
        let expired = expired_sets(&rollout(spec, sets));
        assert_eq!(names(&expired), expected, "{case}");
    }
}

#[test]
fn an_empty_selector_is_refused() {
    let check = |changes| check_selector(&testing::object(DEPLOYMENTS, &deployment(changes)));
    assert_eq!(check(json!({})), None);
    let empty = json!({"spec": {"selector": {"matchLabels": null}}});
    assert_eq!(check(empty).unwrap().reason, "SelectingAll");
}

/// A Deployment whose status was written `age` seconds ago, when its sets were `old:8/8 new:0/5`.
fn midway(status_and_reason: &str, age: i64, spec: &Value) -> Value {
    let (status, reason) = status_and_reason.split_once(' ').unwrap();
    let condition = json!({
        "type": "Progressing",
        "status": status,
        "reason": reason,
        "lastUpdateTime": NOW.plus_seconds(-age),
    });
    let status = json!({
        "replicas": 13,
        "updatedReplicas": 5,
        "readyReplicas": 8,
        "availableReplicas": 8,
        "conditions": [condition],
    });
    deployment(json!({"spec": spec, "status": status}))
}

#[test]
fn progress_is_reported_and_has_a_deadline() {
    const UPDATED: &str = "True ReplicaSetUpdated";
    const COMPLETE: &str = "True NewReplicaSetAvailable";
    const LATE: &str = "False ProgressDeadlineExceeded";
    const PAUSED: &str = "Unknown DeploymentPaused";
    const RESUMED: &str = "Unknown DeploymentResumed";
    let stuck = "old:8/8 new:0/5";
    let moving = "old:8/8 new:1/5";
    let usual = &json!({});
    let paused = &json!({"paused": true});
    let endless = &json!({"progressDeadlineSeconds": i32::MAX});
    // Each case: the condition and its age, the spec and the sets; then the new condition, and the
    // seconds until a requeue.
    for (before, age, spec, sets, after, requeue) in [
        (UPDATED, 100, usual, stuck, UPDATED, Some(501)),
        (UPDATED, 600, usual, stuck, UPDATED, Some(1)),
        (UPDATED, 601, usual, stuck, LATE, None),
        (UPDATED, 601, usual, moving, UPDATED, Some(601)),
        (UPDATED, 601, usual, "new:10/10", COMPLETE, None),
        (UPDATED, 601, paused, stuck, PAUSED, None),
        (UPDATED, 601, endless, stuck, "", None),
        (LATE, 0, usual, stuck, LATE, None),
        (LATE, 0, usual, moving, UPDATED, Some(601)),
        (LATE, 0, paused, stuck, LATE, None),
        (PAUSED, 9000, usual, stuck, RESUMED, Some(601)),
        (COMPLETE, 9000, usual, "new:3/10", COMPLETE, None),
        (COMPLETE, 9000, usual, stuck, UPDATED, Some(601)),
    ] {
        let case = format!("{before}, {age} s, {spec}, {sets}");
        let rollout = rollout_of(&midway(before, age, spec), &replica_sets(sets));
        let planned = status::plan(&rollout, NOW);
        let conditions = planned.update.unwrap().wanted.status.conditions;
        assert_eq!(describe(&conditions, "Progressing"), after, "{case}");
        let requeue_in = planned.requeue_at.map(|time| time.seconds_since(NOW));
        assert_eq!(requeue_in, requeue, "{case}");
    }
}

#[test]
fn the_status_adds_up_the_sets_and_then_settles() {
    let mut sets = replica_sets("old:6/8 new:1/5");
    let failure = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"});
    sets[1]["status"]["conditions"] = json!([failure]);
    let planned = status::plan(&rollout_of(&deployment(json!({})), &sets), NOW);
    let update = planned.update.unwrap();
    let conditions = &update.wanted.status.conditions;
    let available = describe(conditions, "Available");
    assert_eq!(available, "False MinimumReplicasUnavailable");
    assert_eq!(describe(conditions, "ReplicaFailure"), "True FailedCreate");

    let stored = written(&update);
    assert_eq!(stored["metadata"]["annotations"][REVISION], "2");
    let counts = with(stored["status"].clone(), json!({"conditions": null}));
    let expected = json!({
        "observedGeneration": 4,
        "replicas": 13,
        "updatedReplicas": 5,
        "readyReplicas": 7,
        "availableReplicas": 7,
        "unavailableReplicas": 6,
    });
    assert_eq!(counts, expected);
    let later = status::plan(&rollout_of(&stored, &sets), NOW.plus_seconds(5));
    assert_eq!(later.update, None);
}

#[test]
fn the_status_tells_why_there_is_no_new_set() {
    let status_of = |rollout: &Rollout| status::plan(rollout, NOW).update.unwrap().wanted.status;
    let mut collided = rollout(json!({}), "");
    collided.has_hash_collision = true;
    assert_eq!(status_of(&collided).collision_count, 1);

    let mut refused = rollout(json!({}), "");
    let error = plimsoll_api::Error::status(403, "Forbidden", "no quota").into();
    let event = refused.record_refusal(&refused.make_new_set(10).unwrap(), &error);
    let conditions = status_of(&refused).conditions;
    let progressing = describe(&conditions, "Progressing");
    assert_eq!(progressing, "False ReplicaSetCreateError");
    let message = format!("Failed to create new replica set \"web-xwsf7mtv9r\": {error}");
    assert_eq!(event.message, message);
}

#[test]
fn a_new_surge_rewrites_no_set_that_keeps_its_size() {
    let surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 5}}});
    assert_eq!(steps(&rollout(surge, "new:10/10"), false), "");
}

#[test]
fn a_new_set_without_pods_is_reported_as_created() {
    let mut rollout = rollout(json!({}), "");
    let mut set = replica_sets("new:0/10").remove(0);
    set["status"] = json!({});
    rollout
        .record_creation(&testing::object(REPLICA_SETS, &set))
        .unwrap();
    let status = status::plan(&rollout, NOW).update.unwrap().wanted.status;
    assert_eq!(
        describe(&status.conditions, "Progressing"),
        "True NewReplicaSetCreated"
    );
}

#[test]
fn no_set_expires_while_recreate_waits_for_its_pods() {
    let spec = recreate(json!({"replicas": 0, "revisionHistoryLimit": 0}));
    assert!(expired_sets(&rollout(spec, "old:0/0")).is_empty());
}

#[test]
fn terminating_replicas_are_summed_once_every_observed_set_reports_them() {
    let reported = |count| json!({"terminatingReplicas": count});
    let unobserved = json!({"observedGeneration": null});
    for (old, new, expected) in [
        (reported(2), reported(1), Some(3)),
        (reported(2), unobserved, Some(2)),
        (json!({}), reported(1), None),
    ] {
        let mut sets = replica_sets("old:0/0 new:10/10");
        let settled = status::plan(&rollout_of(&deployment(json!({})), &sets), NOW);
        let settled = written(&settled.update.unwrap());
        sets[0] = with(sets[0].take(), json!({"status": old}));
        sets[1] = with(sets[1].take(), json!({"status": new}));
        let update = status::plan(&rollout_of(&settled, &sets), NOW).update;
        let sum = update.map(|it| it.wanted.status.terminating_replicas);
        assert_eq!(sum, expected.map(Some));
    }
}

#[test]
fn a_count_of_terminating_replicas_that_the_server_dropped_is_not_written_again() {
    let paused = deployment(json!({"spec": {"paused": true}}));
    let sent = written(&status::plan(&rollout_of(&paused, &[]), NOW).update.unwrap());
    assert_eq!(sent["status"]["terminatingReplicas"], 0);
    let stored = with(sent, json!({"status": {"terminatingReplicas": null}}));
    assert_eq!(status::plan(&rollout_of(&stored, &[]), NOW).update, None);
}
