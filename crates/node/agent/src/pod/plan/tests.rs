//! Tests the plan against a model of the runtime.

use std::time::Duration;

use plimsoll_model::{PodPhase, Uid};
use plimsoll_node_pod::annotations::CONFIG_SOURCE;
use plimsoll_node_volumes::PodVolumeStatus;
use serde_json::{Value, from_value, json};

use super::{DEADLINE_EXCEEDED, VolumeAction, plan_volumes, should_delete_from_api};
use crate::pod::{
    action::Action,
    adopt,
    api_status::ApiStatus,
    desired::KillRequest,
    model::Model,
    observed::{ContainerRunState, Exit, Unhealthy},
    probes::ProbeKind,
    state::{TerminationStage, VolumeState, VolumeTaskState},
};

const STOPS_AND_RELEASES: &str = "stop a0, stop sandbox0, release";

fn container(name: &str) -> Value {
    json!({"name": name, "image": "app:1"})
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object[field] = value;
    object
}

fn sidecar(name: &str) -> Value {
    with(container(name), "restartPolicy", json!("Always"))
}

/// A pod with these fields in its spec, whose one container `a` runs.
fn running(spec: Value) -> Model {
    let mut model = Model::new(with(spec, "containers", json!([container("a")])));
    model.settle();
    model
}

fn api_status(status: Value) -> Option<ApiStatus> {
    Some(ApiStatus {
        uid: Uid::new("pod"),
        resource_version: "1".into(),
        status: from_value(status).unwrap(),
    })
}

fn disruption(reason: &str, grace_seconds: Option<u64>) -> Option<KillRequest> {
    Some(KillRequest {
        reason: reason.into(),
        message: String::new(),
        grace_period: grace_seconds.map(Duration::from_secs),
        is_disruption: true,
    })
}

fn make_static(model: &mut Model) {
    model.pod_mut().metadata.annotations = Some([(CONFIG_SOURCE.into(), "file".into())].into());
}

/// The reason for which the node ended the pod, if it did.
fn cause(model: &Model) -> Option<&str> {
    Some(&model.state.termination.as_ref()?.cause.as_ref()?.reason)
}

/// Records a plan without carrying it out, and returns in how many seconds it wants to run again.
fn plan_and_sleep(model: &mut Model) -> Option<u64> {
    let plan = model.plan();
    plan.record_in(&mut model.state, model.now);
    plan.wake_up.time().map(|time| (time - model.now).as_secs())
}

#[test]
fn containers_start_in_order_and_sidecars_stop_last_in_reverse() {
    let sleep = json!({"sleep": {"seconds": 1}});
    let hooks = json!({"postStart": sleep, "preStop": sleep});
    let hooked = |container| with(container, "lifecycle", hooks.clone());
    let mut model = Model::new(json!({
        "initContainers": [hooked(sidecar("s")), container("i"), sidecar("t")],
        "containers": [hooked(container("a")), container("b")],
    }));
    assert_eq!(model.settle(), "sandbox0, s0, postStart s0, i0");
    assert_eq!(model.exit("i0", 0).settle(), "t0, a0, postStart a0, b0");
    assert_eq!(
        model.delete().settle(),
        "preStop a0 + preStop s0 + stop b0, stop a0, stop t0, stop s0, stop sandbox0, release"
    );
}

#[test]
fn a_sidecar_that_crashes_later_holds_up_nothing() {
    let probed = with(sidecar("s"), "startupProbe", json!({"exec": {}}));
    let mut model = Model::new(json!({
        "initContainers": [probed, container("i")],
        "containers": [container("a")],
    }));
    assert_eq!(model.settle(), "sandbox0, s0");
    model
        .state
        .record_probe_result("s0", ProbeKind::Startup, true);
    assert_eq!(model.settle(), "i0");
    assert_eq!(model.exit("s0", 1).exit("i0", 0).settle(), "a0 + s1");
}

#[test]
fn each_restart_policy() {
    let ends = "stop s0, stop sandbox0, release";
    for (policy, code, then, phase) in [
        ("Always", 0, "a1", None),
        ("OnFailure", 1, "a1", None),
        ("OnFailure", 0, ends, Some(PodPhase::Succeeded)),
        ("Never", 1, ends, Some(PodPhase::Failed)),
    ] {
        let mut model = running(json!({"restartPolicy": policy, "initContainers": [sidecar("s")]}));
        assert_eq!(model.exit("a0", code).settle(), then, "{policy} {code}");
        let lifecycle = model.state.lifecycle();
        let reached = lifecycle.is_finished().then(|| lifecycle.terminal_phase());
        assert_eq!(reached, phase, "{policy} {code}");
    }
}

#[test]
fn a_rule_comes_before_the_containers_policy_and_that_before_the_pods() {
    let rule = |operator, codes| json!([{"action": "Restart", "exitCodes": {"operator": operator, "values": codes}}]);
    let ends = "stop sandbox0, release";
    for (of_pod, own, rules, code, then) in [
        ("Never", "Always", json!([]), 0, "a1"),
        ("Always", "OnFailure", json!([]), 0, ends),
        ("Always", "Never", json!([]), 1, ends),
        ("Never", "Never", rule("In", [0, 42]), 0, "a1"),
        ("Always", "Never", rule("In", [0, 42]), 1, ends),
        ("Never", "Never", rule("NotIn", [0, 42]), 1, "a1"),
        ("Never", "OnFailure", rule("NotIn", [0, 42]), 42, "a1"),
    ] {
        let ruled = json!({"name": "a", "restartPolicy": own, "restartPolicyRules": rules});
        let mut model = Model::new(json!({"restartPolicy": of_pod, "containers": [ruled]}));
        model.settle();
        assert_eq!(model.exit("a0", code).settle(), then, "{ruled} {code}");
        if then != ends {
            assert_eq!(model.exit("a1", code).settle(), "", "it backs off");
            assert_eq!(model.wait(10).settle(), "a2, remove a0");
        }
    }
}

#[test]
fn an_init_container_that_may_not_restart_fails_a_pod_that_always_does() {
    let once = with(container("i"), "restartPolicy", json!("Never"));
    let mut model = Model::new(json!({"initContainers": [once], "containers": [container("a")]}));
    model.settle();
    assert_eq!(model.exit("i0", 1).settle(), "stop sandbox0, release");
    assert_eq!(model.state.lifecycle().terminal_phase(), PodPhase::Failed);
}

#[test]
fn what_runs_of_an_unsupported_pod_is_neither_stopped_nor_started_again() {
    let mut model = running(json!({}));
    model.state.unsupported = Some("a newer field".into());
    model.run("a0").tracked.unhealthy = Some(Unhealthy::Probe(ProbeKind::Liveness));
    assert_eq!(model.settle(), "");
    assert_eq!(model.state.volumes.task, VolumeTaskState::Running);
    assert_eq!(model.exit("a0", 1).settle(), "");
}

#[test]
fn the_back_off_doubles_to_its_cap_and_starts_over_after_a_good_run_or_a_new_image() {
    let mut model = running(json!({}));
    assert_eq!(model.exit("a0", 1).settle(), "a1");
    for (attempt, pause) in [(1, 10), (2, 20), (3, 30), (4, 30)] {
        model.exit(&format!("a{attempt}"), 1);
        assert_eq!(model.wait(pause - 1).settle(), "");
        assert_eq!(plan_and_sleep(&mut model), Some(1));
        let restart = format!("a{}, remove a{}", attempt + 1, attempt - 1);
        assert_eq!(model.wait(1).settle(), restart);
    }
    assert_eq!(model.wait(600).exit("a5", 1).settle(), "a6, remove a4");
    assert_eq!(model.exit("a6", 1).settle(), "");
    model.edit(with(container("a"), "image", json!("app:2")));
    assert_eq!(model.settle(), "a7, remove a5");
}

#[test]
fn a_container_that_we_stop_waits_only_if_its_last_crash_was_recent() {
    for (seconds, restarts_at_once) in [(9, false), (10, true)] {
        let mut model = running(json!({}));
        assert_eq!(model.exit("a0", 1).settle(), "a1");
        model.wait(seconds).newest_sandbox().ready = false;
        let actions = model.settle();
        assert_eq!(actions.contains("a2"), restarts_at_once, "{actions}");
    }
}

#[test]
fn a_lost_sandbox_is_replaced_unless_nothing_may_run_twice() {
    for (policy, then) in [("Always", "sandbox1, i1"), ("Never", "release")] {
        let mut model =
            running(json!({"restartPolicy": policy, "initContainers": [container("i")]}));
        model.exit("i0", 0).settle();
        model.newest_sandbox().ready = false;
        assert_eq!(model.settle(), format!("stop a0, stop sandbox0, {then}"));
    }
}

#[test]
fn a_start_that_was_cut_short_is_no_restart() {
    let exited = ContainerRunState::Exited(Exit {
        code: 128,
        ..Exit::default()
    });
    for (state, answered, then) in [
        (ContainerRunState::Created, false, "resume a0"),
        (exited.clone(), false, "remove a0, a0"),
        (exited, true, "stop sandbox0, release"),
    ] {
        let mut model = running(json!({"restartPolicy": "Never"}));
        let run = model.run("a0");
        run.state = state;
        run.started_at = None;
        run.tracked.start_answered = answered;
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn a_finished_container_that_the_runtime_forgot_does_not_run_again() {
    let mut model = Model::new(json!({
        "restartPolicy": "OnFailure",
        "containers": [container("a"), container("b")],
    }));
    let status = json!({"containerStatuses": [
        {"name": "a", "state": {"terminated": {"exitCode": 0}}},
        {"name": "b", "restartCount": 4, "containerID": "cri://b4", "state": {"running": {}}},
    ]});
    let state = &mut model.state;
    adopt::restore(
        &mut state.observed,
        &state.desired.pod,
        &from_value(status).unwrap(),
    );
    assert_eq!(model.settle(), "sandbox0, b5");
}

#[test]
fn a_resize_restarts_only_where_the_policy_says_so() {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let resizable = with(container("a"), "resizePolicy", policy);
    let sized = |cpu, memory| {
        let resources = json!({"limits": {"cpu": cpu, "memory": memory}});
        with(resizable.clone(), "resources", resources)
    };
    let mut model = Model::new(json!({"containers": [sized("1", "1Gi")]}));
    model.settle();
    assert_eq!(model.edit(sized("2", "1Gi")).settle(), "resize 1");
    assert_eq!(
        model.edit(sized("2", "2Gi")).settle(),
        "stop a0, resize 0, a1"
    );
}

#[test]
fn sandboxes_that_never_work_are_replaced_ever_more_slowly() {
    let mut model = running(json!({}));
    for (attempt, pause) in (0..).zip([0, 1, 2, 4, 8, 10, 10]) {
        model.newest_sandbox().ready = false;
        if pause > 0 {
            model.wait(pause - 1).settle();
            assert_eq!(model.newest_sandbox().attempt, attempt, "too soon");
            assert_eq!(plan_and_sleep(&mut model), Some(1));
            model.wait(1);
        }
        model.settle();
        assert_eq!(model.newest_sandbox().attempt, attempt + 1);
    }
}

#[test]
fn a_container_that_the_spec_does_not_name_runs_until_the_pod_ends() {
    let mut model = running(json!({}));
    assert_eq!(model.edit(container("b")).settle(), "b0");
    assert_eq!(
        model.delete().settle(),
        "stop a0 + stop b0, stop sandbox0, release"
    );
}

#[test]
fn a_post_start_hook_that_fails_only_stops_a_container_that_this_agent_started() {
    for (adopted, then) in [(true, ""), (false, "stop a0, a1, postStart a1")] {
        let hooked = with(
            container("a"),
            "lifecycle",
            json!({"postStart": {"exec": {}}}),
        );
        let mut model = Model::new(json!({"containers": [hooked]}));
        model.settle();
        let tracked = &mut model.run("a0").tracked;
        tracked.adopted = adopted;
        tracked.post_start_done = false;
        tracked.post_start_failed();
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn nothing_is_restarted_while_the_network_or_the_volumes_are_not_ready() {
    type Cause = fn(&mut Model);
    let fail_probe: Cause = |model| {
        model.run("a0").tracked.unhealthy = Some(Unhealthy::Probe(ProbeKind::Liveness));
    };
    let lose_state: Cause = |model| model.run("a0").state = ContainerRunState::Unknown;
    let change_image: Cause = |model| model.run("a0").image = "app:0".into();
    let lose_sandbox: Cause = |model| model.newest_sandbox().ready = false;
    for (cause, then) in [
        (fail_probe, "stop a0, a1"),
        (lose_state, "stop a0, a1"),
        (change_image, "stop a0, a1"),
        (lose_sandbox, "stop a0, stop sandbox0, sandbox1, a1"),
    ] {
        for lacks_network in [true, false] {
            let mut model = running(json!({}));
            model.is_network_ready = !lacks_network;
            model.volumes_work = lacks_network;
            cause(&mut model);
            assert_eq!(model.settle(), "");
            model.is_network_ready = true;
            model.volumes_work = true;
            assert_eq!(model.settle(), then);
        }
    }
}

#[test]
fn only_a_pod_on_the_host_network_starts_before_the_network_is_ready() {
    for (host_network, then) in [(true, "sandbox0, a0"), (false, "")] {
        let mut model = Model::new(json!({
            "hostNetwork": host_network,
            "containers": [container("a")],
        }));
        model.is_network_ready = false;
        assert_eq!(model.plan().waits_for_network, !host_network);
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn a_pod_fails_once_its_active_deadline_has_passed() {
    let mut model = running(json!({"activeDeadlineSeconds": 60}));
    assert_eq!(model.wait(45).settle(), "");
    assert_eq!(plan_and_sleep(&mut model), Some(15));
    assert!(model.wait(16).plan().deadline_exceeded);
    assert_eq!(model.settle(), STOPS_AND_RELEASES);
    assert_eq!(cause(&model), Some(DEADLINE_EXCEEDED));
    assert!(!model.plan().deadline_exceeded, "the event is told once");
}

#[test]
fn the_active_deadline_spares_a_pod_that_has_finished_or_is_being_deleted() {
    let spec = json!({"activeDeadlineSeconds": 60, "restartPolicy": "Never"});
    let mut finished = running(spec.clone());
    assert_eq!(
        finished.exit("a0", 0).wait(61).settle(),
        "stop sandbox0, release"
    );
    assert_eq!(cause(&finished), None);

    let mut deleted = running(spec);
    assert_eq!(deleted.delete().wait(61).settle(), STOPS_AND_RELEASES);
    assert_eq!(cause(&deleted), None);
}

#[test]
fn the_shortest_grace_period_counts_but_a_forced_deletion_still_gets_a_second() {
    for (own, limit, expected) in [
        (30, None, Some(30)),
        (30, Some(5), Some(5)),
        (30, Some(90), Some(30)),
        (0, None, Some(1)),
        (30, Some(0), None),
    ] {
        let mut model = running(json!({"terminationGracePeriodSeconds": own}));
        model.state.desired.kill = disruption("Evicted", limit);
        assert_eq!(plan_and_sleep(&mut model), expected, "{own} {limit:?}");
    }
}

#[test]
fn a_lost_sandbox_adds_no_second_to_a_grace_period_of_zero() {
    let mut model = running(json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}));
    model.newest_sandbox().ready = false;
    assert_eq!(model.plan().termination.unwrap().kill_at, model.now);
}

/// The timeout, in seconds, that the runtime is sent with the stop that the plan asks for now.
fn stop_timeout(model: &mut Model) -> u64 {
    let plan = model.plan();
    plan.record_in(&mut model.state, model.now);
    let [Action::StopContainer { grace_period, .. }] = plan.actions.as_slice() else {
        panic!("expected one stop: {:?}", plan.actions);
    };
    grace_period.remaining(model.now).as_secs()
}

#[test]
fn a_container_gets_two_seconds_after_its_signal_unless_the_node_can_spare_none() {
    for (own, limit, expected) in [
        (30, None, 30),
        (30, Some(5), 5),
        (30, Some(1), 2),
        (0, None, 2),
        (30, Some(0), 0),
    ] {
        let mut model = running(json!({"terminationGracePeriodSeconds": own}));
        model.state.desired.kill = disruption("Evicted", limit);
        assert_eq!(stop_timeout(&mut model), expected, "{own} {limit:?}");
    }
}

#[test]
fn a_late_stop_gets_the_rest_of_the_grace_period_and_a_hard_eviction_cuts_it_short() {
    let mut model = running(json!({"terminationGracePeriodSeconds": 30}));
    assert_eq!(stop_timeout(model.delete()), 30);
    let first = model.plan().actions;
    assert_eq!(stop_timeout(model.wait(10)), 20);
    assert_eq!(stop_timeout(model.wait(25)), 2);
    assert_eq!(model.plan().actions, first, "the stop under way goes on");
    model.state.desired.kill = disruption("Evicted", Some(0));
    assert_eq!(stop_timeout(&mut model), 0);
}

#[test]
fn a_pod_leaves_the_api_only_once_it_is_both_deleted_and_released() {
    let mut deleted = running(json!({}));
    deleted.delete().step();
    assert!(!should_delete_from_api(&deleted.state));
    deleted.settle();
    assert!(should_delete_from_api(&deleted.state));

    let mut evicted = running(json!({}));
    evicted.state.desired.kill = disruption("Evicted", None);
    assert_eq!(evicted.settle(), STOPS_AND_RELEASES);
    assert!(!should_delete_from_api(&evicted.state));
}

#[test]
fn a_later_request_brings_the_kill_forward_but_keeps_the_cause() {
    let mut model = running(json!({"terminationGracePeriodSeconds": 30}));
    assert_eq!(plan_and_sleep(model.delete()), Some(30));
    assert_eq!(plan_and_sleep(model.wait(10)), Some(20));
    model.state.desired.kill = disruption("Evicted", Some(5));
    assert_eq!(plan_and_sleep(&mut model), Some(5));
    assert_eq!(cause(&model), None);
}

#[test]
fn a_terminal_phase_in_the_api_ends_a_pod_unless_it_is_static() {
    for (is_static, then) in [(false, STOPS_AND_RELEASES), (true, "")] {
        let mut model = running(json!({}));
        if is_static {
            make_static(&mut model);
        }
        model.api_status = api_status(json!({"phase": "Failed"}));
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn only_a_static_pod_runs_again_when_a_shutdown_is_called_off() {
    for (is_static, then) in [(true, "sandbox1, a1"), (false, "")] {
        let mut model = running(json!({}));
        if is_static {
            make_static(&mut model);
        }
        model.state.desired.kill = disruption("Terminated", None);
        assert_eq!(model.settle(), STOPS_AND_RELEASES);
        model.state.desired.kill = None;
        assert_eq!(model.settle(), then);
    }
}

#[test]
fn a_removed_pods_files_go_last() {
    let mut model = running(json!({}));
    model.state.desired.removed = true;
    let mut done = Vec::new();
    for _ in 0..20 {
        if !model.state.has_reached(TerminationStage::Removed) {
            done.extend(model.step().unwrap());
        }
    }
    let removes = "remove a0, remove sandbox0, remove files";
    assert_eq!(done.join(", "), format!("{STOPS_AND_RELEASES}, {removes}"));
}

#[test]
fn volumes_are_kept_until_the_last_container_stops_and_removed_after_their_task_ends() {
    let mut model = running(json!({}));
    assert_eq!(model.delete().plan().volumes, Some(VolumeAction::Update));
    assert_eq!(model.step().unwrap(), ["stop a0"]);
    assert_eq!(model.plan().volumes, Some(VolumeAction::Stop));
    assert_eq!(model.step().unwrap(), ["stop sandbox0"]);
    assert_eq!(model.state.volumes.task, VolumeTaskState::Stopping);
    assert_eq!(model.plan().actions, []);

    model.state.volumes = VolumeState::default();
    assert_eq!(model.plan().volumes, None);
    assert_eq!(model.plan().actions, [Action::ReleaseResources]);
}

#[test]
fn only_a_pod_that_never_ran_gets_its_volumes_before_the_first_observation() {
    let mut model = Model::new(json!({"containers": [container("a")]}));
    model.state.has_observed = false;
    for (api_status, expected) in [
        (api_status(json!({})), Some(VolumeAction::Start)),
        (api_status(json!({"startTime": model.start_time})), None),
        (None, None),
    ] {
        assert_eq!(
            plan_volumes(&model.state, api_status.as_ref(), false),
            expected
        );
    }
}

#[test]
fn a_pod_that_is_not_admitted_or_not_supported_gets_neither_volumes_nor_a_sandbox() {
    let new = || Model::new(json!({"containers": [container("a")]}));
    let mut waiting = new();
    waiting.state.desired.admitted = false;
    let mut unsupported = new();
    let status = PodVolumeStatus::Unsupported("spec.volumes[0].nfs".into());
    unsupported.state.record_volume_status(status);
    for mut model in [waiting, unsupported] {
        assert_eq!(model.plan().volumes, None);
        assert_eq!(model.settle(), "");
    }
}

#[test]
fn a_new_ephemeral_container_waits_for_its_volumes() {
    let mut model = running(json!({}));
    let spec = model.pod_mut().spec.as_mut().unwrap();
    spec.ephemeral_containers = from_value(json!([container("debug")])).unwrap();
    assert_eq!(model.plan().actions, []);
    assert_eq!(model.settle(), "debug0");
}

#[test]
fn a_sidecar_does_not_wait_for_an_ephemeral_container() {
    let mut model = running(json!({
        "initContainers": [sidecar("side")],
        "ephemeralContainers": [container("debug")],
    }));
    let plan = model.delete().exit("a0", 0).plan();
    let stopped: Vec<_> = plan.actions.iter().filter_map(Action::container).collect();
    assert_eq!(stopped, ["debug", "side"]);
}

#[test]
fn a_sidecar_does_not_wait_for_an_init_container() {
    let mut model = running(json!({"initContainers": [sidecar("side"), container("first")]}));
    let plan = model.delete().plan();
    let stopped: Vec<_> = plan.actions.iter().filter_map(Action::container).collect();
    assert_eq!(stopped, ["first", "side"]);
}
