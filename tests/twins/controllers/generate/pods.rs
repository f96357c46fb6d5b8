//! What happens to pods, and pods that no controller made.

use super::template::{COST, template};
use super::workloads::APP;
use super::*;
use crate::step::{PodEvent, Pods, Readiness};

pub fn run_all() -> Step {
    Step::Pods(Pods::OfNthOwners(0), PodEvent::Run(Readiness::LongReady))
}

/// What healthy nodes do between two changes: they stop some pods, and start others.
pub fn progress(dice: &Dice) -> Vec<Step> {
    let mut steps = Vec::new();
    for _ in 0..dice.pick(&[0, 1, 1, 1, 2]) {
        let owners = || Pods::OfNthOwners(dice.between(0..=5) as usize);
        if !dice.one_in(4) {
            steps.push(Step::Pods(
                owners(),
                PodEvent::Terminate(dice.pick(&[0, 143])),
            ));
        }
        let event = dice.pick(&[
            PodEvent::Run(Readiness::LongReady),
            PodEvent::Run(Readiness::LongReady),
            PodEvent::Run(Readiness::LongReady),
            PodEvent::Run(Readiness::LongReady),
            PodEvent::Run(Readiness::JustReady),
            PodEvent::Run(Readiness::Unready),
            PodEvent::Schedule,
        ]);
        let which = if dice.one_in(5) { one(dice) } else { owners() };
        steps.push(Step::Pods(which, event));
    }
    steps
}

pub fn one(dice: &Dice) -> Pods {
    Pods::Nth(dice.between(0..=11) as usize)
}

/// What goes wrong with single pods, and what users do to them.
pub fn troubles() -> Subject {
    Subject::new(Vec::new(), 3, |dice| {
        let pod = any_of(dice, "Pod");
        let event = dice.pick(&[
            PodEvent::TurnUnready,
            PodEvent::TurnUnready,
            PodEvent::RestartContainer,
            PodEvent::Succeed,
            PodEvent::Fail(1),
            PodEvent::BeDisrupted,
            PodEvent::BeRejected,
        ]);
        // A pod that differs from its siblings gets a cost of its own, or upstream would choose
        // between them by their UIDs.
        let cost =
            json!({COST: (dice.between(10..=999_999) as i64 * dice.pick(&[1, -1])).to_string()});
        let relabel = |labels| {
            patch(
                &pod,
                json!({"metadata": {"labels": labels, "annotations": cost}}),
            )
        };
        match dice.between(0..=12) {
            0..=6 => vec![Step::Pods(one(dice), event)],
            7 | 8 => {
                let grace = dice.maybe(3, 0);
                vec![Step::Delete(
                    pod,
                    without_nulls(json!({"gracePeriodSeconds": grace})),
                )]
            }
            9 => relabel(json!({"app": dice.pick(&[APP, "stray", "stray"])})),
            10 => relabel(dice.pick_json(json!([{}, {"tier": "db"}, {"spare": "true"}]))),
            11 => vec![Step::Evict(pod)],
            _ => vec![Step::Release(pod)],
        }
    })
}

/// Pods without an owner, which a workload of the history would adopt.
pub fn bare_pods(dice: &Dice) -> Subject {
    let make = |dice: &Dice, number: u64| {
        let cost = (number as i64 * 2 - 5).to_string();
        let cost = json!({"annotations": {COST: format!("{cost}000000")}});
        let pod = manifest("Pod", &format!("bare-{number}")).with(template(dice, APP));
        create(pod.metadata(cost))
    };
    let first = (0..dice.between(1..=3)).map(|number| make(dice, number));
    Subject::new(first.collect(), 1, move |dice| {
        vec![make(dice, dice.between(0..=4))]
    })
}
