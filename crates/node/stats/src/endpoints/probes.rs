//! `/metrics/probes`: the results and durations of each container's probes.

use plimsoll_base::{
    lock,
    prometheus::{Encoder, Family, labels},
};
use plimsoll_model::Uid;

use super::BodyWriter;
use crate::{
    metrics::{AgentMetrics, ProbeMetrics},
    pod::PodView,
};

const RESULTS: Family = Family::counter("prober_probe_total", "Tries of a probe, by result");
const DURATION: Family = Family::histogram(
    "prober_probe_duration_seconds",
    "How long the tries of a probe took",
);

type WriteSeries = fn(&mut Encoder, &PodView, &ProbeMetrics);

pub async fn write(out: &mut BodyWriter, metrics: &AgentMetrics, pods: &[PodView]) -> Option<()> {
    let families: [(Family, WriteSeries); 2] =
        [(RESULTS, write_results), (DURATION, write_duration)];
    for (family, write_series) in families {
        out.encoder().family(family);
        for pod in pods {
            if let Some(probes) = lock(&metrics.probes).get(&Uid::new(pod.uid())) {
                for probe in probes {
                    write_series(&mut out.encoder(), pod, probe);
                }
            }
            out.flush_if_full().await?;
        }
    }
    Some(())
}

/// Writes all three results even while they are 0, so that `increase` sees the first failure.
fn write_results(encoder: &mut Encoder, pod: &PodView, probe: &ProbeMetrics) {
    let common = probe_labels(pod, probe);
    let uid = labels(&[("pod_uid", pod.uid())]);
    let results = [
        r#"result="successful""#,
        r#"result="failed""#,
        r#"result="unknown""#,
    ];
    for (result, count) in results.into_iter().zip(probe.results) {
        encoder.sample(RESULTS.name, &[&common, &uid, result], count);
    }
}

fn write_duration(encoder: &mut Encoder, pod: &PodView, probe: &ProbeMetrics) {
    probe
        .times
        .encode(encoder, DURATION.name, &[&probe_labels(pod, probe)]);
}

fn probe_labels(pod: &PodView, probe: &ProbeMetrics) -> String {
    labels(&[
        ("container", &probe.container),
        ("namespace", pod.namespace()),
        ("pod", pod.name()),
        ("probe_type", probe.kind),
    ])
}
