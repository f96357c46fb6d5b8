//! Finds the pods or nodes that were asked for, and fetches their nodes' summaries through the API
//! server.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use futures::{StreamExt, stream};
use plimsoll_api::Client;
use plimsoll_metrics_api::objects::{ListQuery, Pod};
use plimsoll_metrics_api::summary::{MAX_CONCURRENT_FETCHES, Summary};

use super::args::{Args, SortBy, Subject};
use super::row::{self, Frame, Row, RowKind};
use super::throttling::Throttling;
use crate::command::printable;

const BOUNDS_NOTE: &str = "<= and >= are bounds. kubelet counts cache in use and reclaimable slab \
                           in the working set without saying how much, and reports no throttling.";

pub struct Collector {
    client: Client,
    query: ListQuery,
    row_kind: RowKind,
    sort_by: SortBy,
    throttling: Throttling,
}

impl Collector {
    pub fn new(client: Client, args: &Args) -> Self {
        let mut query = ListQuery {
            label_selector: args.selector.clone().unwrap_or_default(),
            ..ListQuery::default()
        };
        let row_kind = match &args.subject {
            Subject::Nodes { name } | Subject::Cpus { name } => {
                query.name = name.clone();
                RowKind::Nodes
            }
            Subject::Pods {
                name,
                namespace,
                all_namespaces,
                containers,
            } => {
                query.name = name.clone();
                if !all_namespaces {
                    query.namespace = namespace.clone().or_else(|| client.namespace());
                }
                RowKind::Pods {
                    with_namespace: *all_namespaces,
                    by_container: *containers,
                }
            }
        };
        Self {
            client,
            query,
            row_kind,
            sort_by: args.sort_by,
            throttling: Throttling::default(),
        }
    }

    pub fn row_kind(&self) -> RowKind {
        self.row_kind
    }

    /// Fails if no node answers. If only some fail, the frame has a note for each of those.
    pub async fn collect(&mut self) -> anyhow::Result<Frame> {
        let mut pods = Vec::new();
        let node_names: BTreeSet<_> = if self.row_kind == RowKind::Nodes {
            let nodes = self.query.nodes(&self.client).await?;
            nodes.into_iter().map(|node| node.metadata.name).collect()
        } else {
            pods = self.query.pods(&self.client).await?;
            pods.iter().map(|pod| pod.node_name().to_owned()).collect()
        };
        if node_names.is_empty() {
            return self.nothing_found();
        }
        let (summaries, mut notes) = self.fetch_summaries(node_names).await;
        if summaries.is_empty() {
            bail!(printable(&notes[0]));
        }
        self.throttling.observe(summaries.values());
        let mut rows = self.rows(&summaries, &pods);
        row::sort(&mut rows, self.sort_by);
        if rows.iter().any(Row::has_only_bounds) {
            notes.push(BOUNDS_NOTE.into());
        }
        Ok(Frame { rows, notes })
    }

    /// This is an error only if one object was asked for by name.
    fn nothing_found(&self) -> anyhow::Result<Frame> {
        let kind = match self.row_kind {
            RowKind::Nodes => "node",
            RowKind::Pods { .. } => "running pod",
        };
        let scope = match &self.query.namespace {
            Some(namespace) => format!(" in namespace {namespace}"),
            None => String::new(),
        };
        if let Some(name) = &self.query.name {
            bail!("there is no {kind} {name:?}{scope}");
        }
        Ok(Frame::of_note(format!("No {kind}s found{scope}.")))
    }

    /// Returns the summaries by node, and a note for each node that gave none.
    async fn fetch_summaries(
        &self,
        nodes: BTreeSet<String>,
    ) -> (BTreeMap<String, Summary>, Vec<String>) {
        let fetch = async |node: String| {
            let outcome = Summary::fetch_through_api_server(&self.client, &node).await;
            outcome.map(|summary| (node, summary))
        };
        let mut outcomes = stream::iter(nodes)
            .map(fetch)
            .buffer_unordered(MAX_CONCURRENT_FETCHES);
        let mut summaries = BTreeMap::new();
        let mut notes = Vec::new();
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok((node, summary)) => {
                    summaries.insert(node, summary);
                }
                Err(error) => notes.push(error.to_string()),
            }
        }
        notes.sort();
        (summaries, notes)
    }

    fn rows(&self, summaries: &BTreeMap<String, Summary>, pods: &[Pod]) -> Vec<Row> {
        let RowKind::Pods { by_container, .. } = self.row_kind else {
            let nodes = summaries.iter();
            return nodes
                .map(|(name, it)| Row::of_node(name, it, &self.throttling))
                .collect();
        };
        let mut rows = Vec::new();
        for pod in pods {
            if let Some(summary) = summaries.get(pod.node_name()) {
                rows.extend(Row::of_pod(
                    pod,
                    summary.pod(pod),
                    by_container,
                    &self.throttling,
                ));
            }
        }
        rows
    }
}
