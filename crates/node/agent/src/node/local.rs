//! What the node is and has, as far as its pods depend on it.

use std::{net::IpAddr, path::Path};

use k8s_openapi::api::core::v1::{Node, Taint};
use plimsoll_base::files;
use plimsoll_model::{Quantity, Resources, Uid, selectors::Labels};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{Error, machine};
use plimsoll_node_pod::Paths;
use plimsoll_topology::DevicesByResource;

use super::address;
use crate::spec::resources::ResourceHost;

const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
const HUGE_PAGES_PREFIX: &str = "hugepages-";

/// This node, as the machine and its Node object together describe it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalNode {
    /// At most one of each family, the primary first.
    pub ips: Vec<IpAddr>,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The resources that device plugins offer, or did.
    pub device_resources: Vec<String>,
    /// The Node object's UID, once that has been seen.
    pub uid: Option<Uid>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub has_apparmor: bool,
    pub has_selinux: bool,
    /// Files that tell of the CPUs' temperature, a side channel that containers mustn't read.
    pub masked_paths: Vec<String>,
    has_cgroup_v2: bool,
    has_swap_accounting: bool,
}

impl LocalNode {
    /// Reads the machine. The labels are the default ones until the Node object has been seen.
    pub async fn read(settings: &NodeSettings, paths: &Paths) -> Result<Self, Error> {
        let mut capacity = read_capacity(settings, paths)?;
        let mut allocatable = allocatable(settings, &capacity);
        if !settings.local_storage_capacity_isolation {
            capacity.other.remove(EPHEMERAL_STORAGE);
            allocatable.other.remove(EPHEMERAL_STORAGE);
        }
        let cgroups = Path::new("/sys/fs/cgroup");
        let has_cgroup_v2 = cgroups.join("cgroup.controllers").exists();
        let has_swap_accounting = if has_cgroup_v2 {
            let children = files::names(cgroups);
            children
                .iter()
                .any(|child| cgroups.join(child).join("memory.swap.max").exists())
        } else {
            cgroups.join("memory/memory.memsw.limit_in_bytes").exists()
        };
        Ok(Self {
            ips: address::find(settings).await,
            capacity,
            allocatable,
            device_resources: Vec::new(),
            uid: None,
            labels: initial_labels(settings),
            taints: Vec::new(),
            has_apparmor: machine::apparmor_is_enabled(),
            has_selinux: machine::selinux_is_enabled(),
            masked_paths: thermal_throttle_paths(),
            has_cgroup_v2,
            has_swap_accounting,
        })
    }

    /// Takes in what others set on the Node object: labels, taints and extended resources.
    pub fn update_from_api(&mut self, node: &Node) {
        self.uid = Some(Uid::of(&node.metadata));
        self.labels = node.metadata.labels.clone().unwrap_or_default();
        self.taints = node
            .spec
            .as_ref()
            .and_then(|spec| spec.taints.clone())
            .unwrap_or_default();

        let own = &self.capacity.other;
        let listed = Resources::of(
            node.status
                .as_ref()
                .and_then(|status| status.capacity.as_ref()),
        );
        let extended = listed
            .other
            .into_iter()
            .filter(|(name, _)| name.contains('/') && !own.contains_key(name));
        self.allocatable
            .other
            .retain(|name, _| own.contains_key(name));
        self.allocatable.other.extend(extended);
    }

    /// Takes in the devices that plugins offer. A resource whose plugin is away has none.
    pub fn update_devices(&mut self, devices: &DevicesByResource) {
        self.device_resources = devices.keys().cloned().collect();
        for (resource, offered) in devices {
            let all = offered.iter().flatten();
            *self.capacity.entry(resource) = all.clone().count() as i64;
            *self.allocatable.entry(resource) =
                all.filter(|(_, device)| device.healthy).count() as i64;
        }
    }

    /// What the cgroup limits of containers depend on.
    pub fn resource_host<'a>(&self, settings: &'a NodeSettings) -> ResourceHost<'a> {
        // An empty pool counts too, since it may get pages while a container runs.
        let pools = huge_page_pools(&self.capacity);
        ResourceHost {
            settings,
            huge_pages: pools.map(|(name, _)| name.clone()).collect(),
            memory: self.capacity.memory,
            cgroup_v2: self.has_cgroup_v2,
            swap_accounted: self.has_swap_accounting,
        }
    }
}

/// The labels that the node registers with: the well-known ones, and those of `--node-labels`.
pub fn initial_labels(settings: &NodeSettings) -> Labels {
    let architecture = machine::architecture();
    let well_known = [
        ("kubernetes.io/hostname", settings.node_name.as_str()),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", architecture),
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", architecture),
    ];
    let well_known = well_known
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()));
    well_known.chain(settings.node_labels.clone()).collect()
}

fn read_capacity(settings: &NodeSettings, paths: &Paths) -> Result<Resources, Error> {
    let cpus = machine::cpu_count()? as i64;
    let pods_by_cores = settings
        .pods_per_core
        .map_or(i64::MAX, |each| i64::from(each) * cpus);
    let disk = machine::filesystem(&paths.root)?.capacity_bytes as i64;
    let mut capacity = Resources {
        cpu: cpus * 1000,
        memory: machine::memory_bytes()? as i64,
        ..Resources::default()
    };
    *capacity.entry("pods") = pods_by_cores.min(settings.max_pods.into());
    *capacity.entry(EPHEMERAL_STORAGE) = disk;
    for (size, count) in machine::huge_pages() {
        let name = format!("{HUGE_PAGES_PREFIX}{}", Quantity::from_value(size as i64));
        *capacity.entry(&name) = (size * count) as i64;
    }
    Ok(capacity)
}

/// What is left for pods after the reservations, the hard eviction thresholds and the huge pages.
fn allocatable(settings: &NodeSettings, capacity: &Resources) -> Resources {
    let threshold = |signal: &str, resource: &str| {
        let threshold = settings.eviction_hard.get(signal);
        threshold.map_or(0, |threshold| threshold.of(capacity.get(resource)))
    };
    let huge_pages: i64 = huge_page_pools(capacity).map(|(_, bytes)| bytes).sum();
    let mut left = without_reservations(settings, capacity);
    left.memory = (left.memory - threshold("memory.available", "memory"))
        .saturating_sub(huge_pages)
        .max(0);
    let storage = left.entry(EPHEMERAL_STORAGE);
    *storage = (*storage - threshold("nodefs.available", EPHEMERAL_STORAGE)).max(0);
    left
}

/// What is left of `capacity` after `kubeReserved` and `systemReserved`.
pub fn without_reservations(settings: &NodeSettings, capacity: &Resources) -> Resources {
    let mut left = capacity.clone();
    for (name, quantity) in settings
        .kube_reserved
        .iter()
        .chain(&settings.system_reserved)
    {
        if capacity.get(name) > 0 {
            let reserved = if name == "cpu" {
                quantity.milli()
            } else {
                quantity.value()
            };
            let amount = left.entry(name);
            *amount = (*amount - reserved).max(0);
        }
    }
    left
}

fn huge_page_pools(capacity: &Resources) -> impl Iterator<Item = (&String, &i64)> {
    capacity
        .other
        .iter()
        .filter(|(name, _)| name.starts_with(HUGE_PAGES_PREFIX))
}

fn thermal_throttle_paths() -> Vec<String> {
    const CPUS: &str = "/sys/devices/system/cpu";
    let names = files::names(Path::new(CPUS)).into_iter();
    let paths = names.map(|cpu| format!("{CPUS}/{cpu}/thermal_throttle"));
    paths.filter(|path| Path::new(path).exists()).collect()
}
