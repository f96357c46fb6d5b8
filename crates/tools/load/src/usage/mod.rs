//! Measures the CPU and memory of the cluster's components, from their metrics before and after a
//! run. A component that can't be measured never fails the run: the report says why instead.

mod direct;
mod endpoints;
mod part;
mod sample;
mod summary;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use futures::{StreamExt, stream};
use plimsoll_api::Client;

#[cfg(test)]
pub use self::direct::connect_with;
use self::endpoints::{EndpointFinder, MetricsEndpoint};
pub use self::part::MeasuredPart;
use self::sample::Sample;
pub use self::summary::ClusterUsage;
use self::summary::{PartUsage, successes};
use crate::limits::REQUESTS_IN_FLIGHT;

/// The samples from the start of a run.
pub struct Meter {
    /// One for each of [`MeasuredPart::ALL`].
    baselines: Vec<Result<Baseline>>,
    start: Instant,
}

/// The first samples of one component.
struct Baseline {
    /// The instances that answered.
    instances: Vec<(MetricsEndpoint, Sample)>,
    /// The number of instances that were asked.
    asked: usize,
}

impl Meter {
    /// Takes the first samples. `urls` are the values of `--metrics`.
    pub async fn start(
        client: &Client,
        kubeconfig: Option<&Path>,
        urls: &[(MeasuredPart, String)],
    ) -> Self {
        let finder = EndpointFinder::new(client, kubeconfig, urls).await;
        let baselines = MeasuredPart::ALL.map(|part| Baseline::take(&finder, part));
        Self {
            baselines: join_all(baselines).await,
            start: Instant::now(),
        }
    }

    /// Takes the second samples, and works out the usage in between.
    pub async fn stop(self) -> ClusterUsage {
        let seconds = self.start.elapsed().as_secs_f64();
        let finish = async |(part, baseline): (MeasuredPart, Result<Baseline>)| {
            let usage = async { baseline?.usage_since(part).await };
            (part, usage.await)
        };
        let parts = join_all(
            MeasuredPart::ALL
                .into_iter()
                .zip(self.baselines)
                .map(finish),
        )
        .await;
        ClusterUsage { parts, seconds }
    }
}

impl Baseline {
    /// Uses the first way of reaching the component by which any instance answers.
    async fn take(finder: &EndpointFinder<'_>, part: MeasuredPart) -> Result<Self> {
        let mut errors = Vec::new();
        for endpoints in finder.alternatives(part).await {
            match async { Self::read(endpoints?).await }.await {
                Ok(baseline) => return Ok(baseline),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        Err(anyhow!(errors.join("; ")))
    }

    async fn read(endpoints: Vec<MetricsEndpoint>) -> Result<Self> {
        let asked = endpoints.len();
        let read = async |endpoint: MetricsEndpoint| {
            let sample = endpoint.read().await?;
            Ok((endpoint, sample))
        };
        let results = stream::iter(endpoints)
            .map(read)
            .buffered(REQUESTS_IN_FLIGHT);
        let instances = successes(results.collect().await)?;
        Ok(Self { instances, asked })
    }

    async fn usage_since(self, part: MeasuredPart) -> Result<PartUsage> {
        let read = async |(endpoint, before): &(MetricsEndpoint, Sample)| {
            Ok(endpoint.read().await?.since(before)?)
        };
        let results = stream::iter(&self.instances)
            .map(read)
            .buffered(REQUESTS_IN_FLIGHT);
        PartUsage::combine(part, results.collect().await, self.asked)
    }
}
