//! `/metrics/probes`.

use plimsoll_base::lock;
use plimsoll_model::Uid;

use super::out::{COUNTER, Family, HISTOGRAM, Out, labels};
use crate::{AgentMetrics, PodView};

const RESULTS: Family = Family("prober_probe_total", COUNTER, "Tries of a probe, by result");
const TIMES: Family = Family(
    "prober_probe_duration_seconds",
    HISTOGRAM,
    "How long the tries of a probe took",
);

pub async fn write(out: &mut Out, meters: &AgentMetrics, pods: &[PodView]) -> Option<()> {
    for family in [RESULTS, TIMES] {
        out.family(family);
        for pod in pods {
            for probe in lock(&meters.probes)
                .get(&Uid::new(pod.uid()))
                .into_iter()
                .flatten()
            {
                let (namespace, name) = (("namespace", pod.namespace()), ("pod", pod.name()));
                let common = labels(&[
                    ("container", &probe.container),
                    namespace,
                    name,
                    ("probe_type", probe.kind),
                ]);
                if family.0 == TIMES.0 {
                    out.histogram(TIMES.0, &common, &probe.times);
                    continue;
                }
                // A count that starts at 0 lets `increase` see the first failure.
                let uid = labels(&[("pod_uid", pod.uid())]);
                let results = [
                    r#"result="successful""#,
                    r#"result="failed""#,
                    r#"result="unknown""#,
                ];
                for (result, count) in results.into_iter().zip(probe.results) {
                    out.sample(RESULTS.0, &[&common, &uid, result], count);
                }
            }
            out.pause().await?;
        }
    }
    Some(())
}
