//! Which pods are preempted, and what a nomination holds.

use plimsoll_placement::objects::PodDisruptionBudget;
use plimsoll_placement::preempt;
use serde_json::{Value, json};

use crate::fixtures::{TestCluster, node, pod, set};

fn pod_with_priority(name: &str, cpu: u32, priority: i32) -> Value {
    set(
        set(pod(name, cpu), "spec/priority", json!(priority)),
        "metadata/labels",
        json!({"name": name}),
    )
}

/// Two nodes of four CPUs. Each pod is given by its name, CPUs and priority, and goes on the node
/// that its name starts with.
fn cluster(pods: &[(&str, u32, i32)]) -> TestCluster {
    let mut cluster = TestCluster::new([node("a", 4), node("b", 4)]);
    for &(name, cpu, priority) in pods {
        cluster.put(&pod_with_priority(name, cpu, priority), &name[..1]);
    }
    cluster
}

/// Finds and assumes a preemption. Returns the node and the victims, such as "b: b2 b3".
fn run_preemption(cluster: &mut TestCluster, pod: &Value, now: i64) -> String {
    let (pod, class) = cluster.decode_pending(pod);
    let plan = preempt(&cluster.cache, &class, now).unwrap();
    cluster.cache.assume_preemption(&pod, &plan);
    plan.victims
        .iter()
        .fold(format!("{}:", plan.node), |line, victim| {
            format!("{line} {}", victim.name)
        })
}

#[test]
fn it_takes_the_lowest_priority_and_then_the_fewest() {
    let urgent = pod_with_priority("urgent", 2, 9);
    assert_eq!(
        run_preemption(
            &mut cluster(&[("a1", 4, 5), ("b1", 2, 9), ("b2", 1, 1), ("b3", 1, 1)]),
            &urgent,
            0
        ),
        "b: b2 b3"
    );
    assert_eq!(
        run_preemption(
            &mut cluster(&[("a1", 2, 1), ("a2", 1, 1), ("a3", 1, 1), ("b1", 4, 9)]),
            &urgent,
            0
        ),
        "a: a1"
    );
}

#[test]
fn of_equal_choices_it_takes_the_one_whose_most_important_victim_started_last() {
    let mut cluster = cluster(&[]);
    for (name, priority, started) in [
        ("a1", 5, "2026-01-02T11:00:00Z"),
        ("a2", 1, "2026-01-02T11:00:00Z"),
        ("b1", 5, "2026-01-02T11:59:00Z"),
        ("b2", 1, "2026-01-01T12:00:00Z"),
    ] {
        let pod = pod_with_priority(name, 2, priority);
        let pod = set(pod, "status", json!({"startTime": started}));
        cluster.put(&pod, &name[..1]);
    }
    let urgent = pod_with_priority("urgent", 4, 9);
    assert_eq!(run_preemption(&mut cluster, &urgent, 0), "b: b1 b2");
}

#[test]
fn a_budget_is_broken_only_as_a_last_resort() {
    let mut cluster = cluster(&[("a1", 4, 1), ("b1", 4, 5)]);
    let spec = json!({"selector": {"matchLabels": {"name": "a1"}}});
    cluster.add::<PodDisruptionBudget>(
        json!({"metadata": {"namespace": "a", "name": "one"}, "spec": spec, "status": {}}),
    );
    assert_eq!(
        run_preemption(&mut cluster, &pod_with_priority("first", 4, 9), 0),
        "b: b1"
    );
    assert_eq!(
        run_preemption(&mut cluster, &pod_with_priority("second", 4, 9), 0),
        "a: a1"
    );
}

#[test]
fn a_nominated_pod_takes_no_more_victims_and_only_a_higher_priority_takes_its_room() {
    let mut cluster = cluster(&[("a1", 4, 1), ("b1", 4, 2)]);
    let urgent = pod_with_priority("urgent", 4, 9);
    assert_eq!(run_preemption(&mut cluster, &urgent, 0), "a: a1");
    assert_eq!(run_preemption(&mut cluster, &urgent, 1), "a:");
    cluster.cache.remove_pod(&"a1".into());
    assert!(cluster.place(&pod_with_priority("peer", 1, 9)).is_err());
    assert_eq!(cluster.node_for(&pod_with_priority("better", 4, 10)), "a");
    cluster.cache.remove_pod(&"better".into());
    assert_eq!(cluster.node_for(&urgent), "a");
}

#[test]
fn a_victim_that_cannot_be_deleted_is_passed_over() {
    let mut cluster = cluster(&[("a1", 4, 1), ("b1", 4, 2)]);
    let urgent = pod_with_priority("urgent", 4, 9);
    assert_eq!(run_preemption(&mut cluster, &urgent, 0), "a: a1");
    cluster.cache.deletion_failed(&"a1".into(), None);
    assert_eq!(run_preemption(&mut cluster, &urgent, 1), "a: a1");
    assert_eq!(run_preemption(&mut cluster, &urgent, 1000), "a:");
    cluster.cache.deletion_failed(&"a1".into(), Some(1000));
    assert_eq!(run_preemption(&mut cluster, &urgent, 1000), "b: b1");
}

/// The API server's clock is decades behind.
#[test]
fn a_terminating_pod_is_awaited_by_our_own_clock_unless_it_may_take_long() {
    let plans = |grace: i64, times: &[i64]| {
        let mut cluster = cluster(&[("b1", 4, 2)]);
        let leaving = set(
            pod_with_priority("a1", 4, 1),
            "metadata/deletionTimestamp",
            json!("1970-01-01T00:00:00Z"),
        );
        cluster.put(
            &set(leaving, "metadata/deletionGracePeriodSeconds", json!(grace)),
            "a",
        );
        cluster.cache.deletion_observed(&"a1".into(), 1 << 30);
        times
            .iter()
            .map(|time| {
                run_preemption(
                    &mut cluster,
                    &pod_with_priority("urgent", 4, 9),
                    (1 << 30) + time,
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(plans(30, &[0, 39, 40]), ["a:", "a:", "b: b1"]);
    assert_eq!(plans(3600, &[0]), ["b: b1"]);
}

#[test]
fn nominated_pods_count_in_a_spread() {
    let mut cluster = cluster(&[("a1", 2, 1), ("a2", 2, 1), ("b1", 4, 2)]);
    let rule = json!({
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"name": "web"}},
    });
    let replica = set(
        pod_with_priority("web", 2, 9),
        "spec/topologySpreadConstraints",
        json!([rule]),
    );
    assert_eq!(run_preemption(&mut cluster, &replica, 0), "a: a2");
    assert_eq!(
        run_preemption(
            &mut cluster,
            &set(replica, "metadata/uid", json!("second")),
            0
        ),
        "b: b1"
    );
}

#[test]
fn a_pod_may_decline_to_preempt() {
    let mut cluster = cluster(&[("a1", 4, 1), ("b1", 4, 1)]);
    let (_, polite) = cluster.decode_pending(&set(
        pod_with_priority("polite", 1, 9),
        "spec/preemptionPolicy",
        json!("Never"),
    ));
    assert_eq!(
        preempt(&cluster.cache, &polite, 0).unwrap_err().to_string(),
        "not eligible due to preemptionPolicy=Never."
    );
}
