//! Asks nodes for their summaries when someone wants them, and remembers each for a moment.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use plimsoll_api::{Client, Error};
use plimsoll_base::lock;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::objects::Node;
use crate::summary::{self, Summary};

/// However many callers there are, a node is asked at most this often.
const LIFETIME: Duration = Duration::from_secs(5);

type Outcome = Result<Arc<Summary>, String>;
/// Callers that come while a node is being asked wait for the same answer.
type Entry = Arc<OnceCell<(Instant, Outcome)>>;

pub struct Nodes {
    client: Client,
    cache: Mutex<HashMap<String, Entry>>,
}

#[derive(Default)]
pub struct Summaries {
    pub by_node: HashMap<String, Arc<Summary>>,
    pub failures: Vec<String>,
}

impl Nodes {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            cache: Mutex::default(),
        }
    }

    pub async fn summaries(&self, nodes: &[Node]) -> Summaries {
        lock(&self.cache).retain(|_, entry| is_of_use(entry));
        let asked: Vec<_> = nodes
            .iter()
            .map(|node| async move { (node, self.summary(node).await) })
            .collect();
        let mut answers = stream::iter(asked).buffer_unordered(summary::AT_ONCE);
        let mut summaries = Summaries::default();
        while let Some((node, outcome)) = answers.next().await {
            match outcome {
                Ok(summary) => drop(
                    summaries
                        .by_node
                        .insert(node.metadata.name.clone(), summary),
                ),
                Err(failure) => summaries.failures.push(failure),
            }
        }
        summaries
    }

    async fn summary(&self, node: &Node) -> Outcome {
        let name = &node.metadata.name;
        let entry = lock(&self.cache).entry(name.clone()).or_default().clone();
        let ask = || async {
            let outcome = self
                .ask(node)
                .await
                .map(Arc::new)
                .map_err(|error| summary::failure(name, &error));
            (
                Instant::now(),
                outcome.inspect_err(|failure| tracing::warn!("{failure}")),
            )
        };
        entry.get_or_init(ask).await.1.clone()
    }

    /// Directly: the way through the API server takes `nodes/proxy`, which also allows exec in
    /// every container.
    async fn ask(&self, node: &Node) -> Result<Summary, Error> {
        let agent = node
            .agent()
            .ok_or_else(|| Error::Unreachable("its status has no InternalIP and port".into()))?;
        Summary::fetch(&self.client.at(&format!("https://{agent}")).await?, "").await
    }
}

/// Whether it is fresh, or someone still waits for it.
fn is_of_use(entry: &Entry) -> bool {
    entry
        .get()
        .map_or(Arc::strong_count(entry) > 1, |(time, _)| {
            time.elapsed() < LIFETIME
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_outcome_is_shared_until_it_is_old() {
        let nodes = Nodes::new(Client::without_identity(None, Default::default()));
        let node = [serde_json::from_str(r#"{"metadata": {"name": "a"}}"#).unwrap()];
        let ask = async || {
            assert_eq!(
                nodes.summaries(&node).await.failures,
                ["no figures from node a: its status has no InternalIP and port"]
            );
            lock(&nodes.cache)["a"].get().unwrap().0
        };
        let first = ask().await;
        tokio::time::advance(LIFETIME / 2).await;
        assert_eq!(ask().await, first);
        tokio::time::advance(LIFETIME / 2).await;
        assert_eq!(ask().await, first + LIFETIME);
    }
}
