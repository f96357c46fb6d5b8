//! What the node is and has, as far as its pods depend on it.

use std::{net::IpAddr, path::Path};

use k8s_openapi::api::core::v1::{Node, Taint};
use plimsoll_base::files;
use plimsoll_model::{Quantity, Resources, Uid, selectors::Labels};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::machine;
use plimsoll_node_pod::Paths;
use plimsoll_topology::DevicesByResource;

use crate::spec::resources::ResourceHost;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// At most one of each family, the primary first.
    pub ips: Vec<IpAddr>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The resources that device plugins offer, or did.
    pub devices: Vec<String>,
    /// The Node object's, once it has been seen.
    pub uid: Option<Uid>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub apparmor: bool,
    pub selinux: bool,
    /// Files that tell of the CPUs' temperature, a side channel that containers mustn't read.
    pub masked_paths: Vec<String>,
    cgroup_v2: bool,
    swap_accounted: bool,
}

/// The labels that say what the node is. They are kept right for as long as it runs.
pub fn own_labels(settings: &NodeSettings) -> Labels {
    let architecture = machine::architecture();
    let labels = [
        ("kubernetes.io/hostname", settings.node_name.as_str()),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", architecture),
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", architecture),
    ];
    labels
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .chain(settings.node_labels.clone())
        .collect()
}

impl Facts {
    pub async fn of_machine(
        settings: &NodeSettings,
        paths: &Paths,
    ) -> Result<Self, plimsoll_node_host::Error> {
        let cpus = machine::cpu_count()? as i64;
        let pods = settings
            .pods_per_core
            .map_or(i64::MAX, |each| i64::from(each) * cpus)
            .min(settings.max_pods.into());
        let disk = machine::filesystem(&paths.root)?.capacity_bytes as i64;
        let mut capacity = Resources {
            cpu: cpus * 1000,
            memory: machine::memory_bytes()? as i64,
            ..Resources::default()
        };
        capacity
            .other
            .extend([("pods".into(), pods), ("ephemeral-storage".into(), disk)]);
        let pools = Vec::from_iter(
            machine::huge_pages()
                .into_iter()
                .map(|(size, count)| (size as i64, (size * count) as i64)),
        );
        capacity.other.extend(
            pools.iter().map(|(size, bytes)| {
                (format!("hugepages-{}", Quantity::from_value(*size)), *bytes)
            }),
        );

        let mut allocatable = unreserved(settings, &capacity);
        let huge: i64 = pools.iter().map(|(_, bytes)| bytes).sum();
        let margin = |signal: &str, of| {
            settings
                .eviction_hard
                .get(signal)
                .map_or(0, |threshold| threshold.of(of))
        };
        allocatable.memory = (allocatable.memory - margin("memory.available", capacity.memory))
            .saturating_sub(huge)
            .max(0);
        let storage = allocatable.entry("ephemeral-storage");
        *storage = (*storage - margin("nodefs.available", disk)).max(0);
        if !settings.local_storage_capacity_isolation {
            capacity.other.remove("ephemeral-storage");
            allocatable.other.remove("ephemeral-storage");
        }

        let (cgroups, cpus) = (Path::new("/sys/fs/cgroup"), "/sys/devices/system/cpu");
        let cgroup_v2 = cgroups.join("cgroup.controllers").exists();
        let swap_accounted = match cgroup_v2 {
            true => files::names(cgroups)
                .iter()
                .any(|child| cgroups.join(child).join("memory.swap.max").exists()),
            false => cgroups.join("memory/memory.memsw.limit_in_bytes").exists(),
        };
        let thermal = files::names(Path::new(cpus))
            .into_iter()
            .map(|cpu| format!("{cpus}/{cpu}/thermal_throttle"));
        Ok(Self {
            ips: super::address::find(settings).await,
            capacity,
            allocatable,
            devices: Vec::new(),
            uid: None,
            labels: own_labels(settings),
            taints: Vec::new(),
            apparmor: machine::apparmor_is_enabled(),
            selinux: machine::selinux_is_enabled(),
            masked_paths: thermal.filter(|path| Path::new(path).exists()).collect(),
            cgroup_v2,
            swap_accounted,
        })
    }

    /// Takes in what others set on the Node object: labels, taints and extended resources.
    pub fn absorb(&mut self, node: &Node) {
        self.uid = Some(Uid::of(&node.metadata));
        self.labels = node.metadata.labels.clone().unwrap_or_default();
        self.taints = node
            .spec
            .as_ref()
            .and_then(|spec| spec.taints.clone())
            .unwrap_or_default();
        let own = &self.capacity.other;
        self.allocatable
            .other
            .retain(|name, _| own.contains_key(name));
        let listed = Resources::of(
            node.status
                .as_ref()
                .and_then(|status| status.capacity.as_ref()),
        )
        .other;
        self.allocatable.other.extend(
            listed
                .into_iter()
                .filter(|(name, _)| name.contains('/') && !own.contains_key(name)),
        );
    }

    /// A resource whose plugin is away has no devices.
    pub fn count(&mut self, devices: &DevicesByResource) {
        self.devices = devices.keys().cloned().collect();
        for (resource, known) in devices {
            let all = known.iter().flatten();
            *self.capacity.entry(resource) = all.clone().count() as i64;
            *self.allocatable.entry(resource) =
                all.filter(|(_, device)| device.healthy).count() as i64;
        }
    }

    pub fn host<'a>(&self, settings: &'a NodeSettings) -> ResourceHost<'a> {
        let pools = self
            .capacity
            .other
            .iter()
            .filter(|(name, bytes)| name.starts_with("hugepages-") && **bytes > 0);
        let huge_pages = pools.map(|(name, _)| name.clone()).collect();
        ResourceHost {
            settings,
            huge_pages,
            memory: self.capacity.memory,
            cgroup_v2: self.cgroup_v2,
            swap_accounted: self.swap_accounted,
        }
    }
}

/// What is left of `capacity` after the reservations for the system and for Kubernetes.
pub fn unreserved(settings: &NodeSettings, capacity: &Resources) -> Resources {
    let mut left = capacity.clone();
    for (name, amount) in settings
        .kube_reserved
        .iter()
        .chain(&settings.system_reserved)
    {
        if capacity.get(name) > 0 {
            let own = left.entry(name);
            *own = (*own
                - if name == "cpu" {
                    amount.milli()
                } else {
                    amount.value()
                })
            .max(0);
        }
    }
    left
}
