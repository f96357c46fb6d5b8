//! Tests the status of pods that never got to run all their containers.

use plimsoll_model::Uid;
use serde_json::{Value, from_value, json};

use super::{StatusInputs, build_status, waiting::waiting_reasons};
use crate::pod::{
    adopt,
    api_status::ApiStatus,
    desired::{KillRequest, PendingReason},
    model::Model,
    observed::ContainerRunState,
};

fn container(name: &str) -> Value {
    json!({"name": name, "image": "app:1", "resources": {"requests": {"cpu": "1"}}})
}

fn status(model: &Model) -> Value {
    status_after(model, json!({"phase": "Pending", "qosClass": "Burstable"}))
}

fn status_after(model: &Model, previous: Value) -> Value {
    let api_status = ApiStatus {
        uid: Uid::new("pod"),
        resource_version: "1".into(),
        status: from_value(previous).unwrap(),
    };
    json!(build_status(&StatusInputs {
        state: &model.state,
        previous: &api_status.status,
        api_status: Some(&api_status),
        waiting: &waiting_reasons(&model.state, &Default::default(), model.now).reasons,
        resize_error: None,
        addresses: Default::default(),
        runtime_name: "test",
        has_recursive_read_only: false,
        now: model.wall_time,
    }))
}

fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().unwrap().iter();
    conditions.find(|own| own["type"] == kind).unwrap()
}

#[test]
fn a_rejected_pod_shows_only_why() {
    let mut model = Model::new(json!({"containers": [container("a")]}));
    model.state.desired.admitted = false;
    model.state.desired.kill = Some(KillRequest {
        reason: "OutOfcpu".into(),
        message: "no room".into(),
        grace_period: None,
        is_disruption: false,
    });
    assert_eq!(
        status(&model),
        json!({"phase": "Pending", "qosClass": "Burstable"})
    );
    model.settle();
    let expected = json!({
        "phase": "Failed", "reason": "OutOfcpu", "message": "no room", "qosClass": "Burstable",
        "startTime": "1970-01-01T00:16:40Z",
    });
    assert_eq!(status(&model), expected);
}

#[test]
fn only_a_container_that_has_run_shows_resources() {
    let spec = json!({"initContainers": [container("first")], "containers": [container("a")]});
    let mut model = Model::new(spec);
    model.settle();
    let status = status(&model);
    assert_eq!(
        status["initContainerStatuses"][0]["allocatedResources"],
        json!({"cpu": "1"})
    );
    assert_eq!(
        status["containerStatuses"][0]["allocatedResources"],
        Value::Null
    );
}

#[test]
fn the_containers_whose_turn_never_came_still_wait_after_a_deletion() {
    let init_containers = [container("first"), container("second")];
    let mut model =
        Model::new(json!({"initContainers": init_containers, "containers": [container("a")]}));
    model.volumes_work = false;
    model.settle();
    model.delete().settle();
    let status = status(&model);
    let init = &status["initContainerStatuses"];
    assert_eq!(status["phase"], "Failed");
    assert_eq!(
        init[0]["state"]["terminated"]["reason"],
        "ContainerStatusUnknown"
    );
    for waiting in [&init[1], &status["containerStatuses"][0]] {
        assert_eq!(waiting["state"]["waiting"]["reason"], "PodInitializing");
    }
    assert_eq!(condition(&status, "Ready")["reason"], "ContainersNotReady");
}

#[test]
fn an_init_container_that_exits_with_0_on_its_deletion_has_not_initialised_the_pod() {
    let spec = json!({"initContainers": [container("first")], "containers": [container("a")]});
    let mut model = Model::new(spec);
    model.settle();
    model.delete().settle();
    model.exit("first0", 0);
    let state = &status(&model)["containerStatuses"][0]["state"];
    assert_eq!(state["waiting"]["reason"], "PodInitializing");
}

#[test]
fn a_run_that_failed_to_start_shows_the_start_of_1970() {
    let mut model = Model::new(json!({"restartPolicy": "Never", "containers": [container("a")]}));
    model.settle();
    let run = model.exit("a0", 128).run("a0");
    run.started_at = None;
    run.tracked.start_answered = true;
    let end = &status(&model)["containerStatuses"][0]["state"]["terminated"];
    assert_eq!(end["startedAt"], "1970-01-01T00:00:00Z");
}

#[test]
fn a_container_shows_the_limit_that_it_has_from_its_pod() {
    let limited = json!({"name": "a", "resources": {"limits": {"memory": "1Gi"}}});
    let mut model =
        Model::new(json!({"containers": [limited], "resources": {"limits": {"cpu": "2"}}}));
    model.settle();
    let reported = status(&model);
    let shown = &reported["containerStatuses"][0]["resources"];
    assert_eq!(*shown, json!({"limits": {"cpu": "2", "memory": "1Gi"}}));

    // A restarted agent doesn't take that for a resize.
    let state = &mut model.state;
    adopt::mark_adopted(&mut state.observed);
    adopt::restore(
        &mut state.observed,
        &state.desired.pod,
        &from_value(reported).unwrap(),
    );
    assert_eq!(model.settle(), "");
}

#[test]
fn a_container_that_never_started_still_says_why_after_the_deadline() {
    let init_containers = [container("first"), container("second")];
    let mut model = Model::new(json!({
        "activeDeadlineSeconds": 1, "initContainers": init_containers,
        "containers": [container("a")],
    }));
    model.settle();
    model.wait(2).settle();
    let state = json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}});
    let status = status_after(
        &model,
        json!({"initContainerStatuses": [{"name": "second", "state": state}]}),
    );
    assert_eq!(status["reason"], "DeadlineExceeded");
    assert_eq!(status["initContainerStatuses"][1]["state"], state);
}

#[test]
fn a_resize_that_waits_has_a_probe_time_and_ends_with_the_pod() {
    let mut model = Model::new(json!({"containers": [container("a")]}));
    model.state.desired.resize_pending = Some(PendingReason {
        reason: "Deferred",
        message: "no room".into(),
    });
    let waiting = status(&model);
    assert_eq!(
        condition(&waiting, "PodResizePending")["lastProbeTime"],
        "1970-01-01T00:16:40Z"
    );
    assert_eq!(condition(&waiting, "Ready")["lastProbeTime"], Value::Null);
    model.delete().settle();
    assert!(!status(&model).to_string().contains("PodResizePending"));
}

#[test]
fn a_sidecar_shows_its_back_off_only_where_an_init_container_would() {
    for (policy, code, state) in [
        ("Always", 0, "terminated"),
        ("Never", 1, "terminated"),
        ("Always", 1, "waiting"),
    ] {
        let sidecar = json!({"name": "side", "image": "app:1", "restartPolicy": "Always"});
        let mut model = Model::new(json!({
            "restartPolicy": policy, "initContainers": [sidecar], "containers": [container("a")],
        }));
        model.settle();
        model.exit("side0", code).settle();
        model.exit("side1", code).settle();
        assert!(status(&model)["initContainerStatuses"][0]["state"][state].is_object());
    }
}

#[test]
fn a_message_is_cut_to_its_share_of_the_pod_as_it_is_now() {
    let containers = ["a", "b", "c", "d"].map(container);
    let mut model = Model::new(json!({"restartPolicy": "Never", "containers": containers}));
    model.settle();
    if let ContainerRunState::Exited(exit) = &mut model.exit("a0", 1).run("a0").state {
        exit.message = "x".repeat(4096);
    }
    let end = &status(&model)["containerStatuses"][0]["state"]["terminated"];
    assert_eq!(end["message"], "x".repeat(3072));
}

#[test]
fn a_sidecar_whose_post_start_hook_failed_has_not_initialised_the_pod() {
    let sidecar = json!({
        "name": "side", "image": "app:1", "restartPolicy": "Always",
        "lifecycle": {"postStart": {"exec": {}}},
    });
    let mut model =
        Model::new(json!({"initContainers": [sidecar], "containers": [container("a")]}));
    while model.step().unwrap() != ["side0"] {}
    model.run("side0").tracked.post_start_failed();
    model.delete().settle();
    let state = &status(&model)["containerStatuses"][0]["state"];
    assert_eq!(state["waiting"]["reason"], "PodInitializing");
}
