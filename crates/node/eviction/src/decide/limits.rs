//! A pod's own limits on local storage, and when it must next be measured against them.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Container, PodSpec};
use plimsoll_model::{
    Quantity, Resources, items,
    requests::{containers, pod_limits},
};
use plimsoll_node_stats::disk::Usage;
use tokio::time::Instant;

use super::words::bytes;

const STORAGE: &str = "ephemeral-storage";
/// What others delete hides a pod's growth from the file system's figure, so each is scanned this
/// often regardless.
pub const SWEEP: Duration = Duration::from_secs(60);
const WHILE_STARTING: Duration = Duration::from_secs(5);
/// The rest after a scan, in multiples of the time that it took.
const REST: u32 = 20;

/// What a pod has on disk, by the name of the volume or the container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    pub volumes: Vec<(String, Usage)>,
    pub logs: Vec<(String, Usage)>,
    pub layers: Vec<(String, Usage)>,
}

/// In bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    volumes: BTreeMap<String, u64>,
    containers: Vec<(String, u64)>,
    pod: Option<u64>,
}

impl Limits {
    /// `None` if the pod has none. The kernel itself holds an emptyDir in memory to its size.
    pub fn of(spec: &PodSpec) -> Option<Self> {
        let positive = |amount: i64| u64::try_from(amount).ok().filter(|amount| *amount > 0);
        let volumes = items(&spec.volumes).iter().filter_map(|volume| {
            let on_disk = volume
                .empty_dir
                .as_ref()
                .filter(|dir| dir.medium.as_deref().is_none_or(str::is_empty))?;
            positive(Quantity::of(on_disk.size_limit.as_ref()?).value())
                .map(|limit| (volume.name.clone(), limit))
        });
        let limit_of =
            |container: &Container| positive(Resources::limits(&container.resources).get(STORAGE));
        let is_limited = containers(spec).any(|container| limit_of(container).is_some());
        let pod = is_limited
            .then(|| pod_limits(spec).get(STORAGE))
            .and_then(positive);
        // As under kubelet, an init container or a sidecar isn't held to its own limit. That only
        // adds to the pod's.
        let containers = spec
            .containers
            .iter()
            .filter_map(|one| Some((one.name.clone(), limit_of(one)?)))
            .collect();
        Some(Self {
            volumes: volumes.collect(),
            containers,
            pod,
        })
        .filter(|limits| *limits != Self::default())
    }

    /// Whether layers and logs count, and not just some volumes.
    pub fn cover_everything(&self) -> bool {
        self.pod.is_some()
    }

    pub fn cover_volume(&self, name: &str) -> bool {
        self.cover_everything() || self.volumes.contains_key(name)
    }

    /// How much more the pod can write before it may be over a limit, or the message for its
    /// eviction. As upstream, a container's own limit leaves out its layer where the runtime has a
    /// file system of its own.
    pub fn headroom(&self, used: &Footprint, layers_apart: bool) -> Result<u64, String> {
        let of = |list: &[(String, Usage)], name: Option<&str>| -> u64 {
            list.iter()
                .filter(|(own, _)| name.is_none_or(|name| own == name))
                .map(|(_, usage)| usage.bytes)
                .sum()
        };
        let mut headroom = u64::MAX;
        let mut check = |limit: u64, used: u64, say: &dyn Fn(String) -> String| {
            let over = || format!("{}. It was using {}. ", say(bytes(limit)), bytes(used));
            headroom = headroom.min(limit.checked_sub(used).ok_or_else(over)?);
            Ok::<_, String>(())
        };
        let volumes: HashMap<_, _> = used
            .volumes
            .iter()
            .map(|(name, usage)| (name, usage.bytes))
            .collect();
        for (name, limit) in &self.volumes {
            let say =
                |limit| format!("Usage of EmptyDir volume {name:?} exceeds the limit {limit:?}");
            check(*limit, volumes.get(name).copied().unwrap_or_default(), &say)?;
        }
        if let Some(limit) = self.pod {
            let say = |limit| {
                format!(
                    "Pod ephemeral local storage usage exceeds the total limit of containers \
                     {limit}"
                )
            };
            check(
                limit,
                of(&used.volumes, None) + of(&used.logs, None) + of(&used.layers, None),
                &say,
            )?;
        }
        for (name, limit) in &self.containers {
            let say = |limit| {
                format!("Container {name} exceeded its local ephemeral storage limit {limit:?}")
            };
            let layer = if layers_apart {
                0
            } else {
                of(&used.layers, Some(name))
            };
            check(*limit, of(&used.logs, Some(name)) + layer, &say)?;
        }
        Ok(headroom)
    }
}

/// A pod's last scan.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub ended: Instant,
    pub took: Duration,
    /// How much the file systems had grown, in all, when it began.
    pub growth: u64,
    pub headroom: u64,
    /// Whether the pod was still starting.
    pub partial: bool,
}

impl Scan {
    /// Soon, if the file systems have since grown by enough to put the pod over a limit.
    pub fn next(&self, growth: u64) -> Instant {
        let wait = match growth.saturating_sub(self.growth) > self.headroom {
            true => Duration::ZERO,
            false if self.partial => WHILE_STARTING,
            false => SWEEP,
        };
        self.ended + wait.max(self.took * REST)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::decide::MIB;

    fn limits(spec: Value) -> Option<Limits> {
        Limits::of(&from_value(spec).unwrap())
    }

    fn used(list: &[(&str, u64)]) -> Vec<(String, Usage)> {
        list.iter()
            .map(|(name, size)| {
                (
                    name.to_string(),
                    Usage {
                        bytes: size * MIB,
                        inodes: 1,
                    },
                )
            })
            .collect()
    }

    #[test]
    fn only_limits_that_need_a_scan_count() {
        let volumes = json!([
            {"name": "a", "emptyDir": {}},
            {"name": "b", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
            {"name": "c", "emptyDir": {"sizeLimit": "0"}},
        ]);
        let containers = json!([{"name": "c", "resources": {"requests": {STORAGE: "1Mi"}}}]);
        assert_eq!(
            limits(json!({"containers": containers, "volumes": volumes})),
            None
        );
    }

    #[test]
    fn a_volume_may_be_full_but_no_more() {
        let volumes =
            json!([{"name": "a", "emptyDir": {"sizeLimit": "5Mi"}}, {"name": "b", "emptyDir": {}}]);
        let limits = limits(json!({"containers": [], "volumes": volumes})).unwrap();
        assert!(
            limits.cover_volume("a") && !limits.cover_volume("b") && !limits.cover_everything()
        );
        let at = |size| {
            limits.headroom(
                &Footprint {
                    volumes: used(&[("a", size), ("b", 99)]),
                    ..Footprint::default()
                },
                false,
            )
        };
        assert_eq!((at(3), at(5)), (Ok(2 * MIB), Ok(0)));
        assert_eq!(
            at(6).unwrap_err(),
            "Usage of EmptyDir volume \"a\" exceeds the limit \"5Mi\". It was using 6Mi. "
        );
    }

    #[test]
    fn the_one_full_volume_is_found_among_as_many_as_a_pod_can_have() {
        let names = Vec::from_iter((0..60_000).map(|index| format!("v{index}")));
        let volumes = Vec::from_iter(
            names
                .iter()
                .map(|name| json!({"name": name, "emptyDir": {"sizeLimit": "1Mi"}})),
        );
        let limits = limits(json!({"containers": [], "volumes": volumes})).unwrap();
        assert!(names.iter().all(|name| limits.cover_volume(name)));
        let sizes = Vec::from_iter(
            names
                .iter()
                .map(|name| (&**name, if name == "v59999" { 2 } else { 1 })),
        );
        let found = limits.headroom(
            &Footprint {
                volumes: used(&sizes),
                ..Footprint::default()
            },
            false,
        );
        assert!(found.unwrap_err().contains("v59999"));
    }

    #[test]
    fn a_container_answers_for_its_layer_and_logs_and_the_pod_for_everything() {
        let container = |name| json!({"name": name, "resources": {"limits": {STORAGE: "10Mi"}}});
        let limits = limits(json!({"containers": [container("a"), container("b")]})).unwrap();
        let at = |volume, layer, apart| {
            let (volumes, logs, layers) = (
                used(&[("v", volume)]),
                used(&[("a", 4)]),
                used(&[("a", layer), ("b", 1)]),
            );
            limits.headroom(
                &Footprint {
                    volumes,
                    logs,
                    layers,
                },
                apart,
            )
        };
        assert_eq!((at(0, 5, false), at(0, 7, true)), (Ok(MIB), Ok(6 * MIB)));
        assert!(
            at(0, 7, false)
                .unwrap_err()
                .starts_with("Container a exceeded its local ephemeral storage limit")
        );
        assert!(
            at(11, 5, true)
                .unwrap_err()
                .ends_with("total limit of containers 20Mi. It was using 21Mi. ")
        );
    }

    #[test]
    fn a_sidecars_limit_only_adds_to_the_pods() {
        let container = |name| json!({"name": name, "resources": {"limits": {STORAGE: "10Mi"}}});
        let mut sidecar = container("sidecar");
        sidecar["restartPolicy"] = json!("Always");
        let limits =
            limits(json!({"containers": [container("main")], "initContainers": [sidecar]}))
                .unwrap();
        let at = |size| {
            limits.headroom(
                &Footprint {
                    logs: used(&[("sidecar", size)]),
                    ..Footprint::default()
                },
                false,
            )
        };
        assert_eq!(at(15), Ok(5 * MIB));
        assert!(at(21).is_err());
    }

    #[test]
    fn a_pod_is_scanned_when_it_could_be_over_and_a_slow_scan_rests_longer() {
        let scan = Scan {
            ended: Instant::now(),
            took: Duration::from_millis(10),
            growth: 100,
            headroom: 50,
            partial: false,
        };
        assert_eq!(
            [150, 151].map(|growth| (scan.next(growth) - scan.ended).as_millis()),
            [60_000, 200]
        );
        assert_eq!(
            Scan {
                partial: true,
                ..scan
            }
            .next(0)
                - scan.ended,
            WHILE_STARTING
        );
        assert_eq!(
            Scan {
                took: Duration::from_secs(5),
                ..scan
            }
            .next(0)
                - scan.ended,
            Duration::from_secs(100)
        );
    }
}
