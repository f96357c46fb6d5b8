//! `/metrics/cadvisor`: the series that the usual dashboards draw, with cAdvisor's names and
//! labels.

use plimsoll_base::prometheus::{Encoder, Family, labels};

use super::{
    BodyWriter,
    SampleValue::{self, Count, Nanos},
};
use crate::{
    kernel::{DiskTraffic, Interface, Throttling},
    snapshot::{CgroupStats, NodeSnapshot},
};

/// One cgroup's set of series. The node counts as the root cgroup.
struct Row<'a> {
    labels: String,
    stats: &'a CgroupStats,
    interfaces: &'a [Interface],
    /// In seconds since 1970.
    started: Option<i64>,
}

/// A metric, and how to get its value from a `T`.
type Series<T, V> = (Family, fn(&T) -> V);

const CPU_TIME: Family = Family::counter("container_cpu_usage_seconds_total", "CPU time used");
const START_TIME: Family = Family::gauge(
    "container_start_time_seconds",
    "When it started, since 1970",
);
const LAST_SEEN: Family = Family::gauge(
    "container_last_seen",
    "When it was read, in seconds since 1970",
);
const CPU_CORES: Family = Family::gauge("machine_cpu_cores", "Logical CPUs");
const MEMORY: Family = Family::gauge("machine_memory_bytes", "Memory");

const CGROUP_SERIES: [Series<CgroupStats, Option<SampleValue>>; 17] = [
    (
        Family::counter(
            "container_cpu_cfs_periods_total",
            "Periods of the CPU limit in which there was work",
        ),
        |stats| Some(Count(throttling(stats)?.periods)),
    ),
    (
        Family::counter(
            "container_cpu_cfs_throttled_periods_total",
            "Periods in which the CPU limit was reached",
        ),
        |stats| Some(Count(throttling(stats)?.throttled_periods)),
    ),
    (
        Family::counter(
            "container_cpu_cfs_throttled_seconds_total",
            "Time spent held back by the CPU limit",
        ),
        |stats| Some(Nanos(throttling(stats)?.throttled_nanos)),
    ),
    (
        Family::gauge(
            "container_memory_usage_bytes",
            "All memory charged, with what the kernel can take back",
        ),
        |stats| Some(Count(stats.memory.usage)),
    ),
    (
        Family::gauge(
            "container_memory_working_set_bytes",
            "Memory that the kernel can't take back",
        ),
        |stats| Some(Count(stats.memory.working_set)),
    ),
    (
        Family::gauge(
            "container_memory_reclaimable_cache_bytes",
            "Clean page cache that nothing maps",
        ),
        |stats| Some(Count(stats.memory.reclaimable_cache)),
    ),
    (
        Family::gauge(
            "container_memory_reclaimable_slab_bytes",
            "Kernel caches of names and inodes",
        ),
        |stats| Some(Count(stats.memory.reclaimable_slab)),
    ),
    (
        Family::gauge("container_memory_rss", "Anonymous memory, in bytes"),
        |stats| Some(Count(stats.memory.rss)),
    ),
    (
        Family::gauge(
            "container_memory_cache",
            "All page cache, with tmpfs, in bytes",
        ),
        |stats| Some(Count(stats.memory.cache)),
    ),
    (
        Family::gauge(
            "container_memory_mapped_file",
            "Page cache that is mapped, in bytes",
        ),
        |stats| Some(Count(stats.memory.mapped)),
    ),
    (
        Family::gauge("container_memory_swap", "Swap used, in bytes"),
        |stats| stats.swap.map(Count),
    ),
    (
        Family::counter(
            "container_oom_events_total",
            "Processes killed for lack of memory",
        ),
        |stats| stats.oom_kills.map(Count),
    ),
    (
        Family::gauge("container_threads", "Threads of all processes"),
        |stats| stats.tasks.map(Count),
    ),
    (
        Family::gauge(
            "container_spec_memory_limit_bytes",
            "The memory limit, or 0 for none",
        ),
        |stats| Some(Count(stats.memory_limit.unwrap_or_default())),
    ),
    (
        Family::gauge(
            "container_spec_cpu_shares",
            "The CPU weight, where a core requested is 1024",
        ),
        |stats| Some(Count(stats.cpu_limits?.shares)),
    ),
    (
        Family::gauge(
            "container_spec_cpu_quota",
            "Microseconds of CPU time allowed in each period",
        ),
        |stats| Some(Count(stats.cpu_limits?.quota?.quota_micros)),
    ),
    (
        Family::gauge(
            "container_spec_cpu_period",
            "The period of the CPU limit, in microseconds",
        ),
        |stats| Some(Count(stats.cpu_limits?.quota?.period_micros)),
    ),
];

const DISK_SERIES: [Series<DiskTraffic, u64>; 4] = [
    (
        Family::counter("container_fs_reads_total", "Reads from a device"),
        |stats| stats.reads,
    ),
    (
        Family::counter("container_fs_writes_total", "Writes to a device"),
        |stats| stats.writes,
    ),
    (
        Family::counter("container_fs_reads_bytes_total", "Bytes read from a device"),
        |stats| stats.read_bytes,
    ),
    (
        Family::counter(
            "container_fs_writes_bytes_total",
            "Bytes written to a device",
        ),
        |stats| stats.written_bytes,
    ),
];

const NETWORK_SERIES: [Series<Interface, u64>; 8] = [
    (
        Family::counter("container_network_receive_bytes_total", "Bytes received"),
        |stats| stats.received.bytes,
    ),
    (
        Family::counter(
            "container_network_receive_packets_total",
            "Packets received",
        ),
        |stats| stats.received.packets,
    ),
    (
        Family::counter(
            "container_network_receive_packets_dropped_total",
            "Incoming packets dropped",
        ),
        |stats| stats.received.dropped,
    ),
    (
        Family::counter(
            "container_network_receive_errors_total",
            "Errors in receiving",
        ),
        |stats| stats.received.errors,
    ),
    (
        Family::counter("container_network_transmit_bytes_total", "Bytes sent"),
        |stats| stats.sent.bytes,
    ),
    (
        Family::counter("container_network_transmit_packets_total", "Packets sent"),
        |stats| stats.sent.packets,
    ),
    (
        Family::counter(
            "container_network_transmit_packets_dropped_total",
            "Outgoing packets dropped",
        ),
        |stats| stats.sent.dropped,
    ),
    (
        Family::counter(
            "container_network_transmit_errors_total",
            "Errors in sending",
        ),
        |stats| stats.sent.errors,
    ),
];

/// Dashboards divide these counters by each other, so they are left out where there is no limit.
fn throttling(stats: &CgroupStats) -> Option<Throttling> {
    stats.cpu_limits?.quota.and(stats.cpu.throttling)
}

pub async fn write(out: &mut BodyWriter, snapshot: &NodeSnapshot) -> Option<()> {
    let rows = rows(snapshot);
    write_family(out, &rows, CPU_TIME, &|encoder, row| {
        let labels = [&row.labels, r#"cpu="total""#];
        encoder.sample(CPU_TIME.name, &labels, Nanos(row.stats.cpu.nanos));
    })
    .await?;
    for (family, value_of) in CGROUP_SERIES {
        write_family(out, &rows, family, &|encoder, row| {
            if let Some(value) = value_of(row.stats) {
                encoder.sample(family.name, &[&row.labels], value);
            }
        })
        .await?;
    }
    for (family, value_of) in DISK_SERIES {
        write_family(out, &rows, family, &|encoder, row| {
            for disk in &row.stats.disks {
                let device = labels(&[("device", &disk.device)]);
                encoder.sample(family.name, &[&row.labels, &device], value_of(disk));
            }
        })
        .await?;
    }
    for (family, value_of) in NETWORK_SERIES {
        write_family(out, &rows, family, &|encoder, row| {
            for interface in row.interfaces {
                let name = labels(&[("interface", &interface.name)]);
                encoder.sample(family.name, &[&row.labels, &name], value_of(interface));
            }
        })
        .await?;
    }
    write_family(out, &rows, START_TIME, &|encoder, row| {
        if let Some(time) = row.started {
            encoder.sample(START_TIME.name, &[&row.labels], time);
        }
    })
    .await?;
    write_family(out, &rows, LAST_SEEN, &|encoder, row| {
        encoder.sample(LAST_SEEN.name, &[&row.labels], snapshot.time.as_second());
    })
    .await?;

    let node = &snapshot.node;
    let mut encoder = out.encoder();
    encoder.single(CPU_CORES, &[], node.cpus.unwrap_or_default());
    encoder.single(MEMORY, &[], node.stats.memory_limit.unwrap_or_default());
    Some(())
}

async fn write_family(
    out: &mut BodyWriter,
    rows: &[Row<'_>],
    family: Family,
    write_row: &(dyn Fn(&mut Encoder, &Row) + Sync),
) -> Option<()> {
    out.encoder().family(family);
    for row in rows {
        write_row(&mut out.encoder(), row);
        out.flush_if_full().await?;
    }
    Some(())
}

/// The values of a row's labels. Queries tell containers from the cgroups above them by
/// `image!=""` or `container!=""`, so labels that don't apply are empty.
#[derive(Clone, Copy, Default)]
struct RowLabels<'a> {
    namespace: &'a str,
    pod: &'a str,
    container: &'a str,
    image: &'a str,
    container_id: &'a str,
}

impl RowLabels<'_> {
    fn row(self, stats: &CgroupStats) -> Row<'_> {
        let labels = labels(&[
            ("container", self.container),
            ("id", stats.cgroup.path()),
            ("image", self.image),
            ("name", self.container_id),
            ("namespace", self.namespace),
            ("pod", self.pod),
        ]);
        Row {
            labels,
            stats,
            interfaces: &[],
            started: None,
        }
    }
}

fn rows(snapshot: &NodeSnapshot) -> Vec<Row<'_>> {
    let node = &snapshot.node;
    let mut rows = Vec::with_capacity(3 + 2 * snapshot.pods.len());
    rows.push(Row {
        interfaces: &node.interfaces,
        ..RowLabels::default().row(&node.stats)
    });
    for stats in node.all_pods.iter().chain(&node.agent) {
        rows.push(RowLabels::default().row(stats));
    }
    for pod in &snapshot.pods {
        let pod_labels = RowLabels {
            namespace: pod.view.namespace(),
            pod: pod.view.name(),
            ..RowLabels::default()
        };
        let start_time = pod.view.status.start_time.as_ref();
        rows.push(Row {
            interfaces: &pod.interfaces,
            started: start_time.map(|time| time.0.as_second()),
            ..pod_labels.row(&pod.stats)
        });
        for (container, stats) in pod.containers() {
            let labels = RowLabels {
                container: &container.status.name,
                image: &container.status.image,
                container_id: container.id,
                ..pod_labels
            };
            rows.push(Row {
                started: Some(container.started),
                ..labels.row(stats)
            });
        }
    }
    rows
}
