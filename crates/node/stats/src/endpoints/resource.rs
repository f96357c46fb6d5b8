//! `/metrics/resource`, which metrics-server reads. It needs the time of each sample.

use plimsoll_base::prometheus::{Family, labels};

use super::{
    BodyWriter,
    SampleValue::{self, Count, Nanos},
};
use crate::snapshot::{CgroupStats, NodeSnapshot};

/// One measurement, which is reported for the node, for each pod and for each container.
struct Measurement {
    node: Family,
    pod: Family,
    container: Family,
    value: fn(&CgroupStats) -> Option<SampleValue>,
}

const CPU_HELP: &str = "CPU time used";
const MEMORY_HELP: &str = "Memory that the kernel can't take back";
const SWAP_HELP: &str = "Swap used";

const MEASUREMENTS: [Measurement; 3] = [
    Measurement {
        node: Family::counter("node_cpu_usage_seconds_total", CPU_HELP),
        pod: Family::counter("pod_cpu_usage_seconds_total", CPU_HELP),
        container: Family::counter("container_cpu_usage_seconds_total", CPU_HELP),
        value: |stats| Some(Nanos(stats.cpu.nanos)),
    },
    Measurement {
        node: Family::gauge("node_memory_working_set_bytes", MEMORY_HELP),
        pod: Family::gauge("pod_memory_working_set_bytes", MEMORY_HELP),
        container: Family::gauge("container_memory_working_set_bytes", MEMORY_HELP),
        value: |stats| Some(Count(stats.memory.working_set)),
    },
    Measurement {
        node: Family::gauge("node_swap_usage_bytes", SWAP_HELP),
        pod: Family::gauge("pod_swap_usage_bytes", SWAP_HELP),
        container: Family::gauge("container_swap_usage_bytes", SWAP_HELP),
        value: |stats| stats.swap.map(Count),
    },
];
const START_TIME: Family = Family::gauge(
    "container_start_time_seconds",
    "When the container started, since 1970",
);
const SCRAPE_ERROR: Family = Family::gauge(
    "resource_scrape_error",
    "Always 0: a failed reading fails the request",
);

pub async fn write(out: &mut BodyWriter, snapshot: &NodeSnapshot) -> Option<()> {
    let node = [(String::new(), &snapshot.node.stats)];
    let mut pods = Vec::new();
    let mut containers = Vec::new();
    let mut start_times = Vec::new();
    for pod in &snapshot.pods {
        let namespace = ("namespace", pod.view.namespace());
        let name = ("pod", pod.view.name());
        pods.push((labels(&[namespace, name]), &pod.stats));
        for (container, stats) in pod.containers() {
            let labels = labels(&[("container", &container.status.name), namespace, name]);
            containers.push((labels, stats));
            start_times.push(container.started);
        }
    }
    // The node is read first, at the snapshot's time.
    let millis_of = |stats: &CgroupStats| {
        let delay = stats.at - snapshot.node.stats.at;
        snapshot.time.as_millisecond() + delay.as_millis() as i64
    };
    for measurement in MEASUREMENTS {
        let families = [
            (measurement.node, &node[..]),
            (measurement.pod, &pods),
            (measurement.container, &containers),
        ];
        for (family, series) in families {
            out.encoder().family(family);
            for (labels, stats) in series {
                if let Some(value) = (measurement.value)(stats) {
                    let millis = millis_of(stats);
                    out.encoder()
                        .sample(family.name, &[labels], format_args!("{value} {millis}"));
                }
                out.flush_if_full().await?;
            }
        }
    }
    let mut encoder = out.encoder();
    encoder.family(START_TIME);
    for ((labels, _), started) in containers.iter().zip(start_times) {
        encoder.sample(START_TIME.name, &[labels], started);
    }
    encoder.single(SCRAPE_ERROR, &[], 0);
    Some(())
}
