//! From a workload's options to something that can run, checked before anything is made.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json, to_value};

use super::{
    args::{Iterations, Measured},
    batch::{Batch, Pace},
    density::{Images, pod_spec},
    made::Made,
    namespace,
    simulated::nodes::{Nodes, check_room},
    tracker::Tracker,
    workload::{self, Size, Template, Workload},
};

pub struct Job {
    pub name: String,
    /// For the record.
    pub parameters: Value,
    /// Those to simulate.
    pub nodes: Option<Nodes>,
    kind: Kind,
}

enum Kind {
    Pods {
        spec: Value,
        pods: usize,
        pace: Pace,
    },
    Objects(Workload),
}

impl Job {
    /// `simulated` describes a given number of simulated nodes.
    pub async fn new(
        options: Measured,
        made: &Made,
        images: Images,
        simulated: impl Fn(u32) -> Nodes,
    ) -> Result<Self> {
        let objects =
            async |name: &str, parameters, templates: Vec<Template>, how: Iterations, size| {
                let nodes = how.simulated_nodes.map(&simulated);
                let workload = Workload::new(made, templates, &how, size, nodes.as_ref()).await?;
                if let Some(nodes) = &nodes {
                    check_room(nodes.count, workload.pods_at_once() as u32)
                        .map_err(anyhow::Error::msg)?;
                }
                Ok(Self {
                    name: name.into(),
                    parameters,
                    nodes,
                    kind: Kind::Objects(workload),
                })
            };
        match options {
            Measured::NodeDensity(mut density) => {
                let image = density
                    .image
                    .get_or_insert_with(|| images.choose(density.probe).into());
                let (mut spec, nodes) = (
                    pod_spec(image, density.probe),
                    density.simulated_nodes.map(simulated),
                );
                nodes.iter().for_each(|nodes| nodes.attract(&mut spec));
                let kind = Kind::Pods {
                    spec,
                    pods: density.pods as usize,
                    pace: density.limits.pace(),
                };
                Ok(Self {
                    name: "node-density".into(),
                    parameters: to_value(&density)?,
                    nodes,
                    kind,
                })
            }
            Measured::Scheduling(scheduling) => {
                let (nodes, mut spec) =
                    (simulated(scheduling.nodes), pod_spec(images.pause, false));
                nodes.attract(&mut spec);
                spec["schedulerName"] = json!(scheduling.scheduler_name);
                let kind = Kind::Pods {
                    spec,
                    pods: scheduling.pods as usize,
                    pace: scheduling.limits.pace(),
                };
                Ok(Self {
                    name: "scheduling".into(),
                    parameters: to_value(&scheduling)?,
                    nodes: Some(nodes),
                    kind,
                })
            }
            Measured::MasterVertical(mut vertical) => {
                let image = vertical.image.get_or_insert_with(|| images.pause.into());
                let templates = workload::vertical::templates(image, vertical.deployments);
                let size = Size {
                    iterations: vertical.namespaces,
                    per_namespace: 1,
                    at_once: Some(vertical.concurrency),
                };
                objects(
                    "master-vertical",
                    to_value(&vertical)?,
                    templates,
                    vertical.how,
                    size,
                )
                .await
            }
            Measured::Custom(custom) => {
                let (name, parameters) = (custom.name(), to_value(&custom)?);
                let builtin = [
                    ("UUID", &*made.run),
                    ("JobName", &name),
                    ("PauseImage", images.pause),
                ];
                let given = custom
                    .variables
                    .iter()
                    .map(|(key, value)| (&**key, &**value));
                let templates = workload::manifests::read(
                    &custom.files,
                    &builtin.into_iter().chain(given).collect(),
                )?;
                let (iterations, per_namespace) =
                    (custom.iterations, custom.iterations_per_namespace);
                let size = Size {
                    iterations,
                    per_namespace,
                    at_once: custom.concurrency,
                };
                objects(&name, parameters, templates, custom.how, size).await
            }
        }
    }

    /// How many are to become Ready.
    pub fn pods(&self) -> usize {
        match &self.kind {
            Kind::Pods { pods, .. } => *pods,
            Kind::Objects(workload) => workload.pods(),
        }
    }

    pub fn is_pods_alone(&self) -> bool {
        matches!(self.kind, Kind::Pods { .. })
    }

    /// Where they go, in words.
    pub fn home(&self, run: &str) -> String {
        match &self.kind {
            Kind::Pods { .. } => format!("the namespace {}", namespace::name(run)),
            Kind::Objects(_) => format!("the namespaces {}-*", namespace::name(run)),
        }
    }

    pub async fn run(
        &self,
        made: &Made,
        timeout: Duration,
        progress: impl Fn(usize),
    ) -> Result<Tracker> {
        match &self.kind {
            Kind::Pods { spec, pods, pace } => {
                let namespace = made.namespace(namespace::name(&made.run)).await?;
                Batch {
                    name: "pod",
                    spec,
                    pods: *pods,
                    pace: *pace,
                    timeout,
                }
                .run(&namespace, progress)
                .await
            }
            Kind::Objects(workload) => workload.run(made, timeout, progress).await,
        }
    }
}
