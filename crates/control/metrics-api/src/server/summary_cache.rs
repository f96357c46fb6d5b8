//! Fetches nodes' summaries when a request needs them, and keeps each for a few seconds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use plimsoll_api::Client;
use plimsoll_base::lock;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::objects::Node;
use crate::summary::{MAX_CONCURRENT_FETCHES, Summary, SummaryError};

/// However many requests there are, a node is asked at most this often.
const TTL: Duration = Duration::from_secs(5);

type Outcome = Result<Arc<Summary>, Arc<SummaryError>>;

struct Fetched {
    at: Instant,
    outcome: Outcome,
}

/// Requests that come while a node is being asked wait for the same answer.
type Entry = Arc<OnceCell<Fetched>>;

pub struct SummaryCache {
    client: Client,
    entries: Mutex<HashMap<String, Entry>>,
}

/// What a set of nodes has answered.
#[derive(Default)]
pub struct Summaries {
    pub by_node: HashMap<String, Arc<Summary>>,
    pub errors: Vec<Arc<SummaryError>>,
}

impl SummaryCache {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            entries: Mutex::default(),
        }
    }

    pub async fn get_all(&self, nodes: &[Node]) -> Summaries {
        lock(&self.entries).retain(|_, entry| is_fresh_or_awaited(entry));
        let fetches: Vec<_> = nodes
            .iter()
            .map(|node| async move { (node, self.get(node).await) })
            .collect();
        let mut outcomes = stream::iter(fetches).buffer_unordered(MAX_CONCURRENT_FETCHES);
        let mut summaries = Summaries::default();
        while let Some((node, outcome)) = outcomes.next().await {
            match outcome {
                Ok(summary) => {
                    summaries
                        .by_node
                        .insert(node.metadata.name.clone(), summary);
                }
                Err(error) => summaries.errors.push(error),
            }
        }
        summaries
    }

    async fn get(&self, node: &Node) -> Outcome {
        let name = node.metadata.name.clone();
        let entry = lock(&self.entries).entry(name).or_default().clone();
        let fetch = || async {
            let outcome = Summary::fetch_directly(&self.client, node).await;
            if let Err(error) = &outcome {
                tracing::warn!("{error}");
            }
            Fetched {
                at: Instant::now(),
                outcome: outcome.map(Arc::new).map_err(Arc::new),
            }
        };
        entry.get_or_init(fetch).await.outcome.clone()
    }
}

fn is_fresh_or_awaited(entry: &Entry) -> bool {
    match entry.get() {
        Some(fetched) => fetched.at.elapsed() < TTL,
        None => Arc::strong_count(entry) > 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_outcome_is_shared_until_it_is_old() {
        let cache = SummaryCache::new(Client::without_identity(None, Default::default()));
        let nodes = [serde_json::from_str(r#"{"metadata": {"name": "a"}}"#).unwrap()];
        let fetch_time = async || {
            let errors = cache.get_all(&nodes).await.errors;
            assert_eq!(
                Vec::from_iter(errors.iter().map(ToString::to_string)),
                ["no figures from node a: its status has no InternalIP and port"]
            );
            lock(&cache.entries)["a"].get().unwrap().at
        };
        let first = fetch_time().await;
        tokio::time::advance(TTL / 2).await;
        assert_eq!(fetch_time().await, first);
        tokio::time::advance(TTL / 2).await;
        assert_eq!(fetch_time().await, first + TTL);
    }
}
