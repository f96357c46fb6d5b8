//! Workloads of any objects, made once for each iteration: users' manifests, and `master-vertical`.

mod driver;
mod kinds;
pub mod manifests;
mod slots;
mod variables;
pub mod vertical;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kinds::{Collection, Discovery};
use serde_json::{Value, json};

use super::{MAX_PODS, RUN_LABEL, args::Iterations, made::Made, simulated::nodes::Nodes};

const MAX_NAMESPACES: usize = 10_000;
const MAX_OBJECTS: usize = 1_000_000;

/// An object, with the variables that differ between its copies still open.
pub struct Template {
    /// Where it comes from, for messages.
    pub origin: String,
    pub body: Value,
    /// In each iteration.
    pub copies: usize,
}

pub struct Size {
    pub iterations: u32,
    pub per_namespace: u32,
    pub at_once: Option<u32>,
}

struct Object {
    template: Template,
    collection: Collection,
    /// How many pods each copy leads to.
    pods: usize,
}

pub struct Workload {
    objects: Vec<Object>,
    iterations: usize,
    per_namespace: usize,
    /// The most iterations that may be begun and not yet Ready.
    at_once: u32,
    /// Creates in a second. Zero is no limit.
    rate: f64,
    churn: Churn,
}

struct Churn {
    /// How many are deleted and made again in each cycle.
    iterations: usize,
    cycles: usize,
    delay: Duration,
}

impl Workload {
    /// Asks the cluster about the objects' kinds, and makes nothing.
    pub async fn new(
        made: &Made,
        templates: Vec<Template>,
        how: &Iterations,
        size: Size,
        nodes: Option<&Nodes>,
    ) -> Result<Self> {
        let Size {
            iterations,
            per_namespace,
            at_once,
        } = size;
        let (mut discovery, mut objects) = (Discovery::new(&made.client), Vec::new());
        for mut template in templates {
            let collection = discovery
                .find(&template.body)
                .await
                .context(template.origin.clone())?;
            let pods = kinds::pods(&template.body).context(template.origin.clone())?;
            template.body["metadata"]["labels"][RUN_LABEL] = json!(made.run);
            if let Some(pod) = kinds::pod_template(&mut template.body) {
                pod["metadata"]["labels"][RUN_LABEL] = json!(made.run);
                nodes
                    .iter()
                    .for_each(|nodes| nodes.attract(&mut pod["spec"]));
            }
            objects.push(Object {
                template,
                collection,
                pods,
            });
        }
        let churn = Churn {
            iterations: (iterations as usize * usize::from(how.churn.unwrap_or(0))).div_ceil(100),
            cycles: how
                .churn
                .map_or(0, |_| how.churn_cycles.unwrap_or(1) as usize),
            delay: Duration::from_secs(how.churn_delay.unwrap_or(0)),
        };
        let workload = Self {
            objects,
            iterations: iterations as usize,
            per_namespace: per_namespace as usize,
            at_once: at_once.unwrap_or(iterations).min(iterations),
            rate: how.rate.unwrap_or(0.0),
            churn,
        };
        workload.check().map(|()| workload)
    }

    fn check(&self) -> Result<()> {
        let objects = self
            .objects
            .iter()
            .map(|object| object.template.copies)
            .sum::<usize>()
            * self.creations();
        ensure!(
            self.pods() > 0,
            "the workload leads to no pod, so there is nothing to measure"
        );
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

    /// With those that churn makes again.
    pub fn pods(&self) -> usize {
        self.pods_in_iteration().saturating_mul(self.creations())
    }

    pub fn pods_at_once(&self) -> usize {
        self.pods_in_iteration() * self.iterations
    }

    fn pods_in_iteration(&self) -> usize {
        self.objects
            .iter()
            .map(|object| object.pods * object.template.copies)
            .sum()
    }

    fn creations(&self) -> usize {
        self.iterations + self.churn.iterations * self.churn.cycles
    }

    fn namespaces(&self) -> usize {
        self.iterations.div_ceil(self.per_namespace)
    }
}
