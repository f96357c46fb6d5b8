//! Finds the pods or nodes that were asked for, and asks their nodes through the API server.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use plimsoll_api::{Client, escape};

use super::Error;
use super::args::{Args, Order, Subject};
use super::row::{self, Row, Throttling};
use super::table::Columns;
use crate::objects::{Pod, Selection};
use crate::summary::{self, Summary};

const UNSPLIT: &str = "<= and >= are bounds. kubelet counts cache in use and reclaimable slab in \
                       the working set without saying how much, and reports no throttling.";

pub struct Frame {
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
}

pub struct Gatherer {
    client: Client,
    selection: Selection,
    columns: Columns,
    order: Order,
    throttling: Throttling,
}

impl Gatherer {
    pub fn new(client: Client, args: &Args) -> Self {
        let (name, namespace, columns) = match &args.subject {
            Subject::Nodes { name } | Subject::Cpus { name } => (name, None, Columns::Nodes),
            Subject::Pods {
                name,
                namespace,
                all_namespaces,
                containers,
            } => {
                let namespace = namespace
                    .clone()
                    .or_else(|| client.namespace())
                    .filter(|_| !all_namespaces);
                (
                    name,
                    namespace,
                    Columns::Pods {
                        namespace: *all_namespaces,
                        container: *containers,
                    },
                )
            }
        };
        let labels = args.selector.clone().unwrap_or_default();
        let selection = Selection {
            namespace,
            name: name.clone(),
            labels,
            fields: String::new(),
        };
        Self {
            client,
            selection,
            columns,
            order: args.sort_by,
            throttling: Throttling::default(),
        }
    }

    pub fn columns(&self) -> Columns {
        self.columns
    }

    pub async fn frame(&mut self) -> Result<Frame, Error> {
        let (nodes, pods): (BTreeSet<_>, _) = if self.columns == Columns::Nodes {
            (
                self.selection
                    .nodes(&self.client)
                    .await?
                    .into_iter()
                    .map(|node| node.metadata.name)
                    .collect(),
                Vec::new(),
            )
        } else {
            let pods = self.selection.pods(&self.client).await?;
            (pods.iter().map(|pod| pod.node().to_owned()).collect(), pods)
        };
        if nodes.is_empty() {
            return self.nothing();
        }
        let (summaries, mut notes) = self.summaries(nodes).await;
        if summaries.is_empty() {
            return Err(Error::NoFigures(notes.swap_remove(0)));
        }
        self.throttling.observe(summaries.values());
        let mut rows = self.rows(&summaries, &pods);
        row::sort(&mut rows, self.order);
        notes.extend(rows.iter().any(Row::is_unsplit).then(|| UNSPLIT.to_owned()));
        Ok(Frame { rows, notes })
    }

    fn nothing(&self) -> Result<Frame, Error> {
        let kind = if self.columns == Columns::Nodes {
            "node"
        } else {
            "running pod"
        };
        let place = self
            .selection
            .namespace
            .as_ref()
            .map(|name| format!(" in namespace {name}"))
            .unwrap_or_default();
        match &self.selection.name {
            Some(name) => Err(Error::NotFound(format!("{kind} {name:?}{place}"))),
            None => Ok(Frame {
                rows: Vec::new(),
                notes: vec![format!("No {kind}s found{place}.")],
            }),
        }
    }

    /// The summaries by node, and why each of the others is missing.
    async fn summaries(&self, nodes: BTreeSet<String>) -> (BTreeMap<String, Summary>, Vec<String>) {
        let ask = async |node: String| {
            let answer = Summary::fetch(
                &self.client,
                &format!("/api/v1/nodes/{}/proxy", escape(&node)),
            )
            .await;
            (node, answer)
        };
        let mut answers = stream::iter(nodes)
            .map(ask)
            .buffer_unordered(summary::AT_ONCE);
        let (mut summaries, mut failures) = (BTreeMap::new(), Vec::new());
        while let Some((node, answer)) = answers.next().await {
            match answer {
                Ok(summary) => drop(summaries.insert(node, summary)),
                Err(error) => failures.push(summary::failure(&node, &error)),
            }
        }
        failures.sort();
        (summaries, failures)
    }

    fn rows(&self, summaries: &BTreeMap<String, Summary>, pods: &[Pod]) -> Vec<Row> {
        let Columns::Pods { container, .. } = self.columns else {
            return summaries
                .iter()
                .map(|(name, summary)| Row::of_node(name, summary, &self.throttling))
                .collect();
        };
        let rows = |pod: &Pod| {
            let stats = summaries
                .get(pod.node())
                .and_then(|summary| summary.pod(pod));
            Row::of_pod(pod, stats, container, &self.throttling)
        };
        pods.iter()
            .filter(|pod| summaries.contains_key(pod.node()))
            .flat_map(rows)
            .collect()
    }
}
