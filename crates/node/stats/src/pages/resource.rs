//! `/metrics/resource`, which metrics-server reads. It needs each sample's time.

use super::out::{
    COUNTER, Family, GAUGE, Out,
    Value::{self, Count, Nanos},
    labels,
};
use crate::{
    subject::running,
    survey::{Figures, Survey},
};

type Pick = fn(&Figures) -> Option<Value>;

/// With the names for the node, a pod and a container.
#[rustfmt::skip]
const SERIES: [([&str; 3], &str, &str, Pick); 3] = [
    (
        ["node_cpu_usage_seconds_total", "pod_cpu_usage_seconds_total", "container_cpu_usage_seconds_total"],
        COUNTER, "CPU time used", |of| Some(Nanos(of.cpu.nanos)),
    ),
    (
        ["node_memory_working_set_bytes", "pod_memory_working_set_bytes", "container_memory_working_set_bytes"],
        GAUGE, "Memory that the kernel can't take back", |of| Some(Count(of.memory.working_set)),
    ),
    (
        ["node_swap_usage_bytes", "pod_swap_usage_bytes", "container_swap_usage_bytes"],
        GAUGE, "Swap used", |of| of.swap.map(Count),
    ),
];

pub async fn write(out: &mut Out, survey: &Survey) -> Option<()> {
    let (mut pods, mut containers, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for pod in &survey.pods {
        let (namespace, name) = (
            ("namespace", pod.subject.namespace()),
            ("pod", pod.subject.name()),
        );
        pods.push((labels(&[namespace, name]), &pod.figures));
        for (container, figures) in pod.containers() {
            containers.push((
                labels(&[("container", &container.name), namespace, name]),
                figures,
            ));
            starts.push(running(container).unwrap_or_default().1);
        }
    }
    let (node, began) = (&survey.node.figures, survey.time.as_millisecond());
    let time = |figures: &Figures| began + (figures.at - node.at).as_millis() as i64;
    let levels: [&[_]; 3] = [&[(String::new(), node)], &pods, &containers];
    for (names, kind, help, pick) in SERIES {
        for (name, level) in names.into_iter().zip(levels) {
            out.family(Family(name, kind, help));
            for (labels, figures) in level {
                if let Some(value) = pick(figures) {
                    out.sample(name, &[labels], format_args!("{value} {}", time(figures)));
                }
                out.pause().await?;
            }
        }
    }
    let family = Family(
        "container_start_time_seconds",
        GAUGE,
        "When the container started, since 1970",
    );
    out.family(family);
    containers
        .iter()
        .zip(starts)
        .for_each(|((labels, _), start)| out.sample(family.0, &[labels], start));
    out.single(
        Family(
            "resource_scrape_error",
            GAUGE,
            "Always 0: a failed reading fails the request",
        ),
        &[],
        0,
    );
    Some(())
}
