//! Watches the ClusterTrustBundles that a volume selects, and merges their certificates.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::ClusterTrustBundleProjection,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use plimsoll_api::{Client, WatchEvent};
use plimsoll_base::Backoff;
use plimsoll_model::items;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    certificates_api::{
        DiscoveryError, decode_certificates, encode_certificates, served_version, version_path,
    },
    manager::Publisher,
    object::{ObjectData, ObjectKey, ObjectKind},
};

/// The one key in the content of trust bundles. Its value is their certificates, in PEM.
pub const TRUST_ANCHORS: &str = "anchors";

/// For this long, all watches share one answer about the API's version.
const DISCOVERY_AGE: Duration = Duration::from_secs(2);

type Version = Result<&'static str, DiscoveryError>;

/// Finds the version of the API for all the node's watches. If each asked by itself, a pod that
/// names thousands of bundles could use up the node's rate of requests.
#[derive(Clone, Default)]
pub(crate) struct Discovery(Arc<Mutex<Option<(Instant, Version)>>>);

impl Discovery {
    async fn version(&self, client: &Client) -> Version {
        let mut last = self.0.lock().await;
        if let Some((answered_at, version)) = &*last
            && answered_at.elapsed() < DISCOVERY_AGE
        {
            return version.clone();
        }
        let version = served_version(client, "clustertrustbundles").await;
        *last = Some((Instant::now(), version.clone()));
        version
    }
}

/// The fields that we read, which are the same in every version.
#[derive(Deserialize)]
struct Bundle {
    metadata: ObjectMeta,
    spec: BundleSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BundleSpec {
    trust_bundle: String,
}

impl Bundle {
    fn into_entry(self) -> (String, String) {
        let name = self.metadata.name.unwrap_or_default();
        (name, self.spec.trust_bundle)
    }
}

impl ObjectKey {
    /// Names the bundles that a volume selects. It is `None` for a signer without a label selector,
    /// which selects nothing.
    pub fn of_trust_bundles(projection: &ClusterTrustBundleProjection) -> Option<Self> {
        if let Some(name) = &projection.name {
            return Some(Self::new(ObjectKind::TrustBundle, "", name));
        }
        let signer = projection.signer_name.as_ref()?;
        let labels = selector_text(projection.label_selector.as_ref()?);
        Some(Self::new(ObjectKind::SignerTrustBundles, "", signer).with_labels(labels))
    }
}

/// Writes a selector in the syntax of a query. The API server has checked its keys and values.
fn selector_text(selector: &LabelSelector) -> String {
    let labels = selector.match_labels.iter().flatten();
    let equalities = labels.map(|(key, value)| format!("{key}={value}"));
    let expressions = items(&selector.match_expressions).iter().map(|it| {
        let key = &it.key;
        match it.operator.as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            operator => {
                let values = items(&it.values).join(",");
                format!("{key} {} ({values})", operator.to_lowercase())
            }
        }
    });
    Vec::from_iter(equalities.chain(expressions)).join(",")
}

/// Publishes the merged bundles whenever they change. It never returns.
pub(crate) async fn run_watch(
    client: Client,
    discovery: Discovery,
    key: ObjectKey,
    publisher: Publisher,
) {
    let mut backoff = Backoff::default();
    loop {
        match discovery.version(&client).await {
            Ok(version) => {
                let path = format!("{}/{}", version_path(version), key.watch_path());
                watch_while_served(&client, &path, &publisher).await;
            }
            Err(error) => publisher.failed(error.to_string()),
        }
        backoff.wait().await;
    }
}

/// Returns if the server stops serving this version of the API.
async fn watch_while_served(client: &Client, path: &str, publisher: &Publisher) {
    let mut watch = client.watch::<Bundle>(path);
    let mut bundles = BTreeMap::new();
    loop {
        match watch.try_next().await {
            Ok(WatchEvent::Listed(all)) => {
                bundles = all.into_iter().map(Bundle::into_entry).collect();
            }
            Ok(WatchEvent::Changed(bundle)) => bundles.extend([bundle.into_entry()]),
            Ok(WatchEvent::Deleted(bundle)) => drop(bundles.remove(&bundle.into_entry().0)),
            Err(error) if error.is_not_found() => return,
            Err(error) => {
                publisher.failed(error.to_string());
                continue;
            }
        }
        match watch.unreadable().first() {
            Some(unreadable) => publisher.unreadable(unreadable),
            None => publisher.known(merge(&bundles)),
        }
    }
}

/// Each certificate comes once, in an order that doesn't depend on which bundle has it.
fn merge(bundles: &BTreeMap<String, String>) -> Option<ObjectData> {
    let certificates = bundles.values().flat_map(|pem| decode_certificates(pem));
    let anchors = encode_certificates(BTreeSet::from_iter(certificates));
    (!bundles.is_empty()).then(|| ObjectData::with_one_key(TRUST_ANCHORS, anchors))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_operator_of_a_selector_is_written() {
        let selector = json!({"matchLabels": {"a": "1"}, "matchExpressions": [
            {"key": "b", "operator": "In", "values": ["1", "2"]},
            {"key": "c", "operator": "NotIn", "values": ["3"]},
            {"key": "d", "operator": "Exists"},
            {"key": "e", "operator": "DoesNotExist"},
        ]});
        assert_eq!(
            selector_text(&from_value(selector).unwrap()),
            "a=1,b in (1,2),c notin (3),d,!e"
        );
    }
}
