//! The node's pressure conditions: how long they stay true, and which pods they refuse.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PodSpec, Taint};
use plimsoll_model::{Qos, items, selectors::tolerates};
use tokio::time::Instant;

use super::signal::StarvedResource;

const RESOURCES: [StarvedResource; 3] = [
    StarvedResource::Disk,
    StarvedResource::Pids,
    StarvedResource::Memory,
];

/// Which of the Node's conditions MemoryPressure, DiskPressure and PIDPressure are true.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodePressure {
    pub memory: bool,
    pub disk: bool,
    pub pids: bool,
}

impl NodePressure {
    /// Reads the conditions through `holds`, which says whether the condition of a type is true.
    pub fn from_conditions(holds: impl Fn(&str) -> bool) -> Self {
        Self {
            memory: holds("MemoryPressure"),
            disk: holds("DiskPressure"),
            pids: holds("PIDPressure"),
        }
    }

    /// Returns the message with which the node refuses this pod, if it does. The caller admits
    /// critical pods without asking.
    pub fn admission_failure(self, spec: &PodSpec) -> Option<String> {
        let is_refused =
            self.disk || self.pids || (self.memory && !tolerates_memory_pressure(spec));
        if !is_refused {
            return None;
        }
        let named = [
            (self.memory, "MemoryPressure"),
            (self.disk, "DiskPressure"),
            (self.pids, "PIDPressure"),
        ];
        let names: Vec<_> = named
            .into_iter()
            .filter_map(|(holds, name)| holds.then_some(name))
            .collect();
        Some(format!("The node had condition: [{}]. ", names.join(" ")))
    }

    pub(crate) fn condition_mut(&mut self, resource: StarvedResource) -> &mut bool {
        match resource {
            StarvedResource::Memory => &mut self.memory,
            StarvedResource::Disk => &mut self.disk,
            StarvedResource::Pids => &mut self.pids,
        }
    }
}

fn tolerates_memory_pressure(spec: &PodSpec) -> bool {
    let taint = Taint {
        key: "node.kubernetes.io/memory-pressure".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    };
    Qos::of(spec) != Qos::BestEffort || tolerates(items(&spec.tolerations), &taint)
}

/// Keeps each condition true for a transition period after its cause has gone, so that the
/// scheduler doesn't refill the node at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConditionState {
    pub current: NodePressure,
    /// When each condition may turn false, in the order of [`RESOURCES`].
    until: [Option<Instant>; 3],
}

impl ConditionState {
    /// Records which conditions have a threshold that is met. Returns whether a condition changed.
    pub fn update(&mut self, met: NodePressure, now: Instant, transition: Duration) -> bool {
        let before = self.current;
        for (resource, until) in RESOURCES.into_iter().zip(self.until) {
            *self.current.condition_mut(resource) = until.is_some_and(|until| now < until);
        }
        self.extend(met, now + transition);
        self.current != before
    }

    /// Keeps the `raised` conditions true at least until `to`. Returns whether a condition changed.
    pub fn extend(&mut self, mut raised: NodePressure, to: Instant) -> bool {
        let before = self.current;
        for (resource, until) in RESOURCES.into_iter().zip(&mut self.until) {
            if *raised.condition_mut(resource) {
                *self.current.condition_mut(resource) = true;
                *until = Some(to).max(*until);
            }
        }
        self.current != before
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const NONE: NodePressure = NodePressure {
        memory: false,
        disk: false,
        pids: false,
    };
    const MEMORY: NodePressure = NodePressure {
        memory: true,
        ..NONE
    };
    const DISK: NodePressure = NodePressure { disk: true, ..NONE };

    #[test]
    fn each_condition_outlasts_its_own_cause() {
        let mut state = ConditionState::default();
        let start = Instant::now();
        let transition = Duration::from_secs(10);
        let seen =
            [(0, MEMORY), (5, DISK), (9, NONE), (10, NONE), (15, NONE)].map(|(second, met)| {
                let changed = state.update(met, start + Duration::from_secs(second), transition);
                (changed, state.current)
            });
        let both = NodePressure {
            disk: true,
            ..MEMORY
        };
        assert_eq!(
            seen,
            [
                (true, MEMORY),
                (true, both),
                (false, both),
                (true, DISK),
                (true, NONE)
            ]
        );
    }

    #[test]
    fn without_a_transition_a_condition_follows_its_cause_unless_it_was_inherited() {
        let mut state = ConditionState::default();
        let now = Instant::now();
        state.extend(DISK, now + Duration::from_secs(5));
        assert!(
            state.update(MEMORY, now, Duration::ZERO) && !state.update(MEMORY, now, Duration::ZERO)
        );
        assert!(state.update(NONE, now, Duration::ZERO));
        assert_eq!(state.current, DISK);
    }

    #[test]
    fn memory_pressure_keeps_out_only_best_effort_pods_that_do_not_tolerate_it() {
        let specs: [PodSpec; 3] = [
            json!({"containers": [{"name": "c"}]}),
            json!({"containers": [{"name": "c"}], "tolerations": [{"operator": "Exists"}]}),
            json!({"containers": [{"name": "c", "resources": {"requests": {"cpu": "1"}}}]}),
        ]
        .map(|spec| from_value(spec).unwrap());
        let refused = |pressure: NodePressure| {
            specs
                .each_ref()
                .map(|spec| pressure.admission_failure(spec).is_some())
        };
        assert_eq!(
            [NONE, MEMORY, DISK].map(refused),
            [[false; 3], [true, false, false], [true; 3]]
        );
        let message = NodePressure {
            pids: true,
            ..MEMORY
        }
        .admission_failure(&specs[2])
        .unwrap();
        assert_eq!(
            message,
            "The node had condition: [MemoryPressure PIDPressure]. "
        );
    }
}
