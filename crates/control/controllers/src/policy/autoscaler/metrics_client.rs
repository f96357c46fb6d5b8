//! Reads an autoscaler's metrics from the resource, custom and external metrics APIs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use plimsoll_api::escape;
use serde::de::DeserializeOwned;

use super::error::MetricError;
use super::proposal::{Proposal, Workload};
use super::samples::ResourceMetric;
use super::selector;
use crate::cache::resource::{NAMESPACES, group_of};
use crate::engine::Context;
use crate::error::Error;
use crate::views::horizontal_pod_autoscaler::{
    CrossVersionObjectReference, MetricIdentifier, MetricSourceType, MetricSpec,
};
use crate::views::metrics::{MetricValue, MetricValueList, PodMetricsList};
use crate::views::view;

const RESOURCE_API: &str = "metrics.k8s.io";
const CUSTOM_API: &str = "custom.metrics.k8s.io";
const EXTERNAL_API: &str = "external.metrics.k8s.io";

type Result<T> = std::result::Result<T, MetricError>;

view! {
    struct ApiGroup {
        preferred_version: GroupVersion,
    }

    struct GroupVersion {
        version: String,
    }
}

pub struct MetricsClient<'a> {
    pub cx: &'a Context,
    pub namespace: &'a str,
    /// The label selector of the target's pods, as text.
    pub pod_selector: &'a str,
}

impl MetricsClient<'_> {
    /// Reads one entry of `spec.metrics`, and returns what it proposes for the workload.
    pub async fn propose(&self, spec: &MetricSpec, workload: &Workload<'_>) -> Result<Proposal> {
        match &spec.r#type {
            MetricSourceType::Resource => {
                let source = &spec.resource;
                let metric = ResourceMetric::new(&source.name, None, &source.target)?;
                self.propose_by_resource(&metric, workload).await
            }
            MetricSourceType::ContainerResource => {
                let source = &spec.container_resource;
                let container = Some(source.container.as_str());
                let metric = ResourceMetric::new(&source.name, container, &source.target)?;
                self.propose_by_resource(&metric, workload).await
            }
            MetricSourceType::Pods => {
                let path = self.custom_path("pods/*", &spec.pods.metric).await?;
                let path = format!("{path}&labelSelector={}", escape(self.pod_selector));
                workload.by_pods_metric(
                    &spec.pods,
                    &self
                        .get_values(CUSTOM_API, &spec.pods.metric, &path)
                        .await?,
                )
            }
            MetricSourceType::Object => {
                let source = &spec.object;
                let subject = self.custom_subject(&source.described_object).await?;
                let path = self.custom_path(&subject, &source.metric).await?;
                workload.by_object_metric(
                    source,
                    &self.get_values(CUSTOM_API, &source.metric, &path).await?,
                )
            }
            MetricSourceType::External => {
                let path = self.external_path(&spec.external.metric)?;
                workload.by_external_metric(
                    &spec.external,
                    &self
                        .get_values(EXTERNAL_API, &spec.external.metric, &path)
                        .await?,
                )
            }
            MetricSourceType::Other(other) => Err(MetricError::UnknownType(other.clone())),
        }
    }

    async fn propose_by_resource(
        &self,
        metric: &ResourceMetric<'_>,
        workload: &Workload<'_>,
    ) -> Result<Proposal> {
        let namespace = escape(self.namespace);
        let selector = escape(self.pod_selector);
        let path = format!("/v1beta1/namespaces/{namespace}/pods?labelSelector={selector}");
        let list: PodMetricsList = self.get(RESOURCE_API, metric.name, &path).await?;
        let flags = &self.cx.args.autoscaling;
        let samples = metric.samples(flags, workload.pods, &list.items, self.cx.now())?;
        workload.by_resource_metric(metric, &samples)
    }

    /// `path` is within the API's group.
    async fn get<T: DeserializeOwned>(
        &self,
        api: &'static str,
        metric: &str,
        path: &str,
    ) -> Result<T> {
        let error = match self.cx.get(&format!("/apis/{api}{path}")).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let metric = metric.to_owned();
        // An adapter that lacks the metric answers 404 too.
        let group = format!("/apis/{api}");
        let is_missing = |error: &Error| error.code() == Some(404);
        if is_missing(&error)
            && self
                .cx
                .get::<ApiGroup>(&group)
                .await
                .is_err_and(|it| is_missing(&it))
        {
            return Err(MetricError::NoApi { metric, api });
        }
        Err(MetricError::Request {
            metric,
            api,
            error: error.into(),
        })
    }

    async fn get_values(
        &self,
        api: &'static str,
        metric: &MetricIdentifier,
        path: &str,
    ) -> Result<Vec<MetricValue>> {
        Ok(self
            .get::<MetricValueList>(api, &metric.name, path)
            .await?
            .items)
    }

    /// The part of a custom metric's path that names this object.
    async fn custom_subject(&self, object: &CrossVersionObjectReference) -> Result<String> {
        // Whichever namespace it names, an autoscaler may read only the metrics of its own.
        if object.kind == NAMESPACES.kind && group_of(&object.api_version).is_empty() {
            return Ok("metrics".into());
        }
        let discovery = &self.cx.cache.discovery;
        let found = discovery.preferred(&object.api_version, &object.kind).await;
        let resource = found.map_err(MetricError::Discovery)?;
        let name = escape(&object.name);
        Ok(match resource.group() {
            "" => format!("{}/{name}", resource.plural),
            group => format!("{}.{group}/{name}", resource.plural),
        })
    }

    /// The path is in the version that the server prefers. Both have the fields that we read.
    async fn custom_path(&self, subject: &str, metric: &MetricIdentifier) -> Result<String> {
        let group: ApiGroup = self.get(CUSTOM_API, &metric.name, "").await?;
        let version = escape(&group.preferred_version.version);
        let namespace = escape(self.namespace);
        let name = escape(&metric.name);
        let selector = selector_query(metric.selector.as_ref())?;
        let collection = format!("/{version}/namespaces/{namespace}/{subject}");
        Ok(format!(
            "{collection}/{name}?metricLabelSelector={selector}"
        ))
    }

    fn external_path(&self, metric: &MetricIdentifier) -> Result<String> {
        let namespace = escape(self.namespace);
        let name = escape(&metric.name);
        let selector = selector_query(metric.selector.as_ref())?;
        Ok(format!(
            "/v1beta1/namespaces/{namespace}/{name}?labelSelector={selector}"
        ))
    }
}

fn selector_query(selector: Option<&LabelSelector>) -> Result<String> {
    let text = selector.map_or(Some(String::new()), selector::format);
    Ok(escape(&text.ok_or(MetricError::InvalidSelector)?).to_string())
}
