//! The node's pressure conditions: how long they hold, and which pods they keep out.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PodSpec, Taint};
use plimsoll_model::{Qos, items, selectors::tolerates};
use tokio::time::Instant;

use super::signal::Resource;

const RESOURCES: [Resource; 3] = [Resource::Disk, Resource::Pids, Resource::Memory];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodePressure {
    pub memory: bool,
    pub disk: bool,
    pub pids: bool,
}

impl NodePressure {
    /// From whether each of the Node's conditions, by its type, is true.
    pub fn from_conditions(holds: impl Fn(&str) -> bool) -> Self {
        Self {
            memory: holds("MemoryPressure"),
            disk: holds("DiskPressure"),
            pids: holds("PIDPressure"),
        }
    }

    /// Why the node takes no such pod now. Critical pods aren't to be asked about.
    pub fn admission_failure(self, spec: &PodSpec) -> Option<String> {
        let named = [
            (self.memory, "MemoryPressure"),
            (self.disk, "DiskPressure"),
            (self.pids, "PIDPressure"),
        ];
        let names: Vec<_> = named
            .into_iter()
            .filter_map(|(holds, name)| holds.then_some(name))
            .collect();
        let bears_memory_pressure = || {
            let (key, effect) = (
                "node.kubernetes.io/memory-pressure".into(),
                "NoSchedule".into(),
            );
            Qos::of(spec) != Qos::BestEffort
                || tolerates(
                    items(&spec.tolerations),
                    &Taint {
                        key,
                        effect,
                        ..Taint::default()
                    },
                )
        };
        let refused = self.disk || self.pids || (self.memory && !bears_memory_pressure());
        refused.then(|| format!("The node had condition: [{}]. ", names.join(" ")))
    }

    pub(crate) fn of(&mut self, resource: Resource) -> &mut bool {
        match resource {
            Resource::Memory => &mut self.memory,
            Resource::Disk => &mut self.disk,
            Resource::Pids => &mut self.pids,
        }
    }
}

/// Keeps each condition up for a while after its cause, so that the scheduler doesn't refill the
/// node at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    pub shown: NodePressure,
    until: [Option<Instant>; 3],
}

impl Hold {
    /// Takes in one look at the node. Like the next, it says whether a condition changed.
    pub fn note(&mut self, met: NodePressure, now: Instant, transition: Duration) -> bool {
        let before = self.shown;
        for (resource, until) in RESOURCES.into_iter().zip(self.until) {
            *self.shown.of(resource) = until.is_some_and(|until| now < until);
        }
        self.extend(met, now + transition);
        self.shown != before
    }

    pub fn extend(&mut self, mut raised: NodePressure, to: Instant) -> bool {
        let before = self.shown;
        for (resource, until) in RESOURCES.into_iter().zip(&mut self.until) {
            if *raised.of(resource) {
                (*self.shown.of(resource), *until) = (true, Some(to).max(*until));
            }
        }
        self.shown != before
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
        let (mut hold, start) = (Hold::default(), Instant::now());
        let seen =
            [(0, MEMORY), (5, DISK), (9, NONE), (10, NONE), (15, NONE)].map(|(second, met)| {
                (
                    hold.note(
                        met,
                        start + Duration::from_secs(second),
                        Duration::from_secs(10),
                    ),
                    hold.shown,
                )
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
        let (mut hold, now) = (Hold::default(), Instant::now());
        hold.extend(DISK, now + Duration::from_secs(5));
        assert!(hold.note(MEMORY, now, Duration::ZERO) && !hold.note(MEMORY, now, Duration::ZERO));
        assert!(hold.note(NONE, now, Duration::ZERO));
        assert_eq!(hold.shown, DISK);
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
