//! `/stats/summary`, in kubelet's shape, with the reclaimable parts of memory and the CPU's
//! throttling added.

mod shapes;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Volume;
use plimsoll_model::items;
use rustix::time::{ClockId, clock_gettime};

use self::shapes::*;
use super::{StatsProvider, out::Out};
use crate::{
    disk::{Filesystem, Usage},
    read::Interface,
    subject::running,
    survey::{Figures, PodFigures, PodStorage, Storage, Survey},
};

/// Without `storage`, it has only CPU and memory.
pub async fn write(
    out: &mut Out,
    stats: &StatsProvider,
    survey: &Survey,
    storage: Option<&Storage>,
) -> Option<()> {
    let time = format!("{:.0}", survey.time);
    let shaper = Shaper {
        time: &time,
        storage,
    };
    out.text.extend(br#"{"node":"#);
    serde_json::to_writer(&mut out.text, &shaper.node(stats, survey)).ok()?;
    out.text.extend(br#","pods":["#);
    for (index, pod) in survey.pods.iter().enumerate() {
        out.text.extend((index > 0).then_some(b','));
        serde_json::to_writer(
            &mut out.text,
            &shaper.pod(pod, storage.and_then(|all| all.pods.get(index))),
        )
        .ok()?;
        out.pause().await?;
    }
    out.text.extend(b"]}\n");
    Some(())
}

struct Shaper<'a> {
    time: &'a str,
    storage: Option<&'a Storage>,
}

impl<'a> Shaper<'a> {
    fn node(&self, stats: &'a StatsProvider, survey: &'a Survey) -> NodeStats<'a> {
        let (node, time) = (&survey.node, self.time);
        let uptime = Duration::from_secs(clock_gettime(ClockId::Boottime).tv_sec as u64);
        let booted = Time(survey.time.checked_sub(uptime).unwrap_or_default());
        let system = [
            ("kubelet", &node.agent, Time(stats.started)),
            ("pods", &node.all_pods, booted),
        ];
        let system = system
            .into_iter()
            .filter_map(|(name, figures, start_time)| {
                Some(ContainerStats {
                    name,
                    start_time,
                    usage: self.usage(figures.as_ref()?),
                    rootfs: None,
                    logs: None,
                })
            });
        let mut usage = self.usage(&node.figures);
        let [cpu, memory, io] = node.pressure.map(|pressure| {
            pressure.map(|all| Psi {
                some: all.some,
                full: all.full,
            })
        });
        (
            usage.cpu.psi,
            usage.memory.psi,
            usage.memory.available_bytes,
        ) = (cpu, memory, Some(node.available));
        let store = |found: Option<_>| {
            found.and_then(|(filesystem, usage)| self.fs(Some(filesystem), Some(usage)))
        };
        let fs = self
            .storage
            .and_then(|storage| storage.node)
            .and_then(|all| {
                let inodes = all.inodes.saturating_sub(all.free_inodes);
                self.fs(
                    Some(all),
                    Some(Usage {
                        bytes: all.capacity_bytes.saturating_sub(all.free_bytes),
                        inodes,
                    }),
                )
            });
        NodeStats {
            node_name: &stats.node_name,
            system_containers: system.collect(),
            start_time: booted,
            usage,
            io: io
                .filter(|_| self.storage.is_some())
                .map(|psi| IoStats { time, psi }),
            network: self.network(&node.interfaces),
            fs,
            runtime: self.storage.map(|all| RuntimeStats {
                image_fs: store(all.images),
                container_fs: store(all.containers),
            }),
            rlimit: node.tasks.map(|(curproc, maxpid)| Rlimit {
                time,
                maxpid,
                curproc,
            }),
        }
    }

    fn pod(&self, pod: &'a PodFigures, own: Option<&PodStorage>) -> PodStats<'a> {
        let subject = &pod.subject;
        let containers = pod
            .containers()
            .enumerate()
            .map(|(index, (container, figures))| {
                let [layer, logs] = own
                    .and_then(|own| own.containers.get(index).copied())
                    .unwrap_or_default();
                ContainerStats {
                    name: &container.name,
                    start_time: Time(
                        Timestamp::from_second(running(container).unwrap_or_default().1)
                            .unwrap_or_default(),
                    ),
                    usage: self.usage(figures),
                    rootfs: self
                        .storage
                        .and_then(|all| self.fs(all.containers.map(|store| store.0), layer)),
                    logs: self.storage.and_then(|all| self.fs(all.logs, logs)),
                }
            });
        let specs: &[Volume] = subject
            .pod
            .spec
            .as_ref()
            .map_or(&[], |spec| items(&spec.volumes));
        let volumes =
            own.iter()
                .flat_map(|own| &own.volumes)
                .filter_map(|(index, filesystem, usage)| {
                    Some(VolumeStats {
                        name: &specs.get(*index)?.name,
                        fs: self.fs(Some(*filesystem), *usage)?,
                    })
                });
        PodStats {
            pod_ref: PodRef {
                name: subject.name(),
                namespace: subject.namespace(),
                uid: subject.uid(),
            },
            start_time: subject.status.start_time.as_ref().map(|time| Time(time.0)),
            containers: containers.collect(),
            usage: self.usage(&pod.figures),
            network: self.network(&pod.interfaces),
            volume: volumes.collect(),
            ephemeral_storage: self
                .storage
                .zip(own)
                .and_then(|(all, own)| self.fs(all.node, Some(own.ephemeral))),
            process_stats: pod
                .figures
                .tasks
                .map(|process_count| ProcessStats { process_count }),
        }
    }

    fn usage(&self, figures: &Figures) -> CpuAndMemory<'a> {
        let (time, throttling, memory) = (self.time, figures.cpu.throttling, &figures.memory);
        CpuAndMemory {
            cpu: CpuStats {
                time,
                usage_nano_cores: figures.nano_cores,
                usage_core_nano_seconds: figures.cpu.nanos,
                periods: throttling.map(|all| all.periods),
                throttled_periods: throttling.map(|all| all.throttled_periods),
                throttled_nano_seconds: throttling.map(|all| all.throttled_nanos),
                psi: None,
            },
            memory: MemoryStats {
                time,
                available_bytes: figures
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
            swap: figures.swap.map(|swap_usage_bytes| SwapStats {
                time,
                swap_usage_bytes,
            }),
        }
    }

    fn network(&self, all: &'a [Interface]) -> Option<NetworkStats<'a>> {
        let shape = |interface: &'a Interface| InterfaceStats {
            name: &interface.name,
            rx_bytes: interface.received.bytes,
            rx_errors: interface.received.errors,
            tx_bytes: interface.sent.bytes,
            tx_errors: interface.sent.errors,
        };
        let main = shape(
            all.iter()
                .find(|interface| interface.name == "eth0")
                .or(all.first())?,
        );
        Some(NetworkStats {
            time: self.time,
            main,
            interfaces: all.iter().map(shape).collect(),
        })
    }

    fn fs(&self, filesystem: Option<Filesystem>, usage: Option<Usage>) -> Option<FsStats<'a>> {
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
