//! A pod's own limits on local storage, and when the pod must next be measured against them.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Container, PodSpec};
use plimsoll_model::{
    Quantity, Resources, items,
    requests::{containers, pod_limits},
};
use plimsoll_node_stats::disk::DiskUsage;
use tokio::time::Instant;

use super::messages::bytes;

const STORAGE: &str = "ephemeral-storage";
/// Every pod with limits is scanned at least this often, since files that others delete can hide
/// the pod's growth from the file system's free space.
pub const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(60);
const STARTING_SCAN_INTERVAL: Duration = Duration::from_secs(5);
/// The next scan waits at least this many times as long as the last one took.
const SCAN_COST_FACTOR: u32 = 20;

/// What a pod uses on disk, by the name of the volume or the container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodStorageUsage {
    pub volumes: Vec<(String, DiskUsage)>,
    pub logs: Vec<(String, DiskUsage)>,
    pub layers: Vec<(String, DiskUsage)>,
}

impl PodStorageUsage {
    pub fn total(&self) -> DiskUsage {
        let mut total = DiskUsage::default();
        for (_, usage) in self.volumes.iter().chain(&self.logs).chain(&self.layers) {
            total += *usage;
        }
        total
    }
}

/// The limits, in bytes, of a pod's emptyDir volumes, of its containers and of the whole pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageLimits {
    volumes: BTreeMap<String, u64>,
    containers: Vec<(String, u64)>,
    pod: Option<u64>,
}

/// A limit that a pod is over. Its text is the eviction's message.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}. It was using {}. ", .scope.describe(*.limit), bytes(*.used))]
pub struct LimitExceeded {
    scope: LimitScope,
    limit: u64,
    used: u64,
}

#[derive(Debug, PartialEq)]
enum LimitScope {
    Volume(String),
    Pod,
    Container(String),
}

impl LimitScope {
    fn describe(&self, limit: u64) -> String {
        let limit = bytes(limit);
        match self {
            Self::Volume(name) => {
                format!("Usage of EmptyDir volume {name:?} exceeds the limit {limit:?}")
            }
            Self::Pod => format!(
                "Pod ephemeral local storage usage exceeds the total limit of containers {limit}"
            ),
            Self::Container(name) => {
                format!("Container {name} exceeded its local ephemeral storage limit {limit:?}")
            }
        }
    }
}

impl StorageLimits {
    /// Returns `None` if the pod has no limits. An emptyDir in memory doesn't count, because the
    /// kernel enforces its size.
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
        // As under kubelet, an init container or a sidecar isn't checked against its own limit. Its
        // limit only adds to the pod's.
        let containers = spec
            .containers
            .iter()
            .filter_map(|one| Some((one.name.clone(), limit_of(one)?)))
            .collect();
        let limits = Self {
            volumes: volumes.collect(),
            containers,
            pod,
        };
        (limits != Self::default()).then_some(limits)
    }

    /// Whether writable layers and logs must be measured, and not just some volumes.
    pub fn cover_everything(&self) -> bool {
        self.pod.is_some()
    }

    pub fn cover_volume(&self, name: &str) -> bool {
        self.cover_everything() || self.volumes.contains_key(name)
    }

    /// Returns how many more bytes the pod can write before it may be over a limit.
    ///
    /// As upstream, a container's own limit leaves out its writable layer if the runtime has a
    /// dedicated file system.
    pub fn headroom(
        &self,
        usage: &PodStorageUsage,
        dedicated_imagefs: bool,
    ) -> Result<u64, LimitExceeded> {
        let mut headroom = u64::MAX;
        let mut check = |limit: u64, used: u64, scope: &dyn Fn() -> LimitScope| {
            if used > limit {
                return Err(LimitExceeded {
                    scope: scope(),
                    limit,
                    used,
                });
            }
            headroom = headroom.min(limit - used);
            Ok(())
        };
        let volumes: HashMap<_, _> = usage
            .volumes
            .iter()
            .map(|(name, usage)| (name, usage.bytes))
            .collect();
        for (name, limit) in &self.volumes {
            let used = volumes.get(name).copied().unwrap_or_default();
            check(*limit, used, &|| LimitScope::Volume(name.clone()))?;
        }
        if let Some(limit) = self.pod {
            check(limit, usage.total().bytes, &|| LimitScope::Pod)?;
        }
        for (name, limit) in &self.containers {
            let mut used = bytes_of(&usage.logs, name);
            if !dedicated_imagefs {
                used += bytes_of(&usage.layers, name);
            }
            check(*limit, used, &|| LimitScope::Container(name.clone()))?;
        }
        Ok(headroom)
    }
}

fn bytes_of(list: &[(String, DiskUsage)], container: &str) -> u64 {
    let own = list.iter().filter(|(name, _)| name == container);
    own.map(|(_, usage)| usage.bytes).sum()
}

/// The outcome of a pod's latest scan.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub ended: Instant,
    pub took: Duration,
    /// How many bytes the file systems had grown by, in total, when the scan began.
    pub growth: u64,
    pub headroom: u64,
    /// Whether the pod was still starting, so that the scan may have missed a container.
    pub partial: bool,
}

impl Scan {
    /// When the next scan is due. That is soon if the file systems have since grown by enough to
    /// put the pod over a limit.
    pub fn next(&self, growth: u64) -> Instant {
        let wait = if growth.saturating_sub(self.growth) > self.headroom {
            Duration::ZERO
        } else if self.partial {
            STARTING_SCAN_INTERVAL
        } else {
            MAX_SCAN_INTERVAL
        };
        self.ended + wait.max(self.took * SCAN_COST_FACTOR)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::policy::MIB;

    fn limits(spec: Value) -> Option<StorageLimits> {
        StorageLimits::of(&from_value(spec).unwrap())
    }

    fn used(list: &[(&str, u64)]) -> Vec<(String, DiskUsage)> {
        list.iter()
            .map(|(name, size)| {
                (
                    name.to_string(),
                    DiskUsage {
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
                &PodStorageUsage {
                    volumes: used(&[("a", size), ("b", 99)]),
                    ..PodStorageUsage::default()
                },
                false,
            )
        };
        assert_eq!((at(3), at(5)), (Ok(2 * MIB), Ok(0)));
        assert_eq!(
            at(6).unwrap_err().to_string(),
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
            &PodStorageUsage {
                volumes: used(&sizes),
                ..PodStorageUsage::default()
            },
            false,
        );
        assert!(found.unwrap_err().to_string().contains("v59999"));
    }

    #[test]
    fn a_container_answers_for_its_layer_and_logs_and_the_pod_for_everything() {
        let container = |name| json!({"name": name, "resources": {"limits": {STORAGE: "10Mi"}}});
        let limits = limits(json!({"containers": [container("a"), container("b")]})).unwrap();
        let at = |volume, layer, apart| {
            let usage = PodStorageUsage {
                volumes: used(&[("v", volume)]),
                logs: used(&[("a", 4)]),
                layers: used(&[("a", layer), ("b", 1)]),
            };
            limits
                .headroom(&usage, apart)
                .map_err(|error| error.to_string())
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
                &PodStorageUsage {
                    logs: used(&[("sidecar", size)]),
                    ..PodStorageUsage::default()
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
        let starting = Scan {
            partial: true,
            ..scan
        };
        assert_eq!(starting.next(0) - scan.ended, STARTING_SCAN_INTERVAL);
        let slow = Scan {
            took: Duration::from_secs(5),
            ..scan
        };
        assert_eq!(slow.next(0) - scan.ended, Duration::from_secs(100));
    }
}
