//! `/metrics`: the agent's own process and work, under kubelet's names where the meaning is the
//! same.

use plimsoll_base::lock;
use rustix::{
    param::page_size,
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

use super::{
    StatsProvider,
    out::{COUNTER, Family, GAUGE, HISTOGRAM, Out, Value::Nanos, labels},
};
use crate::{PodView, meters::PHASES};

pub async fn write(out: &mut Out, stats: &StatsProvider, pods: &[PodView]) -> Option<()> {
    process(out, stats).await?;
    let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
    out.single(
        Family(
            "plimsoll_build_info",
            GAUGE,
            "Always 1, with the agent's version",
        ),
        &[&version],
        1,
    );
    let node = labels(&[("node", &stats.node_name)]);
    out.single(
        Family("kubelet_node_name", GAUGE, "Always 1, with the node's name"),
        &[&node],
        1,
    );
    census(out, pods);

    let starts = lock(&stats.metrics.starts).clone();
    let total = "From first seeing a pod until all its containers have started";
    let total = Family("kubelet_pod_start_duration_seconds", HISTOGRAM, total);
    out.family(total);
    out.histogram(total.0, "", &starts.total);
    let phases = Family(
        "plimsoll_pod_start_phase_duration_seconds",
        HISTOGRAM,
        "Pods' start time, by phase",
    );
    out.family(phases);
    for (phase, times) in PHASES
        .into_iter()
        .zip(&starts.phases)
        .chain([("total", &starts.total)])
    {
        out.histogram(phases.0, &labels(&[("phase", phase)]), times);
    }
    operations(out, stats);
    Some(())
}

async fn process(out: &mut Out, stats: &StatsProvider) -> Option<()> {
    let read = || {
        (
            std::fs::read_to_string("/proc/self/statm").unwrap_or_default(),
            open_files(),
        )
    };
    let (pages, open) = tokio::task::spawn_blocking(read).await.ok()?;
    let bytes = pages
        .split(' ')
        .filter_map(|count| Some(count.parse::<usize>().ok()? * page_size()));
    let sizes = [
        Family(
            "process_virtual_memory_bytes",
            GAUGE,
            "The agent's address space",
        ),
        Family(
            "process_resident_memory_bytes",
            GAUGE,
            "The agent's resident memory",
        ),
    ];
    sizes
        .into_iter()
        .zip(bytes)
        .for_each(|(family, bytes)| out.single(family, &[], bytes));
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let cpu = Nanos(cpu.tv_sec as u64 * 1_000_000_000 + cpu.tv_nsec as u64);
    out.single(
        Family("process_cpu_seconds_total", COUNTER, "The agent's CPU time"),
        &[],
        cpu,
    );
    out.single(
        Family("process_open_fds", GAUGE, "The agent's open files"),
        &[],
        open,
    );
    let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    out.single(
        Family(
            "process_max_fds",
            GAUGE,
            "The most files that the agent may open",
        ),
        &[],
        most,
    );
    let started = stats.started.as_second();
    out.single(
        Family(
            "process_start_time_seconds",
            GAUGE,
            "When the agent started, since 1970",
        ),
        &[],
        started,
    );
    Some(())
}

fn open_files() -> u64 {
    // Since Linux 6.2 the folder's size is the count.
    let size = std::fs::metadata("/proc/self/fd")
        .map(|folder| folder.len())
        .ok()
        .filter(|count| *count > 0);
    size.unwrap_or_else(|| std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64)
}

fn census(out: &mut Out, pods: &[PodView]) {
    let running = pods.iter().filter(|pod| pod.sandbox_id.is_some()).count();
    out.single(
        Family(
            "kubelet_running_pods",
            GAUGE,
            "Pods that have a running sandbox",
        ),
        &[],
        running,
    );

    let states = || {
        pods.iter()
            .flat_map(PodView::containers)
            .filter_map(|container| container.state.as_ref())
    };
    let containers = Family(
        "kubelet_running_containers",
        GAUGE,
        "Containers, by the state of their latest run",
    );
    out.family(containers);
    out.sample(
        containers.0,
        &[r#"container_state="running""#],
        states().filter(|state| state.running.is_some()).count(),
    );
    out.sample(
        containers.0,
        &[r#"container_state="exited""#],
        states().filter(|state| state.terminated.is_some()).count(),
    );

    let active = Family(
        "kubelet_active_pods",
        GAUGE,
        "Pods that haven't ended, by whether they are static",
    );
    out.family(active);
    for (label, wanted) in [(r#"static="""#, false), (r#"static="true""#, true)] {
        let counts = |pod: &&PodView| {
            let source = pod
                .pod
                .metadata
                .annotations
                .as_ref()
                .and_then(|all| all.get("kubernetes.io/config.source"));
            let ended = matches!(pod.status.phase.as_deref(), Some("Succeeded" | "Failed"));
            !ended && source.is_some_and(|source| source == "file") == wanted
        };
        out.sample(active.0, &[label], pods.iter().filter(counts).count());
    }
}

fn operations(out: &mut Out, stats: &StatsProvider) {
    let all = lock(&stats.metrics.operations);
    let labelled: Vec<_> = all
        .iter()
        .map(|(name, of)| (labels(&[("operation_type", &operation_type(name))]), of))
        .collect();
    let calls = Family(
        "kubelet_runtime_operations_total",
        COUNTER,
        "Calls to the runtime for pods",
    );
    out.family(calls);
    labelled
        .iter()
        .for_each(|(labels, of)| out.sample(calls.0, &[labels], of.times.count));
    let errors = Family(
        "kubelet_runtime_operations_errors_total",
        COUNTER,
        "Those calls that failed",
    );
    out.family(errors);
    labelled
        .iter()
        .for_each(|(labels, of)| out.sample(errors.0, &[labels], of.errors));
    let times = Family(
        "kubelet_runtime_operations_duration_seconds",
        HISTOGRAM,
        "How long those calls took",
    );
    out.family(times);
    labelled
        .iter()
        .for_each(|(labels, of)| out.histogram(times.0, labels, &of.times));
}

/// kubelet's spelling of a CRI call's name.
fn operation_type(call: &str) -> String {
    let mut name = String::new();
    for letter in call.replace("PodSandbox", "Podsandbox").chars() {
        name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}
