//! Table tests of the disruption controller's plan.

use serde_json::{Value, json};

use super::*;
use crate::cache::resource::{POD_DISRUPTION_BUDGETS, PODS};
use crate::testing::extremes::{LARGEST, count, for_seeds, pick};
use crate::testing::{NOW, object, typed, view, written};

fn budget(spec: &Value, status: Value) -> Typed<PodDisruptionBudget> {
    let metadata = json!({"name": "budget", "generation": 2});
    let budget = json!({"metadata": metadata, "spec": spec, "status": status});
    typed(POD_DISRUPTION_BUDGETS, &budget)
}

/// The pods `p0`, `p1` and so on, of which the first `ready` are ready. None has a controller.
fn pods(total: usize, ready: usize) -> Vec<Rc<Object>> {
    let pod = |number| {
        let status = if number < ready { "True" } else { "False" };
        let pod = json!({
            "metadata": {"name": format!("p{number}")},
            "spec": {"nodeName": "n1"},
            "status": {"conditions": [{"type": "Ready", "status": status}]},
        });
        object(PODS, &pod)
    };
    (0..total).map(pod).collect()
}

fn reasons(plan: &Plan) -> Vec<&str> {
    plan.events.iter().map(|(_, event)| event.reason).collect()
}

#[test]
fn only_a_plain_minimum_is_measured_against_the_pods_that_exist() {
    use ExpectedPods::{Known, ScaleOfControllers};
    for (spec, expected) in [
        (json!({}), Known(0)),
        (json!({"minAvailable": 1}), Known(3)),
        (json!({"minAvailable": "50%"}), ScaleOfControllers),
        (json!({"maxUnavailable": 1}), ScaleOfControllers),
    ] {
        assert_eq!(expected_pods(&view(&spec), &pods(3, 3)), expected, "{spec}");
    }
}

#[test]
fn the_healthy_pods_beyond_those_desired_may_be_evicted() {
    // Each case gives the pods that are expected and ready, and then those desired and allowed.
    for (spec, [expected, ready], [desired, allowed]) in [
        (json!({}), [0, 5], [0, 0]),
        (json!({"minAvailable": 5}), [7, 6], [5, 1]),
        (json!({"minAvailable": 5}), [7, 4], [5, 0]),
        (json!({"minAvailable": "50%"}), [7, 7], [4, 3]),
        (json!({"maxUnavailable": "10%"}), [7, 7], [6, 1]),
        (json!({"maxUnavailable": 9}), [7, 7], [0, 7]),
    ] {
        let pods = pods(7, ready as usize);
        let first = plan(&budget(&spec, json!({})), &pods, Ok(expected), NOW);
        assert_eq!(first.exhausted.is_some(), allowed == 0, "{spec}");
        let update = first.status.unwrap();
        let status = &update.wanted.status;
        assert_eq!(status.desired_healthy, desired, "{spec}");
        assert_eq!(status.disruptions_allowed, allowed, "{spec}");
        assert_eq!(status.conditions.is_true(DISRUPTION_ALLOWED), allowed > 0);

        let settled = typed(POD_DISRUPTION_BUDGETS, &written(&update));
        let second = plan(&settled, &pods, Ok(expected), NOW.plus_seconds(9));
        assert_eq!(second.status, None, "{spec}");
    }
}

#[test]
fn an_evicted_pod_is_unhealthy_until_its_eviction_times_out() {
    let recent = NOW.plus_seconds(-119);
    let disrupted = json!({"p0": recent, "p1": NOW.plus_seconds(-120), "gone": NOW});
    let status = json!({"disruptedPods": disrupted});
    let budget = budget(&json!({"minAvailable": 2}), status);
    let pods = pods(3, 3);
    let plan = plan(&budget, &pods, Ok(3), NOW);
    assert_eq!(reasons(&plan), ["NotDeleted"]);
    assert_eq!(plan.events[0].0.name(), "p1");
    assert_eq!(plan.requeue_at, Some(NOW.plus_seconds(1)));
    let status = &written(&plan.status.unwrap())["status"];
    assert_eq!(status["disruptedPods"], json!({"p0": recent}));
    let event = plan.exhausted.unwrap().blocking_drain_event(&pods[2]);
    let message = "Pod p2 can't leave the cordoned node n1: 2 are healthy and 2 must be. \
                   It waits for p0.";
    assert_eq!(event.message, message);
}

#[test]
fn nothing_may_be_evicted_while_the_scale_is_unknown() {
    let status = json!({"disruptionsAllowed": 1, "currentHealthy": 3});
    let budget = budget(&json!({"maxUnavailable": 1}), status);
    let error = plimsoll_api::Error::status(503, "", "down").into();
    let plan = plan(&budget, &pods(3, 3), Err(&error), NOW);
    let events = ["UnmanagedPods", "CalculateExpectedPodCountFailed"];
    assert_eq!(reasons(&plan), events);
    let status = plan.status.unwrap().wanted.status;
    assert_eq!(status.disruptions_allowed, 0);
    assert_eq!(status.current_healthy, 3);
}

#[test]
fn no_eviction_goes_below_the_pods_that_must_stay() {
    for_seeds(1000, |rng| {
        let limit = if rng.bool() {
            json!(count(rng))
        } else {
            json!(format!("{}%", rng.u8(..=100)))
        };
        let spec = json!({pick(rng, &["minAvailable", "maxUnavailable"]): limit});
        let healthy = count(rng);
        let expected = count(rng);
        let desired = desired_healthy(&view(&spec), expected);
        let allowed = disruptions_allowed(expected, healthy, desired);
        assert!((0..=LARGEST).contains(&desired), "{spec}");
        assert!(allowed == 0 || healthy - allowed == desired, "{spec}");
    });
}
