//! Which pods make way, and what a nomination holds.

use plimsoll_placement::catalog::Budget;
use plimsoll_placement::preempt;
use serde_json::{Value, json};

use crate::world::{World, node, pod, set};

fn ranked(name: &str, cpu: u32, priority: i32) -> Value {
    set(
        set(pod(name, cpu), "spec/priority", json!(priority)),
        "metadata/labels",
        json!({"name": name}),
    )
}

/// Two nodes of four CPUs. The pods go on the node that their name starts with.
fn world(pods: &[(&str, u32, i32)]) -> World {
    let mut world = World::new([node("a", 4), node("b", 4)]);
    pods.iter()
        .for_each(|(name, cpu, priority)| world.put(&ranked(name, *cpu, *priority), &name[..1]));
    world
}

/// The node and the victims, in one line.
fn begin(world: &mut World, pod: &Value, now: i64) -> String {
    let (pod, question) = world.ask(pod);
    let plan = preempt(&world.cluster, &question, now).unwrap();
    world.cluster.begin(&pod, &plan);
    plan.victims
        .iter()
        .fold(format!("{}:", plan.node), |line, victim| {
            format!("{line} {}", victim.name)
        })
}

#[test]
fn it_takes_the_lowest_priority_and_then_the_fewest() {
    let urgent = ranked("urgent", 2, 9);
    assert_eq!(
        begin(
            &mut world(&[("a1", 4, 5), ("b1", 2, 9), ("b2", 1, 1), ("b3", 1, 1)]),
            &urgent,
            0
        ),
        "b: b2 b3"
    );
    assert_eq!(
        begin(
            &mut world(&[("a1", 2, 1), ("a2", 1, 1), ("a3", 1, 1), ("b1", 4, 9)]),
            &urgent,
            0
        ),
        "a: a1"
    );
}

#[test]
fn a_budget_is_broken_only_as_a_last_resort() {
    let mut world = world(&[("a1", 4, 1), ("b1", 4, 5)]);
    let spec = json!({"selector": {"matchLabels": {"name": "a1"}}});
    world.add::<Budget>(
        json!({"metadata": {"namespace": "a", "name": "one"}, "spec": spec, "status": {}}),
    );
    assert_eq!(begin(&mut world, &ranked("first", 4, 9), 0), "b: b1");
    assert_eq!(begin(&mut world, &ranked("second", 4, 9), 0), "a: a1");
}

#[test]
fn a_nominee_takes_no_more_victims_and_keeps_its_room_from_all_but_its_betters() {
    let (mut world, urgent) = (world(&[("a1", 4, 1), ("b1", 4, 2)]), ranked("urgent", 4, 9));
    assert_eq!(begin(&mut world, &urgent, 0), "a: a1");
    assert_eq!(begin(&mut world, &urgent, 1), "a:");
    world.cluster.remove_pod(&"a1".into());
    assert!(world.place(&ranked("peer", 1, 9)).is_err());
    assert_eq!(world.node_for(&ranked("better", 4, 10)), "a");
    world.cluster.remove_pod(&"better".into());
    assert_eq!(world.node_for(&urgent), "a");
}

#[test]
fn a_victim_that_cannot_be_deleted_is_passed_over() {
    let (mut world, urgent) = (world(&[("a1", 4, 1), ("b1", 4, 2)]), ranked("urgent", 4, 9));
    assert_eq!(begin(&mut world, &urgent, 0), "a: a1");
    world.cluster.exit_failed(&"a1".into(), None);
    assert_eq!(begin(&mut world, &urgent, 1), "a: a1");
    assert_eq!(begin(&mut world, &urgent, 1000), "a:");
    world.cluster.exit_failed(&"a1".into(), Some(1000));
    assert_eq!(begin(&mut world, &urgent, 1000), "b: b1");
}

/// The API server's clock is decades behind.
#[test]
fn a_leaving_pod_is_awaited_by_our_own_clock_unless_it_may_take_long() {
    let plans = |grace: i64, times: &[i64]| {
        let mut world = world(&[("b1", 4, 2)]);
        let leaving = set(
            ranked("a1", 4, 1),
            "metadata/deletionTimestamp",
            json!("1970-01-01T00:00:00Z"),
        );
        world.put(
            &set(leaving, "metadata/deletionGracePeriodSeconds", json!(grace)),
            "a",
        );
        world.cluster.exit_begun(&"a1".into(), 1 << 30);
        times
            .iter()
            .map(|time| begin(&mut world, &ranked("urgent", 4, 9), (1 << 30) + time))
            .collect::<Vec<_>>()
    };
    assert_eq!(plans(30, &[0, 39, 40]), ["a:", "a:", "b: b1"]);
    assert_eq!(plans(3600, &[0]), ["b: b1"]);
}

#[test]
fn nominees_count_in_a_spread() {
    let mut world = world(&[("a1", 2, 1), ("a2", 2, 1), ("b1", 4, 2)]);
    let rule = json!({
        "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"name": "web"}},
    });
    let replica = set(
        ranked("web", 2, 9),
        "spec/topologySpreadConstraints",
        json!([rule]),
    );
    assert_eq!(begin(&mut world, &replica, 0), "a: a2");
    assert_eq!(
        begin(
            &mut world,
            &set(replica, "metadata/uid", json!("second")),
            0
        ),
        "b: b1"
    );
}

#[test]
fn a_pod_may_decline_to_preempt() {
    let mut world = world(&[("a1", 4, 1), ("b1", 4, 1)]);
    let (_, polite) = world.ask(&set(
        ranked("polite", 1, 9),
        "spec/preemptionPolicy",
        json!("Never"),
    ));
    assert_eq!(
        preempt(&world.cluster, &polite, 0).unwrap_err(),
        "not eligible due to preemptionPolicy=Never."
    );
}
