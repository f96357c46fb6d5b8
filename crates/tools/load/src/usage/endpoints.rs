//! Finds where each component serves its metrics, which depends on how the cluster is set up.

use std::net::{IpAddr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use plimsoll_api::{Client, Error, escape};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::direct;
use super::part::MeasuredPart;
use super::sample::Sample;
use crate::object::{Metadata, PartialObject};
use crate::simulated::SIMULATED;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(20);
/// In a larger cluster, only this many nodes are sampled.
const MAX_NODES_SAMPLED: usize = 48;
const API_SERVER_ENDPOINTS: &str =
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

/// Where a control-plane component is found on the usual distributions.
struct Conventions {
    /// Its port on a control-plane node that kubeadm or Plimsoll set up.
    local_url: &'static str,
    /// The `component` label of kubeadm's pod.
    kubeadm_component: &'static str,
    openshift_namespace: &'static str,
    /// The `app` label of OpenShift's pod.
    openshift_app: &'static str,
}

const ETCD: Conventions = Conventions {
    local_url: "http://127.0.0.1:2381",
    kubeadm_component: "etcd",
    openshift_namespace: "openshift-etcd",
    openshift_app: "etcd",
};
const SCHEDULER: Conventions = Conventions {
    local_url: "https://127.0.0.1:10259",
    kubeadm_component: "kube-scheduler",
    openshift_namespace: "openshift-kube-scheduler",
    openshift_app: "openshift-kube-scheduler",
};
const CONTROLLERS: Conventions = Conventions {
    local_url: "https://127.0.0.1:10257",
    kubeadm_component: "kube-controller-manager",
    openshift_namespace: "openshift-kube-controller-manager",
    openshift_app: "kube-controller-manager",
};

/// The page that has one instance's metrics.
pub struct MetricsEndpoint {
    /// What to call the instance in messages.
    name: String,
    client: Client,
    path: String,
    /// The pod to look for, if the page is a node's and has the figures of many pods.
    pod: Option<PodName>,
}

struct PodName {
    namespace: String,
    name: String,
}

impl MetricsEndpoint {
    pub async fn read(&self) -> Result<Sample> {
        self.scrape().await.with_context(|| self.name.clone())
    }

    async fn scrape(&self) -> Result<Sample> {
        let page = tokio::time::timeout(SCRAPE_TIMEOUT, self.client.get_text(&self.path)).await;
        let page = match page {
            Ok(Ok(page)) => page,
            // The error's own words would blame the API server.
            Ok(Err(Error::Unreachable(cause))) => bail!(cause),
            Ok(Err(error)) => bail!(error),
            Err(_) => bail!("no answer in time"),
        };
        let now = jiff::Timestamp::now().as_microsecond() as f64 / 1e6;
        Ok(match &self.pod {
            Some(pod) => Sample::of_pod(&page, &pod.namespace, &pod.name, now)?,
            None => Sample::of_process(&page, now)?,
        })
    }
}

/// The endpoints of all instances of a component, or why they can't be found in this way.
type Endpoints = Result<Vec<MetricsEndpoint>>;

pub struct EndpointFinder<'a> {
    client: &'a Client,
    kubeconfig: Option<&'a Path>,
    urls: &'a [(MeasuredPart, String)],
    /// Whether this machine runs one of the cluster's API servers. If not, a port on its loopback
    /// belongs to something else.
    is_on_control_plane: bool,
}

impl<'a> EndpointFinder<'a> {
    pub async fn new(
        client: &'a Client,
        kubeconfig: Option<&'a Path>,
        urls: &'a [(MeasuredPart, String)],
    ) -> Self {
        let is_on_control_plane = is_on_control_plane(client).await;
        Self {
            client,
            kubeconfig,
            urls,
            is_on_control_plane,
        }
    }

    /// The ways of reaching the component, in the order in which to try them.
    pub async fn alternatives(&self, part: MeasuredPart) -> Vec<Endpoints> {
        let given = self.urls.iter().filter(|(named, _)| *named == part);
        let given: Vec<_> = given.map(|(_, url)| url.as_str()).collect();
        if !given.is_empty() {
            return vec![self.at_urls(&given).await];
        }
        let conventions = match part {
            MeasuredPart::Apiserver => {
                let endpoint = self.through_api("/metrics".into(), "/metrics".into());
                return vec![Ok(vec![endpoint])];
            }
            MeasuredPart::Node => return vec![self.nodes().await],
            MeasuredPart::Etcd => ETCD,
            MeasuredPart::Scheduler => SCHEDULER,
            MeasuredPart::Controllers => CONTROLLERS,
        };
        let pods = self.control_plane_pods(part, &conventions).await;
        // The component's own page is fresher than a node's, but it shows only the local instance.
        let has_several = pods.as_ref().is_ok_and(|pods| pods.len() > 1);
        if self.is_on_control_plane && !has_several {
            vec![self.at_urls(&[conventions.local_url]).await, pods]
        } else {
            vec![pods]
        }
    }

    fn through_api(&self, name: String, path: String) -> MetricsEndpoint {
        MetricsEndpoint {
            name,
            client: self.client.clone(),
            path,
            pod: None,
        }
    }

    async fn at_urls(&self, urls: &[&str]) -> Endpoints {
        let mut endpoints = Vec::new();
        for &url in urls {
            let client = direct::connect(self.client, self.kubeconfig, url).await;
            endpoints.push(MetricsEndpoint {
                name: url.into(),
                client: client.with_context(|| url.to_owned())?,
                path: "/metrics".into(),
                pod: None,
            });
        }
        Ok(endpoints)
    }

    /// The agents of the real nodes, through the API server's proxy.
    async fn nodes(&self) -> Endpoints {
        let selector = format!("!{SIMULATED}");
        let limit = format!("limit={MAX_NODES_SAMPLED}");
        let nodes = self.first_page("/api/v1/nodes", &selector, &limit).await?;
        let endpoint = |node: PartialObject| {
            let path = format!(
                "/api/v1/nodes/{}/proxy/metrics",
                escape(&node.metadata.name)
            );
            self.through_api(node.metadata.name, path)
        };
        Ok(nodes.into_iter().map(endpoint).collect())
    }

    async fn control_plane_pods(&self, part: MeasuredPart, conventions: &Conventions) -> Endpoints {
        let selector = format!("component={}", conventions.kubeadm_component);
        let mut pods = self.pods("kube-system", &selector).await?;
        if pods.is_empty() {
            let selector = format!("app={}", conventions.openshift_app);
            pods = self
                .pods(conventions.openshift_namespace, &selector)
                .await?;
        }
        if pods.is_empty() {
            let part = part.name();
            return Err(anyhow!(
                "it runs in no pod that we know: give --metrics {part}=URL"
            ));
        }
        Ok(pods)
    }

    /// The running pods that match, each read from its node's resource metrics.
    async fn pods(&self, namespace: &str, selector: &str) -> Endpoints {
        #[derive(Deserialize)]
        struct Pod {
            metadata: Metadata,
            spec: Spec,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            node_name: Option<String>,
        }
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        let running = "fieldSelector=status.phase%3DRunning";
        let pods = self.first_page(&path, selector, running).await?;
        let endpoint = |pod: Pod| {
            let name = pod.metadata.name;
            let node = pod.spec.node_name?;
            let path = format!("/api/v1/nodes/{}/proxy/metrics/resource", escape(&node));
            let mut endpoint = self.through_api(format!("pod {name}"), path);
            endpoint.pod = Some(PodName {
                namespace: namespace.into(),
                name,
            });
            Some(endpoint)
        };
        Ok(pods.into_iter().filter_map(endpoint).collect())
    }

    async fn first_page<T: DeserializeOwned>(
        &self,
        path: &str,
        selector: &str,
        query: &str,
    ) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Page<T> {
            items: Option<Vec<T>>,
        }
        let path = format!("{path}?labelSelector={}&{query}", escape(selector));
        let page: Page<T> = self.client.get(&path).await?;
        Ok(page.items.unwrap_or_default())
    }
}

async fn is_on_control_plane(client: &Client) -> bool {
    #[derive(Deserialize)]
    struct EndpointSlice {
        endpoints: Vec<Endpoint>,
    }
    #[derive(Deserialize)]
    struct Endpoint {
        addresses: Vec<IpAddr>,
    }
    let Ok(slice) = client.get::<EndpointSlice>(API_SERVER_ENDPOINTS).await else {
        return false;
    };
    // Only an address of this machine can be bound.
    let mut addresses = slice.endpoints.iter().filter_map(|it| it.addresses.first());
    addresses.any(|address| UdpSocket::bind((*address, 0)).is_ok())
}
