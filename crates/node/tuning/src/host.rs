//! Reads a host's CPUs, NUMA nodes and kernel from `sys` and `proc` below a root.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use plimsoll_model::{CpuSet, Quantity};
use plimsoll_node_host::{Error, files, machine::huge_pages_in};
use plimsoll_profile::{CpuVendor, HostInfo};
use plimsoll_topology::{MachineTopology, NumaNode, ResourceAmounts};

pub(crate) const CPU_FOLDER: &str = "sys/devices/system/cpu";
pub(crate) const NUMA_FOLDER: &str = "sys/devices/system/node";
const HUGE_PAGES_FOLDER: &str = "sys/kernel/mm/hugepages";
/// The CPUs of the root cgroup, under cgroup v2 and v1.
const ROOT_CPUSETS: [&str; 2] = [
    "sys/fs/cgroup/cpuset.cpus.effective",
    "sys/fs/cgroup/cpuset/cpuset.effective_cpus",
];

/// Reads all that a profile depends on.
pub fn read(root: &Path) -> Result<HostInfo, Error> {
    let read_optional = |file| files::read(root.join(file)).unwrap_or_default();
    let cpuinfo = files::read(root.join("proc/cpuinfo"))?;
    let vendor_id = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("vendor_id")?.split_once(':'))
        .map_or("", |(_, id)| id.trim());
    let huge_pages = huge_pages_in(&root.join(HUGE_PAGES_FOLDER));
    let command_line = files::read(root.join("proc/cmdline"))?;
    Ok(HostInfo {
        vendor: CpuVendor::detect(vendor_id, &read_optional("sys/devices/cpu/caps/pmu_name")),
        machine: read_topology(root)?,
        cpus: files::cpu_set(root.join(CPU_FOLDER).join("present"))?,
        page_sizes: huge_pages.keys().map(|bytes| bytes >> 10).collect(),
        kernel_arguments: command_line.split_whitespace().map(Into::into).collect(),
        real_time_kernel: read_optional("sys/kernel/realtime") == "1",
    })
}

/// Reads the layout of the CPUs that are online and usable, and of the memory.
pub fn read_topology(root: &Path) -> Result<MachineTopology, Error> {
    let cpus = usable_cpus(root)?;
    Ok(MachineTopology {
        numa_nodes: numa_nodes(root, &cpus)?,
        sockets: cpu_groups(root, &cpus, "topology/core_siblings_list"),
        caches: cpu_groups(root, &cpus, "cache/index3/shared_cpu_list"),
        cores: cpu_groups(root, &cpus, "topology/thread_siblings_list"),
    })
}

/// The CPUs that are online. In a sandbox, the root cgroup may allow only some of them.
fn usable_cpus(root: &Path) -> Result<CpuSet, Error> {
    let mut cpus = files::cpu_set(root.join(CPU_FOLDER).join("online"))?;
    for file in ROOT_CPUSETS {
        if let Ok(allowed) = files::cpu_set(root.join(file))
            && allowed.intersects(&cpus)
        {
            cpus = &cpus & &allowed;
        }
    }
    Ok(cpus)
}

/// Groups the CPUs by the list of siblings that each has in `file`. A CPU without that file is a
/// group by itself.
fn cpu_groups(root: &Path, cpus: &CpuSet, file: &str) -> Vec<CpuSet> {
    let group_of = |cpu| match files::cpu_set(root.join(format!("{CPU_FOLDER}/cpu{cpu}/{file}"))) {
        Ok(siblings) => &siblings & cpus,
        Err(_) => CpuSet::from_iter([cpu]),
    };
    let distinct: BTreeSet<_> = cpus.iter().map(group_of).collect();
    let mut groups = Vec::from_iter(distinct);
    groups.sort_by_key(CpuSet::first);
    groups
}

fn numa_nodes(root: &Path, cpus: &CpuSet) -> Result<BTreeMap<u32, NumaNode>, Error> {
    let mut numa_nodes = BTreeMap::new();
    let names = files::folders(root.join(NUMA_FOLDER));
    for id in names.filter_map(|name| name.strip_prefix("node")?.parse().ok()) {
        let folder = root.join(format!("{NUMA_FOLDER}/node{id}"));
        let numa_node = NumaNode {
            cpus: &files::cpu_set(folder.join("cpulist"))? & cpus,
            memory: memory(&folder.join("meminfo"), &folder.join("hugepages"))?,
        };
        numa_nodes.insert(id, numa_node);
    }
    // A kernel can be built without NUMA.
    if numa_nodes.is_empty() {
        let whole_machine = NumaNode {
            cpus: cpus.clone(),
            memory: memory(&root.join("proc/meminfo"), &root.join(HUGE_PAGES_FOLDER))?,
        };
        numa_nodes.insert(0, whole_machine);
    }
    Ok(numa_nodes)
}

/// The bytes in each pool of huge pages, and in the ordinary memory that is left.
fn memory(meminfo: &Path, huge_pages_folder: &Path) -> Result<ResourceAmounts, Error> {
    let total_bytes = files::parse(meminfo, |text| {
        let (_, amount) = text.lines().find_map(|line| line.split_once("MemTotal:"))?;
        files::kibibytes(amount)
    })?;
    let mut amounts = ResourceAmounts::new();
    for (page_bytes, count) in huge_pages_in(huge_pages_folder) {
        let resource = format!("hugepages-{}", Quantity::from_value(page_bytes as i64));
        amounts.insert(resource, (page_bytes * count) as i64);
    }
    let huge_bytes: i64 = amounts.values().sum();
    amounts.insert("memory".into(), total_bytes as i64 - huge_bytes);
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::fake_root;

    fn lists<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> Vec<String> {
        sets.into_iter().map(CpuSet::to_string).collect()
    }

    #[test]
    fn an_offline_cpu_is_in_no_group_and_huge_pages_are_not_memory() {
        let root = fake_root(&[
            ("proc/cpuinfo", "processor\t: 0\nvendor_id\t: GenuineIntel"),
            ("proc/cmdline", "ro nohz=on"),
            ("sys/devices/cpu/caps/pmu_name", "icelake"),
            ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "3"),
            ("CPUS/present", "0-3"),
            ("CPUS/online", "0-2"),
            ("CPUS/cpu0/topology/thread_siblings_list", "0,2"),
            ("CPUS/cpu1/topology/thread_siblings_list", "1,3"),
            ("CPUS/cpu2/topology/thread_siblings_list", "0,2"),
            ("NODES/node0/cpulist", "0,2"),
            (
                "NODES/node0/meminfo",
                "Node 0 MemTotal:       10240 kB\nNode 0 MemFree: 4 kB",
            ),
            ("NODES/node0/hugepages/hugepages-2048kB/nr_hugepages", "3"),
            ("NODES/node1/cpulist", "1,3"),
            ("NODES/node1/meminfo", "Node 1 MemTotal: 0 kB"),
            ("NODES/power/async", "disabled"),
        ]);
        let host = read(root.path()).unwrap();
        assert_eq!(host.vendor, CpuVendor::RecentIntel);
        assert_eq!(host.cpus.len(), 4);
        assert_eq!(host.page_sizes, [2048].into());
        assert_eq!(host.kernel_arguments, ["ro", "nohz=on"]);

        let machine = host.machine;
        assert_eq!(lists(&machine.cores), ["0,2", "1"]);
        assert_eq!(lists(&machine.sockets), ["0", "1", "2"]);
        assert_eq!(
            lists(machine.numa_nodes.values().map(|it| &it.cpus)),
            ["0,2", "1"]
        );
        let memory = [
            ("hugepages-2Mi".into(), 6 << 20),
            ("memory".into(), 4 << 20),
        ];
        assert_eq!(machine.numa_nodes[&0].memory, memory.into());
    }

    #[test]
    fn a_kernel_without_numa_has_one_node() {
        let root = fake_root(&[
            ("CPUS/online", "0-1"),
            ("proc/meminfo", "MemTotal: 1024 kB"),
        ]);
        let expected = NumaNode {
            cpus: "0-1".parse().unwrap(),
            memory: [("memory".into(), 1 << 20)].into(),
        };
        let machine = read_topology(root.path()).unwrap();
        assert_eq!(machine.numa_nodes, [(0, expected)].into());
    }
}
