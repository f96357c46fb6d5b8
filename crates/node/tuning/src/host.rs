//! Reads a host's CPUs, NUMA nodes and kernel from `sys` and `proc` below a root.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use plimsoll_model::{CpuSet, Quantity};
use plimsoll_node_host::{Error, files, machine::huge_pages_in};
use plimsoll_profile::{CpuVendor, HostInfo};
use plimsoll_topology::{MachineTopology, NumaNode, ResourceAmounts};

pub(crate) const CPUS: &str = "sys/devices/system/cpu";
pub(crate) const NODES: &str = "sys/devices/system/node";
const PAGES: &str = "sys/kernel/mm/hugepages";

pub fn read(root: &Path) -> Result<HostInfo, Error> {
    let optional = |file| files::read(root.join(file)).unwrap_or_default();
    let cpus = files::read(root.join("proc/cpuinfo"))?;
    let id = cpus
        .lines()
        .find_map(|line| line.strip_prefix("vendor_id")?.split_once(':'))
        .unwrap_or_default()
        .1;
    Ok(HostInfo {
        vendor: CpuVendor::of(id.trim(), &optional("sys/devices/cpu/caps/pmu_name")),
        machine: read_topology(root)?,
        cpus: files::cpu_set(root.join(CPUS).join("present"))?,
        page_sizes: huge_pages_in(&root.join(PAGES))
            .keys()
            .map(|bytes| bytes >> 10)
            .collect(),
        kernel_arguments: files::read(root.join("proc/cmdline"))?
            .split_whitespace()
            .map(Into::into)
            .collect(),
        real_time_kernel: optional("sys/kernel/realtime") == "1",
    })
}

pub fn read_topology(root: &Path) -> Result<MachineTopology, Error> {
    let mut online = files::cpu_set(root.join(CPUS).join("online"))?;
    // A sandbox may have been given only some of them.
    for file in [
        "sys/fs/cgroup/cpuset.cpus.effective",
        "sys/fs/cgroup/cpuset/cpuset.effective_cpus",
    ] {
        if let Some(usable) = files::cpu_set(root.join(file))
            .ok()
            .filter(|usable| usable.intersects(&online))
        {
            online = &online & &usable;
        }
    }
    // A CPU whose neighbours the kernel doesn't name stands alone.
    let groups = |file: &str| {
        let group = |cpu| {
            files::cpu_set(root.join(format!("{CPUS}/cpu{cpu}/{file}")))
                .unwrap_or([cpu].into_iter().collect())
        };
        let mut groups = Vec::from_iter(BTreeSet::from_iter(
            online.iter().map(|cpu| &group(cpu) & &online),
        ));
        groups.sort_by_key(CpuSet::first);
        groups
    };
    let mut numa_nodes = BTreeMap::new();
    for number in
        files::folders(root.join(NODES)).filter_map(|name| name.strip_prefix("node")?.parse().ok())
    {
        let folder = root.join(format!("{NODES}/node{number}"));
        let cpus = &files::cpu_set(folder.join("cpulist"))? & &online;
        numa_nodes.insert(
            number,
            NumaNode {
                cpus,
                memory: memory(&folder.join("meminfo"), &folder.join("hugepages"))?,
            },
        );
    }
    // A kernel can be built without NUMA.
    if numa_nodes.is_empty() {
        numa_nodes.insert(
            0,
            NumaNode {
                cpus: online.clone(),
                memory: memory(&root.join("proc/meminfo"), &root.join(PAGES))?,
            },
        );
    }
    Ok(MachineTopology {
        numa_nodes,
        sockets: groups("topology/core_siblings_list"),
        caches: groups("cache/index3/shared_cpu_list"),
        cores: groups("topology/thread_siblings_list"),
    })
}

fn memory(info: &Path, pages: &Path) -> Result<ResourceAmounts, Error> {
    let all = files::parse(info, |text| {
        files::kibibytes(
            text.lines()
                .find_map(|line| line.split_once("MemTotal:"))?
                .1,
        )
    })?;
    let pool = |(size, count): (u64, u64)| {
        (
            format!("hugepages-{}", Quantity::from_value(size as i64)),
            (size * count) as i64,
        )
    };
    let mut amounts: ResourceAmounts = huge_pages_in(pages).into_iter().map(pool).collect();
    amounts.insert("memory".into(), all as i64 - amounts.values().sum::<i64>());
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::tree;

    fn spelled<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> String {
        Vec::from_iter(sets.into_iter().map(CpuSet::to_string)).join(" ")
    }

    #[test]
    fn an_offline_cpu_is_in_no_group_and_huge_pages_are_not_memory() {
        let root = tree(&[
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
        let HostInfo {
            vendor,
            machine,
            cpus,
            page_sizes,
            kernel_arguments,
            ..
        } = read(root.path()).unwrap();
        assert_eq!(
            (vendor, cpus.len(), page_sizes, kernel_arguments.len()),
            (CpuVendor::RecentIntel, 4, [2048].into(), 2)
        );
        assert_eq!(spelled(&machine.cores), "0,2 1");
        assert_eq!(spelled(&machine.sockets), "0 1 2");
        assert_eq!(
            spelled(machine.numa_nodes.values().map(|zone| &zone.cpus)),
            "0,2 1"
        );
        assert_eq!(
            machine.numa_nodes[&0].memory,
            [
                ("hugepages-2Mi".into(), 6 << 20),
                ("memory".into(), 4 << 20)
            ]
            .into()
        );
    }

    #[test]
    fn a_kernel_without_numa_has_one_node() {
        let root = tree(&[
            ("CPUS/online", "0-1"),
            ("proc/meminfo", "MemTotal: 1024 kB"),
        ]);
        let zone = NumaNode {
            cpus: "0-1".parse().unwrap(),
            memory: [("memory".into(), 1 << 20)].into(),
        };
        assert_eq!(
            read_topology(root.path()).unwrap().numa_nodes,
            [(0, zone)].into()
        );
    }
}
