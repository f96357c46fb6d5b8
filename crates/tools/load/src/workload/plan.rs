//! Works out how many objects, pods and namespaces a workload has, and checks them against limits.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::kinds::{self, Collection, Discovery};
use crate::args::IterationArgs;
use crate::created::CreatedObjects;
use crate::limits::MAX_PODS;
use crate::run_id::RUN_LABEL;
use crate::simulated::SimulatedNodes;

const MAX_NAMESPACES: usize = 10_000;
const MAX_OBJECTS: usize = 1_000_000;

/// An object whose variables `Iteration`, `Replica` and `Namespace` are not yet filled in.
pub struct Template {
    /// Its file and line, or its built-in workload, for messages.
    pub origin: String,
    pub body: Value,
    /// How many of it each iteration creates.
    pub copies: usize,
}

/// How many iterations there are, and how they are grouped.
pub struct IterationCounts {
    pub iterations: u32,
    pub per_namespace: u32,
    /// The most that may be begun and not yet Ready. `None` means all.
    pub concurrency: Option<u32>,
}

/// A template whose kind the cluster is known to serve.
pub(super) struct ResolvedTemplate {
    pub template: Template,
    pub collection: Collection,
    /// How many pods each copy leads to.
    pub pods: usize,
}

/// Everything that a run of templates will create.
pub struct Workload {
    pub(super) templates: Vec<ResolvedTemplate>,
    pub(super) iterations: usize,
    pub(super) per_namespace: usize,
    /// The most iterations that may be begun and not yet Ready.
    pub(super) concurrency: u32,
    /// The most creates and deletes in a second. Zero means no limit.
    pub(super) rate: f64,
    pub(super) churn: Churn,
}

/// The deleting and creating again that follows once all is Ready.
#[derive(Default)]
pub(super) struct Churn {
    /// How many iterations each cycle replaces.
    pub iterations: usize,
    pub cycles: usize,
    /// The pause before each cycle.
    pub delay: Duration,
}

impl Churn {
    fn new(args: &IterationArgs, iterations: usize) -> Self {
        let Some(percent) = args.churn else {
            return Self::default();
        };
        Self {
            iterations: (iterations * usize::from(percent)).div_ceil(100),
            cycles: args.churn_cycles.unwrap_or(1) as usize,
            delay: Duration::from_secs(args.churn_delay.unwrap_or(0)),
        }
    }
}

impl Workload {
    /// Asks the cluster about the templates' kinds. It creates nothing.
    pub async fn new(
        created: &CreatedObjects,
        templates: Vec<Template>,
        args: &IterationArgs,
        counts: IterationCounts,
        nodes: Option<&SimulatedNodes>,
    ) -> Result<Self> {
        let mut discovery = Discovery::new(&created.client);
        let mut resolved = Vec::new();
        for mut template in templates {
            let origin = || template.origin.clone();
            let collection = discovery.find(&template.body).await.with_context(origin)?;
            let pods = kinds::pod_count(&template.body).with_context(origin)?;
            template.body["metadata"]["labels"][RUN_LABEL] = json!(created.run);
            if let Some(pod) = kinds::pod_template(&mut template.body) {
                pod["metadata"]["labels"][RUN_LABEL] = json!(created.run);
                if let Some(nodes) = nodes {
                    nodes.assign(&mut pod["spec"]);
                }
            }
            resolved.push(ResolvedTemplate {
                template,
                collection,
                pods,
            });
        }
        let iterations = counts.iterations;
        let workload = Self {
            templates: resolved,
            iterations: iterations as usize,
            per_namespace: counts.per_namespace as usize,
            concurrency: counts.concurrency.unwrap_or(iterations).min(iterations),
            rate: args.rate.unwrap_or(0.0),
            churn: Churn::new(args, iterations as usize),
        };
        workload.check_limits()?;
        Ok(workload)
    }

    fn check_limits(&self) -> Result<()> {
        ensure!(
            self.pods() > 0,
            "the workload leads to no pod, so there is nothing to measure"
        );
        let copies = self.templates.iter().map(|it| it.template.copies);
        let objects = copies.sum::<usize>() * self.iterations_with_churn();
        for (count, limit, what) in [
            (self.pods(), MAX_PODS as usize, "pods"),
            (objects, MAX_OBJECTS, "objects"),
            (self.namespaces(), MAX_NAMESPACES, "namespaces"),
        ] {
            ensure!(
                count <= limit,
                "the workload has {count} {what}, and the limit is {limit}"
            );
        }
        Ok(())
    }

    /// The number of pods in the whole run, including those that churn creates again.
    pub fn pods(&self) -> usize {
        self.pods_in_iteration()
            .saturating_mul(self.iterations_with_churn())
    }

    /// The most pods that exist at one time.
    pub fn pods_at_once(&self) -> usize {
        self.pods_in_iteration() * self.iterations
    }

    pub(super) fn namespaces(&self) -> usize {
        self.iterations.div_ceil(self.per_namespace)
    }

    fn pods_in_iteration(&self) -> usize {
        self.templates
            .iter()
            .map(|it| it.pods * it.template.copies)
            .sum()
    }

    fn iterations_with_churn(&self) -> usize {
        self.iterations + self.churn.iterations * self.churn.cycles
    }
}
