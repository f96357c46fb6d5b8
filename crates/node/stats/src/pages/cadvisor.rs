//! `/metrics/cadvisor`: the series that the usual dashboards draw, with cAdvisor's names and
//! labels.

use super::out::{
    COUNTER, Family, GAUGE, Out,
    Value::{self, Count, Nanos},
    labels,
};
use crate::{
    Throttling,
    read::{DiskTraffic, Interface},
    subject::running,
    survey::{Figures, Survey},
};

/// A cgroup, or the node.
struct Row<'a> {
    labels: String,
    figures: &'a Figures,
    interfaces: &'a [Interface],
    started: Option<i64>,
}

type Series<T, V> = (Family, fn(&T) -> V);

const CPU_TIME: Family = Family(
    "container_cpu_usage_seconds_total",
    COUNTER,
    "CPU time used",
);

#[rustfmt::skip]
const GROUPS: [Series<Figures, Option<Value>>; 17] = [
    (Family("container_cpu_cfs_periods_total", COUNTER, "Periods of the CPU limit in which there was work"),
        |of| Some(Count(throttling(of)?.periods))),
    (Family("container_cpu_cfs_throttled_periods_total", COUNTER, "Periods in which the CPU limit was reached"),
        |of| Some(Count(throttling(of)?.throttled_periods))),
    (Family("container_cpu_cfs_throttled_seconds_total", COUNTER, "Time spent held back by the CPU limit"),
        |of| Some(Nanos(throttling(of)?.throttled_nanos))),
    (Family("container_memory_usage_bytes", GAUGE, "All memory charged, with what the kernel can take back"),
        |of| Some(Count(of.memory.usage))),
    (Family("container_memory_working_set_bytes", GAUGE, "Memory that the kernel can't take back"),
        |of| Some(Count(of.memory.working_set))),
    (Family("container_memory_reclaimable_cache_bytes", GAUGE, "Clean page cache that nothing maps"),
        |of| Some(Count(of.memory.reclaimable_cache))),
    (Family("container_memory_reclaimable_slab_bytes", GAUGE, "Kernel caches of names and inodes"),
        |of| Some(Count(of.memory.reclaimable_slab))),
    (Family("container_memory_rss", GAUGE, "Anonymous memory, in bytes"),
        |of| Some(Count(of.memory.rss))),
    (Family("container_memory_cache", GAUGE, "All page cache, with tmpfs, in bytes"),
        |of| Some(Count(of.memory.cache))),
    (Family("container_memory_mapped_file", GAUGE, "Page cache that is mapped, in bytes"),
        |of| Some(Count(of.memory.mapped))),
    (Family("container_memory_swap", GAUGE, "Swap used, in bytes"),
        |of| of.swap.map(Count)),
    (Family("container_oom_events_total", COUNTER, "Processes killed for lack of memory"),
        |of| of.oom_kills.map(Count)),
    (Family("container_threads", GAUGE, "Threads of all processes"),
        |of| of.tasks.map(Count)),
    (Family("container_spec_memory_limit_bytes", GAUGE, "The memory limit, or 0 for none"),
        |of| Some(Count(of.memory_limit.unwrap_or_default()))),
    (Family("container_spec_cpu_shares", GAUGE, "The CPU weight, where a core requested is 1024"),
        |of| Some(Count(of.cpu_limits?.shares))),
    (Family("container_spec_cpu_quota", GAUGE, "Microseconds of CPU time allowed in each period"),
        |of| Some(Count(of.cpu_limits?.quota?.0))),
    (Family("container_spec_cpu_period", GAUGE, "The period of the CPU limit, in microseconds"),
        |of| Some(Count(of.cpu_limits?.quota?.1))),
];

#[rustfmt::skip]
const DISKS: [Series<DiskTraffic, u64>; 4] = [
    (Family("container_fs_reads_total", COUNTER, "Reads from a device"), |of| of.reads),
    (Family("container_fs_writes_total", COUNTER, "Writes to a device"), |of| of.writes),
    (Family("container_fs_reads_bytes_total", COUNTER, "Bytes read from a device"), |of| of.read_bytes),
    (Family("container_fs_writes_bytes_total", COUNTER, "Bytes written to a device"), |of| of.written_bytes),
];

#[rustfmt::skip]
const NETWORKS: [Series<Interface, u64>; 8] = [
    (Family("container_network_receive_bytes_total", COUNTER, "Bytes received"), |of| of.received.bytes),
    (Family("container_network_receive_packets_total", COUNTER, "Packets received"), |of| of.received.packets),
    (Family("container_network_receive_packets_dropped_total", COUNTER, "Incoming packets dropped"), |of| of.received.dropped),
    (Family("container_network_receive_errors_total", COUNTER, "Errors in receiving"), |of| of.received.errors),
    (Family("container_network_transmit_bytes_total", COUNTER, "Bytes sent"), |of| of.sent.bytes),
    (Family("container_network_transmit_packets_total", COUNTER, "Packets sent"), |of| of.sent.packets),
    (Family("container_network_transmit_packets_dropped_total", COUNTER, "Outgoing packets dropped"), |of| of.sent.dropped),
    (Family("container_network_transmit_errors_total", COUNTER, "Errors in sending"), |of| of.sent.errors),
];

/// Dashboards divide these, so they are left out where there is no limit.
fn throttling(figures: &Figures) -> Option<Throttling> {
    figures.cpu_limits?.quota.and(figures.cpu.throttling)
}

pub async fn write(out: &mut Out, survey: &Survey) -> Option<()> {
    let rows = rows(survey);
    each(out, &rows, CPU_TIME, &|out, row| {
        out.sample(
            CPU_TIME.0,
            &[&row.labels, "cpu=\"total\""],
            Nanos(row.figures.cpu.nanos),
        )
    })
    .await?;
    for (family, pick) in GROUPS {
        each(out, &rows, family, &|out, row| {
            pick(row.figures)
                .into_iter()
                .for_each(|value| out.sample(family.0, &[&row.labels], value))
        })
        .await?;
    }
    for (family, pick) in DISKS {
        each(out, &rows, family, &|out, row| {
            for disk in &row.figures.disks {
                out.sample(
                    family.0,
                    &[&row.labels, &labels(&[("device", &disk.device)])],
                    pick(disk),
                );
            }
        })
        .await?;
    }
    for (family, pick) in NETWORKS {
        each(out, &rows, family, &|out, row| {
            for interface in row.interfaces {
                out.sample(
                    family.0,
                    &[&row.labels, &labels(&[("interface", &interface.name)])],
                    pick(interface),
                );
            }
        })
        .await?;
    }
    let start = Family(
        "container_start_time_seconds",
        GAUGE,
        "When it started, since 1970",
    );
    each(out, &rows, start, &|out, row| {
        row.started
            .iter()
            .for_each(|time| out.sample(start.0, &[&row.labels], time))
    })
    .await?;
    let seen = Family(
        "container_last_seen",
        GAUGE,
        "When it was read, in seconds since 1970",
    );
    each(out, &rows, seen, &|out, row| {
        out.sample(seen.0, &[&row.labels], survey.time.as_second())
    })
    .await?;

    let node = &survey.node;
    out.single(
        Family("machine_cpu_cores", GAUGE, "Logical CPUs"),
        &[],
        node.cpus.unwrap_or_default(),
    );
    out.single(
        Family("machine_memory_bytes", GAUGE, "Memory"),
        &[],
        node.figures.memory_limit.unwrap_or_default(),
    );
    Some(())
}

async fn each(
    out: &mut Out,
    rows: &[Row<'_>],
    family: Family,
    write: &(dyn Fn(&mut Out, &Row) + Sync),
) -> Option<()> {
    out.family(family);
    for row in rows {
        write(out, row);
        out.pause().await?;
    }
    Some(())
}

/// Queries tell containers from the groups above them by `image!=""` or `container!=""`.
fn rows(survey: &Survey) -> Vec<Row<'_>> {
    let row = |figures: &Figures, [namespace, pod, container, image, name]: [&str; 5]| {
        let id = ("id", figures.group.path());
        labels(&[
            ("container", container),
            id,
            ("image", image),
            ("name", name),
            ("namespace", namespace),
            ("pod", pod),
        ])
    };
    let node = &survey.node;
    let mut rows = Vec::with_capacity(3 + 2 * survey.pods.len());
    for figures in [&node.figures]
        .into_iter()
        .chain(&node.all_pods)
        .chain(&node.agent)
    {
        let interfaces = if rows.is_empty() {
            &node.interfaces[..]
        } else {
            &[]
        };
        rows.push(Row {
            labels: row(figures, [""; 5]),
            figures,
            interfaces,
            started: None,
        });
    }
    for pod in &survey.pods {
        let (subject, figures) = (&pod.subject, &pod.figures);
        let labels = row(figures, [subject.namespace(), subject.name(), "", "", ""]);
        let started = subject
            .status
            .start_time
            .as_ref()
            .map(|time| time.0.as_second());
        rows.push(Row {
            labels,
            figures,
            interfaces: &pod.interfaces,
            started,
        });
        for (container, figures) in pod.containers() {
            let (id, started) = running(container).unwrap_or_default();
            let labels = row(
                figures,
                [
                    subject.namespace(),
                    subject.name(),
                    &container.name,
                    &container.image,
                    id,
                ],
            );
            rows.push(Row {
                labels,
                figures,
                interfaces: &[],
                started: Some(started),
            });
        }
    }
    rows
}
