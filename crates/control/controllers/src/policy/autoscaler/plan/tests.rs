//! Table tests of the autoscaler's plan.

use serde_json::{Value, json};

use super::*;
use crate::cache::Typed;
use crate::cache::resource::HORIZONTAL_POD_AUTOSCALERS;
use crate::testing::{NOW, typed, view, with, written};

/// An autoscaler of 2 to 10 replicas, with two metrics.
fn autoscaler(changes: Value) -> Typed<HorizontalPodAutoscaler> {
    let metrics = json!([{"type": "Resource"}, {"type": "External"}]);
    let autoscaler = json!({
        "metadata": {"name": "web"},
        "spec": {"minReplicas": 2, "maxReplicas": 10, "metrics": metrics},
    });
    typed(HORIZONTAL_POD_AUTOSCALERS, &with(autoscaler, changes))
}

/// Each metric proposes its number, or with `None` can't be read. By default nothing is stabilized.
fn plan_for(
    autoscaler: &HorizontalPodAutoscaler,
    current_replicas: i64,
    proposed: &[Option<i64>],
) -> Plan {
    let status = json!({
        "type": "Resource",
        "resource": {"name": "cpu", "current": {"averageValue": "1500m"}},
    });
    let proposal = |replicas: &Option<i64>| {
        Ok(Proposal {
            replicas: replicas.ok_or(MetricError::NoValues)?,
            description: "cpu resource".into(),
            status: view(&status),
        })
    };
    let inputs = Inputs {
        autoscaler,
        current_replicas,
        proposals: Ok(proposed.iter().map(proposal).collect()),
        downscale_stabilization: Duration::ZERO,
    };
    plan(inputs, &mut ScalingHistory::default(), NOW)
}

fn condition_reasons(plan: &Plan) -> Vec<&str> {
    let conditions = plan.status.conditions.iter();
    conditions.map(|it| it.reason.as_str()).collect()
}

#[test]
fn the_highest_proposal_sets_the_scale_within_the_limits() {
    // Each case gives the current replicas, the proposals, the new scale and a condition's reason.
    for (current, proposed, rescaled_to, reason) in [
        (4, vec![Some(6), Some(3)], Some(6), "DesiredWithinRange"),
        (4, vec![Some(2), Some(3)], Some(3), "DesiredWithinRange"),
        (4, vec![Some(4), Some(3)], None, "ReadyForNewScale"),
        (3, vec![Some(9), Some(3)], Some(6), "ScaleUpLimit"),
        (8, vec![Some(99), Some(3)], Some(10), "TooManyReplicas"),
        (4, vec![Some(0), Some(1)], Some(2), "TooFewReplicas"),
        (4, vec![Some(6), None], Some(6), "ValidMetricFound"),
        (4, vec![Some(3), None], None, "FailedGetExternalMetric"),
        (4, vec![None, None], None, "FailedGetResourceMetric"),
        (4, vec![], None, "InvalidMetricSourceType"),
        (0, vec![], None, "ScalingDisabled"),
    ] {
        let plan = plan_for(&autoscaler(json!({})), current, &proposed);
        let case = format!("{current} replicas, {proposed:?}");
        assert_eq!(plan.rescale.as_ref().map(|it| it.to), rescaled_to, "{case}");
        assert!(condition_reasons(&plan).contains(&reason), "{case}");
    }
}

#[test]
fn equal_bounds_are_told_apart_by_the_direction() {
    let autoscaler = autoscaler(json!({"spec": {"maxReplicas": 2}}));
    for (proposed, reason) in [(1, "TooFewReplicas"), (3, "TooManyReplicas")] {
        let plan = plan_for(&autoscaler, 2, &[Some(proposed), Some(0)]);
        assert!(condition_reasons(&plan).contains(&reason), "{proposed}");
    }
}

#[test]
fn a_target_outside_the_bounds_is_brought_back_without_metrics() {
    let autoscaler = autoscaler(json!({}));
    for (current, expected) in [(1, 2), (11, 10)] {
        assert!(!needs_metrics(&autoscaler, current));
        let plan = plan_for(&autoscaler, current, &[]);
        assert_eq!(plan.rescale.unwrap().to, expected);
    }
}

#[test]
fn the_behavior_holds_a_scale_down_back() {
    let one_pod = json!({"type": "Pods", "value": 1, "periodSeconds": 60});
    let window = json!({"stabilizationWindowSeconds": 60});
    for (rules, rescaled_to, reason) in [
        (window, None, "ScaleDownStabilized"),
        (json!({"policies": [one_pod]}), Some(7), "ScaleDownLimit"),
        (json!({"selectPolicy": "Disabled"}), None, "ScaleDownLimit"),
    ] {
        let autoscaler = autoscaler(json!({"spec": {"behavior": {"scaleDown": rules}}}));
        let plan = plan_for(&autoscaler, 8, &[Some(3), Some(3)]);
        let scale = plan.rescale.as_ref().map(|it| it.to);
        assert_eq!(scale, rescaled_to, "{rules}");
        assert!(condition_reasons(&plan).contains(&reason), "{rules}");
    }
}

#[test]
fn only_a_scale_that_was_written_is_recorded() {
    let refusal = plimsoll_api::Error::status(403, "Forbidden", "no").into();
    for (result, reason, last_scale_time) in [
        (Ok(()), "SuccessfulRescale", Some(NOW)),
        (Err(refusal), "FailedRescale", None),
    ] {
        let mut plan = plan_for(&autoscaler(json!({})), 4, &[Some(6), Some(3)]);
        let rescale = plan.rescale.take().unwrap();
        plan.record_rescale(&rescale, result, &mut ScalingHistory::default(), NOW);
        assert_eq!(plan.events[0].reason, reason);
        assert_eq!(plan.status.last_scale_time, last_scale_time);
        let is_able = plan.status.conditions.is_true(ABLE_TO_SCALE);
        assert_eq!(is_able, last_scale_time.is_some());
        assert_eq!(plan.status.desired_replicas, if is_able { 6 } else { 0 });
    }
}

#[test]
fn nothing_outdated_stays_in_the_status_while_the_metrics_decide_nothing() {
    let unable = json!({"type": ABLE_TO_SCALE, "status": "False", "reason": "FailedGetScale"});
    let status = json!({"conditions": [unable], "currentMetrics": [{"type": "Pods"}]});
    let autoscaler = autoscaler(json!({"status": status}));
    for (current, proposed) in [(4, vec![None, None]), (0, vec![])] {
        let plan = plan_for(&autoscaler, current, &proposed);
        assert_eq!(condition_reasons(&plan)[0], "SucceededGetScale");
        assert_eq!(plan.status.current_metrics.len(), proposed.len());
    }
}

#[test]
fn a_settled_autoscaler_gives_no_edit() {
    let edit = |autoscaler: &Typed<HorizontalPodAutoscaler>| {
        let plan = plan_for(autoscaler, 4, &[Some(4), None]);
        autoscaler.edit(|autoscaler| autoscaler.status = plan.status)
    };
    let stored = written(&edit(&autoscaler(json!({}))).unwrap());
    assert_eq!(stored["status"]["currentMetrics"][1]["type"], "");
    assert_eq!(edit(&typed(HORIZONTAL_POD_AUTOSCALERS, &stored)), None);
}

#[test]
fn a_target_wakes_from_zero_unless_a_user_put_it_there() {
    // Gives the new scale, and the status that the reconcile leaves.
    let reconcile = |min: i64, status: &Value, current, proposed| {
        let autoscaler = autoscaler(json!({"spec": {"minReplicas": min}, "status": status}));
        let mut plan = plan_for(&autoscaler, current, &[Some(proposed), Some(0)]);
        let rescale = plan.rescale.take();
        if let Some(rescale) = &rescale {
            plan.record_rescale(rescale, Ok(()), &mut ScalingHistory::default(), NOW);
        }
        (rescale.map(|it| it.to), json!(plan.status))
    };
    let new = json!({});
    let emptying = plan_for(
        &autoscaler(json!({"spec": {"minReplicas": 0}})),
        1,
        &[Some(0), Some(0)],
    );
    let stored_first = emptying.status_before(emptying.rescale.as_ref().unwrap(), NOW);
    assert_eq!(
        reconcile(0, &json!(stored_first), 0, 3).0,
        Some(3),
        "the later write was lost"
    );
    let (scale, idle) = reconcile(0, &new, 1, 0);
    assert_eq!(scale, Some(0));
    let (scale, idle) = reconcile(0, &idle, 0, 0);
    assert_eq!(scale, None);
    assert_eq!(reconcile(2, &idle, 0, 0).0, Some(2), "a raised minimum");
    let (scale, woken) = reconcile(0, &idle, 0, 3);
    assert_eq!(scale, Some(3));

    let (_, steady) = reconcile(0, &new, 3, 3);
    let (_, woken_by_a_user) = reconcile(0, &idle, 3, 3);
    for status in [woken, steady, woken_by_a_user] {
        assert_eq!(reconcile(0, &status, 0, 3).0, None, "{status}");
    }
    assert_eq!(reconcile(0, &new, 0, 3).0, Some(3), "no condition");
    let (_, never_zero) = reconcile(2, &new, 2, 3);
    assert!(!never_zero.to_string().contains(SCALED_TO_ZERO));
}
