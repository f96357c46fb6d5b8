//! `/metrics`: the agent's own process and work. A metric has kubelet's name where it has kubelet's
//! meaning.

use jiff::Timestamp;
use plimsoll_base::{
    lock,
    process_metrics::{ProcessMetric, ProcessUsage},
    prometheus::{Encoder, Family, labels},
    task::blocking,
};
use plimsoll_model::PodPhase;

use super::BodyWriter;
use crate::{
    metrics::{AgentMetrics, START_PHASES},
    pod::PodView,
};

const PROCESS_METRICS: &[(ProcessMetric, &str)] = &[
    (ProcessMetric::VirtualMemory, "The agent's address space"),
    (ProcessMetric::ResidentMemory, "The agent's resident memory"),
    (ProcessMetric::CpuTime, "The agent's CPU time"),
    (ProcessMetric::OpenFiles, "The agent's open files"),
    (
        ProcessMetric::MaxFiles,
        "The most files that the agent may open",
    ),
];
const START_TIME: Family = Family::gauge(
    "process_start_time_seconds",
    "When the agent started, since 1970",
);
const BUILD_INFO: Family =
    Family::gauge("plimsoll_build_info", "Always 1, with the agent's version");
const NODE_NAME: Family = Family::gauge("kubelet_node_name", "Always 1, with the node's name");
const RUNNING_PODS: Family =
    Family::gauge("kubelet_running_pods", "Pods that have a running sandbox");
const RUNNING_CONTAINERS: Family = Family::gauge(
    "kubelet_running_containers",
    "Containers, by the state of their latest run",
);
const ACTIVE_PODS: Family = Family::gauge(
    "kubelet_active_pods",
    "Pods that haven't ended, by whether they are static",
);
const POD_START: Family = Family::histogram(
    "kubelet_pod_start_duration_seconds",
    "From first seeing a pod until all its containers have started",
);
const POD_START_PHASE: Family = Family::histogram(
    "plimsoll_pod_start_phase_duration_seconds",
    "Pods' start time, by phase",
);
const OPERATIONS: Family = Family::counter(
    "kubelet_runtime_operations_total",
    "Calls to the runtime for pods",
);
const OPERATION_ERRORS: Family = Family::counter(
    "kubelet_runtime_operations_errors_total",
    "Those calls that failed",
);
const OPERATION_DURATION: Family = Family::histogram(
    "kubelet_runtime_operations_duration_seconds",
    "How long those calls took",
);

/// `started` is when the agent started.
pub async fn write(
    out: &mut BodyWriter,
    node_name: &str,
    started: Timestamp,
    metrics: &AgentMetrics,
    pods: &[PodView],
) {
    let usage = blocking(ProcessUsage::read).await;
    let encoder = &mut out.encoder();
    usage.write(encoder, PROCESS_METRICS);
    encoder.single(START_TIME, &[], started.as_second());
    let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
    encoder.single(BUILD_INFO, &[&version], 1);
    encoder.single(NODE_NAME, &[&labels(&[("node", node_name)])], 1);
    write_pod_counts(encoder, pods);
    write_pod_starts(encoder, metrics);
    write_runtime_operations(encoder, metrics);
}

fn write_pod_counts(encoder: &mut Encoder, pods: &[PodView]) {
    let with_sandbox = pods.iter().filter(|pod| pod.sandbox_id.is_some()).count();
    encoder.single(RUNNING_PODS, &[], with_sandbox);

    let states = || {
        pods.iter()
            .flat_map(PodView::containers)
            .filter_map(|container| container.state.as_ref())
    };
    let running = states().filter(|state| state.running.is_some()).count();
    let exited = states().filter(|state| state.terminated.is_some()).count();
    encoder.family(RUNNING_CONTAINERS);
    for (state, count) in [("running", running), ("exited", exited)] {
        let state = labels(&[("container_state", state)]);
        encoder.sample(RUNNING_CONTAINERS.name, &[&state], count);
    }

    let active = || {
        pods.iter()
            .filter(|pod| !PodPhase::of(&pod.status).is_terminal())
    };
    let from_api = active().filter(|pod| !is_static(pod)).count();
    let from_files = active().filter(|pod| is_static(pod)).count();
    encoder.family(ACTIVE_PODS);
    encoder.sample(ACTIVE_PODS.name, &[r#"static="""#], from_api);
    encoder.sample(ACTIVE_PODS.name, &[r#"static="true""#], from_files);
}

fn is_static(view: &PodView) -> bool {
    let annotations = view.pod.metadata.annotations.as_ref();
    let source = annotations.and_then(|all| all.get("kubernetes.io/config.source"));
    source.is_some_and(|source| source == "file")
}

fn write_pod_starts(encoder: &mut Encoder, metrics: &AgentMetrics) {
    let starts = lock(&metrics.starts);
    encoder.family(POD_START);
    starts.total.encode(encoder, POD_START.name, &[]);
    encoder.family(POD_START_PHASE);
    let phases = START_PHASES.into_iter().zip(&starts.phases);
    for (phase, histogram) in phases.chain([("total", &starts.total)]) {
        let phase = labels(&[("phase", phase)]);
        histogram.encode(encoder, POD_START_PHASE.name, &[&phase]);
    }
}

fn write_runtime_operations(encoder: &mut Encoder, metrics: &AgentMetrics) {
    let operations = lock(&metrics.operations);
    let label = |method| labels(&[("operation_type", &operation_type(method))]);
    let labelled = Vec::from_iter(
        operations
            .iter()
            .map(|(method, operation)| (label(method), operation)),
    );
    encoder.family(OPERATIONS);
    for (label, operation) in &labelled {
        encoder.sample(OPERATIONS.name, &[label], operation.times.count);
    }
    encoder.family(OPERATION_ERRORS);
    for (label, operation) in &labelled {
        encoder.sample(OPERATION_ERRORS.name, &[label], operation.errors);
    }
    encoder.family(OPERATION_DURATION);
    for (label, operation) in &labelled {
        operation
            .times
            .encode(encoder, OPERATION_DURATION.name, &[label]);
    }
}

/// Spells a CRI method as kubelet's label does: `RunPodSandbox` becomes `run_podsandbox`.
fn operation_type(call: &str) -> String {
    let mut name = String::new();
    for letter in call.replace("PodSandbox", "Podsandbox").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
