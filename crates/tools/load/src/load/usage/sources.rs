//! The ways to each part's metrics, which differ with how a cluster is set up.

use std::{net::UdpSocket, path::Path, time::Duration};

use plimsoll_api::{Client, escape};
use serde_json::Value;

use super::{Part, direct, sample::Sample};
use crate::load::simulated::nodes::SIMULATED;

const PATIENCE: Duration = Duration::from_secs(20);
/// A sample of a larger cluster's nodes.
const MOST_NODES: usize = 48;
const API_ADDRESSES: &str =
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

pub struct Source {
    /// For messages.
    name: String,
    client: Client,
    path: String,
    /// The namespace and name to look for, if the page is a node's list of pods.
    pod: Option<(String, String)>,
}

impl Source {
    pub async fn read(&self) -> Result<Sample, String> {
        let read = async {
            let page = tokio::time::timeout(PATIENCE, self.client.get_text(&self.path)).await;
            let page = page
                .map_err(|_| "no answer in time")?
                .map_err(|error| match error {
                    plimsoll_api::Error::Unreachable(cause) => cause,
                    other => other.to_string(),
                })?;
            let now = jiff::Timestamp::now().as_microsecond() as f64 / 1e6;
            match &self.pod {
                Some((namespace, name)) => Sample::of_pod(&page, namespace, name, now),
                None => Sample::of_process(&page, now),
            }
        };
        read.await
            .map_err(|cause| format!("{}: {cause}", self.name))
    }
}

type Way = Result<Vec<Source>, String>;

pub struct Finder<'a> {
    client: &'a Client,
    kubeconfig: Option<&'a Path>,
    urls: &'a [(Part, String)],
    /// Otherwise a port on the loopback isn't this cluster's.
    on_control_plane: bool,
}

impl<'a> Finder<'a> {
    pub async fn new(
        client: &'a Client,
        kubeconfig: Option<&'a Path>,
        urls: &'a [(Part, String)],
    ) -> Self {
        let slice: Value = client.get(API_ADDRESSES).await.unwrap_or_default();
        let endpoints = slice["endpoints"].as_array().into_iter().flatten();
        let mut addresses = endpoints.filter_map(|it| {
            it["addresses"][0]
                .as_str()?
                .parse::<std::net::IpAddr>()
                .ok()
        });
        // Only an address of this machine can be bound.
        Self {
            client,
            kubeconfig,
            urls,
            on_control_plane: addresses.any(|address| UdpSocket::bind((address, 0)).is_ok()),
        }
    }

    /// In the order in which to try them. Each gives all instances of the part.
    pub async fn ways(&self, part: Part) -> Vec<Way> {
        let given: Vec<_> = self
            .urls
            .iter()
            .filter(|(each, _)| *each == part)
            .map(|(_, url)| &**url)
            .collect();
        // kubeadm's port and label, and OpenShift's namespace and label.
        let (port, component, namespace, app) = match part {
            _ if !given.is_empty() => return vec![self.at(&given).await],
            Part::Apiserver => {
                return vec![Ok(vec![
                    self.through_api("/metrics".into(), "/metrics".into()),
                ])];
            }
            Part::Node => return vec![self.nodes().await],
            Part::Etcd => ("http://127.0.0.1:2381", "etcd", "openshift-etcd", "etcd"),
            Part::Scheduler => (
                "https://127.0.0.1:10259",
                "kube-scheduler",
                "openshift-kube-scheduler",
                "openshift-kube-scheduler",
            ),
            Part::Controllers => {
                let name = "kube-controller-manager";
                (
                    "https://127.0.0.1:10257",
                    name,
                    "openshift-kube-controller-manager",
                    name,
                )
            }
        };
        let mut pods = self
            .pods("kube-system", &format!("component={component}"))
            .await;
        if pods.as_ref().is_ok_and(Vec::is_empty) {
            pods = self.pods(namespace, &format!("app={app}")).await;
        }
        let pods = pods.and_then(|pods| match pods.is_empty() {
            true => Err(format!(
                "it runs in no pod that we know: give --metrics {}=URL",
                part.name()
            )),
            false => Ok(pods),
        });
        // Its own page is fresher than a node's, but shows only one of several instances.
        match self.on_control_plane && !pods.as_ref().is_ok_and(|pods| pods.len() > 1) {
            true => vec![self.at(&[port]).await, pods],
            false => vec![pods],
        }
    }

    fn through_api(&self, name: String, path: String) -> Source {
        Source {
            name,
            client: self.client.clone(),
            path,
            pod: None,
        }
    }

    async fn at(&self, urls: &[&str]) -> Way {
        let mut sources = Vec::new();
        for url in urls {
            let client = direct::connect(self.client, self.kubeconfig, url).await;
            let client = client.map_err(|error| format!("{url}: {error:#}"))?;
            sources.push(Source {
                name: (*url).into(),
                client,
                path: "/metrics".into(),
                pod: None,
            });
        }
        Ok(sources)
    }

    async fn list(&self, path: &str, selector: &str, rest: &str) -> Result<Vec<Value>, String> {
        let list = self
            .client
            .get::<Value>(&format!("{path}?labelSelector={}&{rest}", escape(selector)))
            .await;
        Ok(list.map_err(|error| error.to_string())?["items"]
            .as_array()
            .cloned()
            .unwrap_or_default())
    }

    async fn nodes(&self) -> Way {
        let nodes = self
            .list(
                "/api/v1/nodes",
                &format!("!{SIMULATED}"),
                &format!("limit={MOST_NODES}"),
            )
            .await?;
        let source = |name: &str| {
            self.through_api(
                name.into(),
                format!("/api/v1/nodes/{}/proxy/metrics", escape(name)),
            )
        };
        Ok(nodes
            .iter()
            .filter_map(|node| node["metadata"]["name"].as_str())
            .map(source)
            .collect())
    }

    async fn pods(&self, namespace: &str, selector: &str) -> Way {
        let path = format!("/api/v1/namespaces/{namespace}/pods");
        let pods = self
            .list(&path, selector, "fieldSelector=status.phase%3DRunning")
            .await?;
        let source = |pod: &Value| {
            let (name, node) = (
                pod["metadata"]["name"].as_str()?,
                pod["spec"]["nodeName"].as_str()?,
            );
            let path = format!("/api/v1/nodes/{}/proxy/metrics/resource", escape(node));
            Some(Source {
                pod: Some((namespace.into(), name.into())),
                ..self.through_api(format!("pod {name}"), path)
            })
        };
        Ok(pods.iter().filter_map(source).collect())
    }
}
