//! Turns a workload's options into something that can run, and checks it before anything is
//! created.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json, to_value};

use crate::args::{CustomArgs, DensityArgs, IterationArgs, SchedulingArgs, WorkloadArgs};
use crate::batch::{Batch, Pace};
use crate::created::CreatedObjects;
use crate::namespace;
use crate::pod_spec::{Images, pod_spec};
use crate::simulated::{SimulatedNodes, check_room};
use crate::tracker::Tracker;
use crate::workload::{self, IterationCounts, Template, Workload};

/// A workload that is ready to run.
pub struct Job {
    /// The workload's name in the history.
    pub name: String,
    /// The options that the history records, by which it tells which runs are comparable.
    pub parameters: Value,
    /// The nodes to simulate, if any.
    pub nodes: Option<SimulatedNodes>,
    kind: JobKind,
}

enum JobKind {
    /// Bare pods in one namespace.
    Pods {
        spec: Value,
        pods: usize,
        pace: Pace,
    },
    /// Objects of any kinds, in several namespaces.
    Objects(Workload),
}

/// The description of a [`JobKind::Objects`] job, before the cluster is asked about its kinds.
struct ObjectsJob {
    name: String,
    parameters: Value,
    templates: Vec<Template>,
    counts: IterationCounts,
    iteration: IterationArgs,
}

impl Job {
    /// `simulated` describes a given number of simulated nodes.
    pub async fn new(
        args: WorkloadArgs,
        created: &CreatedObjects,
        images: Images,
        simulated: impl Fn(u32) -> SimulatedNodes,
    ) -> Result<Self> {
        let objects = match args {
            WorkloadArgs::NodeDensity(args) => {
                let nodes = args.simulated_nodes.map(simulated);
                return Self::node_density(args, images, nodes);
            }
            WorkloadArgs::Scheduling(args) => {
                return Self::scheduling(&args, images, simulated(args.nodes));
            }
            WorkloadArgs::MasterVertical(mut args) => {
                let image = args.image.get_or_insert_with(|| images.pause.into());
                ObjectsJob {
                    name: "master-vertical".into(),
                    templates: workload::vertical::templates(image, args.deployments),
                    parameters: to_value(&args)?,
                    counts: IterationCounts {
                        iterations: args.namespaces,
                        per_namespace: 1,
                        concurrency: Some(args.concurrency),
                    },
                    iteration: args.iteration,
                }
            }
            WorkloadArgs::Custom(args) => ObjectsJob::custom(args, &created.run, images)?,
        };
        let nodes = objects.iteration.simulated_nodes.map(simulated);
        objects.into_job(created, nodes).await
    }

    fn node_density(
        mut args: DensityArgs,
        images: Images,
        nodes: Option<SimulatedNodes>,
    ) -> Result<Self> {
        let image = args
            .image
            .get_or_insert_with(|| images.choose(args.probe).into());
        let mut spec = pod_spec(image, args.probe);
        if let Some(nodes) = &nodes {
            nodes.assign(&mut spec);
        }
        Ok(Self {
            name: "node-density".into(),
            parameters: to_value(&args)?,
            nodes,
            kind: JobKind::Pods {
                spec,
                pods: args.pods as usize,
                pace: args.pacing.pace(),
            },
        })
    }

    fn scheduling(args: &SchedulingArgs, images: Images, nodes: SimulatedNodes) -> Result<Self> {
        let mut spec = pod_spec(images.pause, false);
        nodes.assign(&mut spec);
        spec["schedulerName"] = json!(args.scheduler_name);
        Ok(Self {
            name: "scheduling".into(),
            parameters: to_value(args)?,
            nodes: Some(nodes),
            kind: JobKind::Pods {
                spec,
                pods: args.pods as usize,
                pace: args.pacing.pace(),
            },
        })
    }

    /// The number of pods that are to become Ready.
    pub fn pods(&self) -> usize {
        match &self.kind {
            JobKind::Pods { pods, .. } => *pods,
            JobKind::Objects(workload) => workload.pods(),
        }
    }

    pub fn has_only_pods(&self) -> bool {
        matches!(self.kind, JobKind::Pods { .. })
    }

    /// Says for a message where the pods go.
    pub fn describe_namespaces(&self, run: &str) -> String {
        match &self.kind {
            JobKind::Pods { .. } => format!("the namespace {}", namespace::name(run)),
            JobKind::Objects(_) => format!("the namespaces {}-*", namespace::name(run)),
        }
    }

    /// Runs until every pod has settled, or until the timeout. `progress` is called with the number
    /// of pods that have settled.
    pub async fn run(
        &self,
        created: &CreatedObjects,
        timeout: Duration,
        progress: impl Fn(usize),
    ) -> Result<Tracker> {
        match self.kind {
            JobKind::Pods {
                ref spec,
                pods,
                pace,
            } => {
                let namespace = created
                    .create_namespace(namespace::name(&created.run))
                    .await?;
                let batch = Batch {
                    name: "pod",
                    spec,
                    pods,
                    pace,
                    timeout,
                };
                batch.run(&namespace, progress).await
            }
            JobKind::Objects(ref workload) => {
                workload::run(workload, created, timeout, progress).await
            }
        }
    }
}

impl ObjectsJob {
    fn custom(args: CustomArgs, run: &str, images: Images) -> Result<Self> {
        let name = args.name();
        let built_in = [
            ("UUID", run),
            ("JobName", &name),
            ("PauseImage", images.pause),
        ];
        let given = args.variables.iter().map(|(key, value)| (&**key, &**value));
        let values = built_in.into_iter().chain(given).collect();
        let templates = workload::manifests::read(&args.files, &values)?;
        Ok(Self {
            name,
            parameters: to_value(&args)?,
            templates,
            counts: IterationCounts {
                iterations: args.iterations,
                per_namespace: args.iterations_per_namespace,
                concurrency: args.concurrency,
            },
            iteration: args.iteration,
        })
    }

    async fn into_job(
        self,
        created: &CreatedObjects,
        nodes: Option<SimulatedNodes>,
    ) -> Result<Job> {
        let Self {
            name,
            parameters,
            templates,
            counts,
            iteration,
        } = self;
        let workload =
            Workload::new(created, templates, &iteration, counts, nodes.as_ref()).await?;
        if let Some(nodes) = &nodes {
            check_room(nodes.count, workload.pods_at_once() as u32)?;
        }
        Ok(Job {
            name,
            parameters,
            nodes,
            kind: JobKind::Objects(workload),
        })
    }
}
