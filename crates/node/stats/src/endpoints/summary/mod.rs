//! `/stats/summary`: kubelet's Summary API, with the reclaimable parts of memory and the CPU's
//! throttling added.

mod types;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Volume;
use plimsoll_model::items;
use rustix::time::{ClockId, clock_gettime};

use self::types::*;
use super::BodyWriter;
use crate::{
    disk::{DiskUsage, Filesystem},
    kernel::Interface,
    snapshot::{
        CgroupStats, ContainerStorage, NodeSnapshot, NodeStorage, PodSnapshot, PodStorage,
        UsedFilesystem,
    },
};

/// `started` is when the agent started. Without `storage`, the summary has only CPU and memory.
pub async fn write(
    out: &mut BodyWriter,
    node_name: &str,
    started: Timestamp,
    snapshot: &NodeSnapshot,
    storage: Option<&NodeStorage>,
) -> Option<()> {
    let time = format!("{:.0}", snapshot.time);
    let builder = SummaryBuilder {
        time: &time,
        storage,
    };
    out.text.extend(br#"{"node":"#);
    serde_json::to_writer(&mut out.text, &builder.node(node_name, started, snapshot)).ok()?;
    out.text.extend(br#","pods":["#);
    for (index, pod) in snapshot.pods.iter().enumerate() {
        if index > 0 {
            out.text.push(b',');
        }
        let pod_storage = storage.and_then(|storage| storage.pods.get(index));
        serde_json::to_writer(&mut out.text, &builder.pod(pod, pod_storage)).ok()?;
        out.flush_if_full().await?;
    }
    out.text.extend(b"]}\n");
    Some(())
}

/// Converts the parts of a snapshot to the API's types.
struct SummaryBuilder<'a> {
    time: &'a str,
    storage: Option<&'a NodeStorage>,
}

impl<'a> SummaryBuilder<'a> {
    fn node(
        &self,
        node_name: &'a str,
        started: Timestamp,
        snapshot: &'a NodeSnapshot,
    ) -> NodeStats<'a> {
        let node = &snapshot.node;
        let time = self.time;
        let uptime = Duration::from_secs(clock_gettime(ClockId::Boottime).tv_sec as u64);
        let booted = Time(snapshot.time.checked_sub(uptime).unwrap_or_default());
        let system = [
            ("kubelet", &node.agent, Time(started)),
            ("pods", &node.all_pods, booted),
        ];
        let system = system.into_iter().filter_map(|(name, stats, start_time)| {
            Some(ContainerStats {
                name,
                start_time,
                usage: self.usage(stats.as_ref()?),
                rootfs: None,
                logs: None,
            })
        });
        let mut usage = self.usage(&node.stats);
        usage.cpu.psi = node.cpu_psi;
        usage.memory.psi = node.memory_psi;
        usage.memory.available_bytes = Some(node.available);
        let io_psi = node.io_psi.filter(|_| self.storage.is_some());
        let runtime_fs =
            |used: Option<UsedFilesystem>| self.fs(Some(used?.filesystem), Some(used?.usage));
        NodeStats {
            node_name,
            system_containers: system.collect(),
            start_time: booted,
            usage,
            io: io_psi.map(|psi| IoStats { time, psi }),
            network: self.network(&node.interfaces),
            fs: self.node_fs(),
            runtime: self.storage.map(|storage| RuntimeStats {
                image_fs: runtime_fs(storage.images),
                container_fs: runtime_fs(storage.containers),
            }),
            rlimit: node.tasks.map(|tasks| Rlimit {
                time,
                maxpid: tasks.limit,
                curproc: tasks.current,
            }),
        }
    }

    fn node_fs(&self) -> Option<FsStats<'a>> {
        let nodefs = self.storage?.node?;
        let usage = DiskUsage {
            bytes: nodefs.capacity_bytes.saturating_sub(nodefs.free_bytes),
            inodes: nodefs.inodes.saturating_sub(nodefs.free_inodes),
        };
        self.fs(Some(nodefs), Some(usage))
    }

    fn pod(&self, pod: &'a PodSnapshot, storage: Option<&PodStorage>) -> PodStats<'a> {
        let view = &pod.view;
        let nodefs = self.storage.and_then(|node| node.node);
        let specs: &[Volume] = view
            .pod
            .spec
            .as_ref()
            .map_or(&[], |spec| items(&spec.volumes));
        let volumes = storage.iter().flat_map(|storage| &storage.volumes);
        let volumes = volumes.filter_map(|volume| {
            Some(VolumeStats {
                name: &specs.get(volume.index)?.name,
                fs: self.fs(Some(volume.filesystem), volume.usage)?,
            })
        });
        PodStats {
            pod_ref: PodRef {
                name: view.name(),
                namespace: view.namespace(),
                uid: view.uid(),
            },
            start_time: view.status.start_time.as_ref().map(|time| Time(time.0)),
            containers: self.containers(pod, storage),
            usage: self.usage(&pod.stats),
            network: self.network(&pod.interfaces),
            volume: volumes.collect(),
            ephemeral_storage: storage.and_then(|storage| self.fs(nodefs, Some(storage.ephemeral))),
            process_stats: pod
                .stats
                .tasks
                .map(|process_count| ProcessStats { process_count }),
        }
    }

    fn containers(
        &self,
        pod: &'a PodSnapshot,
        storage: Option<&PodStorage>,
    ) -> Vec<ContainerStats<'a>> {
        let containerfs = self
            .storage
            .and_then(|node| Some(node.containers?.filesystem));
        let logs_fs = self.storage.and_then(|node| node.logs);
        let mut containers = Vec::new();
        for (index, (container, stats)) in pod.containers().enumerate() {
            let used = storage.and_then(|storage| storage.containers.get(index).copied());
            let ContainerStorage { layer, logs } = used.unwrap_or_default();
            containers.push(ContainerStats {
                name: &container.status.name,
                start_time: Time(Timestamp::from_second(container.started).unwrap_or_default()),
                usage: self.usage(stats),
                rootfs: self.fs(containerfs, layer),
                logs: self.fs(logs_fs, logs),
            });
        }
        containers
    }

    fn usage(&self, stats: &CgroupStats) -> CpuAndMemory<'a> {
        let time = self.time;
        let throttling = stats.cpu.throttling;
        let memory = &stats.memory;
        CpuAndMemory {
            cpu: CpuStats {
                time,
                usage_nano_cores: stats.nano_cores,
                usage_core_nano_seconds: stats.cpu.nanos,
                periods: throttling.map(|all| all.periods),
                throttled_periods: throttling.map(|all| all.throttled_periods),
                throttled_nano_seconds: throttling.map(|all| all.throttled_nanos),
                psi: None,
            },
            memory: MemoryStats {
                time,
                available_bytes: stats
                    .memory_limit
                    .map(|limit| limit.saturating_sub(memory.working_set)),
                usage_bytes: memory.usage,
                working_set_bytes: memory.working_set,
                rss_bytes: memory.rss,
                reclaimable_cache_bytes: memory.reclaimable_cache,
                reclaimable_slab_bytes: memory.reclaimable_slab,
                page_faults: memory.page_faults,
                major_page_faults: memory.major_page_faults,
                psi: None,
            },
            swap: stats.swap.map(|swap_usage_bytes| SwapStats {
                time,
                swap_usage_bytes,
            }),
        }
    }

    /// Lists all interfaces, and repeats the default one at the top: `eth0`, or else the first.
    fn network(&self, all: &'a [Interface]) -> Option<NetworkStats<'a>> {
        let convert = |interface: &'a Interface| InterfaceStats {
            name: &interface.name,
            rx_bytes: interface.received.bytes,
            rx_errors: interface.received.errors,
            tx_bytes: interface.sent.bytes,
            tx_errors: interface.sent.errors,
        };
        let main = convert(
            all.iter()
                .find(|interface| interface.name == "eth0")
                .or(all.first())?,
        );
        Some(NetworkStats {
            time: self.time,
            main,
            interfaces: all.iter().map(convert).collect(),
        })
    }

    fn fs(&self, filesystem: Option<Filesystem>, usage: Option<DiskUsage>) -> Option<FsStats<'a>> {
        let filesystem = filesystem?;
        Some(FsStats {
            time: self.time,
            available_bytes: filesystem.available_bytes,
            capacity_bytes: filesystem.capacity_bytes,
            used_bytes: usage.map(|usage| usage.bytes),
            inodes_free: filesystem.free_inodes,
            inodes: filesystem.inodes,
            inodes_used: usage.map(|usage| usage.inodes),
        })
    }
}
