//! The kinds that the API server serves, custom ones too.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Error, Json, KNOWN, Keep, Resource, Store, Value, group_of};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// However many objects name a kind that doesn't exist, they have the API server asked only this
/// often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Kinds {
    /// Each in its preferred version, with its verbs.
    preferred: Vec<(Resource, Vec<String>)>,
    /// Each in every version that is served, by that version and then by kind.
    served: HashMap<String, HashMap<String, Resource>>,
    /// The groups whose own servers don't answer.
    pub failing: Vec<String>,
}

impl Kinds {
    /// The preferred version of each resource that has all these verbs.
    pub fn with(&self, verbs: &[&str]) -> impl Iterator<Item = &Resource> {
        self.with_verbs(verbs).map(|(resource, _)| resource)
    }

    /// The same, each with all the verbs that it has.
    pub fn with_verbs(&self, verbs: &[&str]) -> impl Iterator<Item = &(Resource, Vec<String>)> {
        self.preferred
            .iter()
            .filter(move |(_, known)| verbs.iter().all(|verb| known.iter().any(|it| it == verb)))
    }

    /// Only if the kind is served in this very version.
    pub fn served(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        self.served.get(api_version)?.get(kind)
    }

    pub fn add_group(&mut self, group: &Value) {
        let (name, mut plurals, mut preferred) =
            (group["metadata"]["name"].text(), HashSet::new(), Vec::new());
        for version in group["versions"].items() {
            let api_version = format!("{name}/{}", version["version"].text())
                .trim_start_matches('/')
                .to_owned();
            let is_stale = version["freshness"] == "Stale";
            self.failing.extend(is_stale.then(|| api_version.clone()));
            for entry in version["resources"].items() {
                let found = Resource {
                    api_version: api_version.clone().into(),
                    plural: entry["resource"].text().to_owned().into(),
                    kind: entry["responseKind"]["kind"].text().to_owned().into(),
                    is_namespaced: entry["scope"] == "Namespaced",
                    keep: Keep::Metadata,
                    filter: "",
                };
                if plurals.insert(entry["resource"].text()) {
                    preferred.push((
                        found.clone(),
                        entry["verbs"]
                            .items()
                            .iter()
                            .map(|it| it.text().into())
                            .collect(),
                    ));
                }
                if !is_stale {
                    // Upstream also finds a kind that is written all in lower case.
                    for kind in [found.kind.to_string(), found.kind.to_lowercase()] {
                        self.served
                            .entry(api_version.clone())
                            .or_default()
                            .entry(kind)
                            .or_insert_with(|| found.clone());
                    }
                }
            }
        }
        // A kind that a controller reads is watched once, in the version and with the content that
        // it needs.
        for (found, verbs) in preferred {
            let known = KNOWN
                .iter()
                .find(|it| it.is(&found) && self.served(&it.api_version, &it.kind).is_some());
            self.preferred
                .push((known.map_or(found, |known| (*known).clone()), verbs));
        }
    }
}

impl Store {
    /// Asks the API server.
    pub async fn discover(&self) -> Result<Rc<Kinds>, Error> {
        self.kinds_since(Instant::now()).await
    }

    /// Asks the API server, unless it has answered in the last few seconds.
    pub async fn recent_kinds(&self) -> Result<Rc<Kinds>, Error> {
        let now = Instant::now();
        self.kinds_since(now.checked_sub(SHORTEST_PAUSE).unwrap_or(now))
            .await
    }

    /// Callers that wait together share one request.
    async fn kinds_since(&self, earliest: Instant) -> Result<Rc<Kinds>, Error> {
        let mut last = self.kinds.lock().await;
        if let Some((kinds, _)) = last.as_ref().filter(|(_, asked)| *asked >= earliest) {
            return Ok(kinds.clone());
        }
        let (client, mut kinds, asked) = (
            self.client.with_accept(AGGREGATED),
            Kinds::default(),
            Instant::now(),
        );
        for root in ["/api", "/apis"] {
            let list: Value = Box::pin(client.get(root)).await?;
            if list["kind"] != "APIGroupDiscoveryList" {
                return Err(Error::Malformed(format!(
                    "{root} doesn't serve aggregated discovery"
                )));
            }
            list["items"]
                .items()
                .iter()
                .for_each(|group| kinds.add_group(group));
        }
        Ok(last.insert((Rc::new(kinds), asked)).0.clone())
    }

    /// Asks the API server only if `find` finds nothing in its last answer, and that isn't recent.
    pub async fn find_kind(
        &self,
        find: impl Fn(&Kinds) -> Option<&Resource>,
    ) -> Result<Option<Resource>, Error> {
        let known = self
            .kinds
            .lock()
            .await
            .as_ref()
            .and_then(|(kinds, _)| find(kinds).cloned());
        if known.is_some() {
            Ok(known)
        } else {
            Ok(find(&*self.recent_kinds().await?).cloned())
        }
    }

    /// In its preferred version, whichever is named.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Resource, Error> {
        let is_it = |resource: &&Resource| {
            resource.kind == kind && resource.group() == group_of(api_version)
        };
        let found = self.find_kind(|kinds| kinds.with(&[]).find(is_it)).await?;
        found.ok_or_else(|| {
            Error::Malformed(format!("the API server has no {kind} in {api_version}"))
        })
    }

    /// A list that the process's own identity may get, and a controller's may not.
    pub async fn look_up(&self, path: &str) -> Result<Value, Error> {
        super::verbatim::read(self.client.get_text(path).await?.as_bytes()).map_err(Into::into)
    }

    pub fn authority(&self) -> String {
        self.client
            .authorities()
            .into_iter()
            .map(plimsoll_pki::certificate_pem)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::json;
    use super::*;

    #[test]
    fn a_kind_is_served_only_in_the_versions_that_list_it() {
        let version = |version: &str, plural: &str, kind: &str| json!({"version": version, "resources": [{"resource": plural, "responseKind": {"kind": kind}}]});
        let mut kinds = Kinds::default();
        let versions = [
            version("v2", "jobs", "Job"),
            version("v1", "jobs", "Job"),
            version("v3", "cronjobs", "CronJob"),
        ];
        kinds.add_group(&json!({"metadata": {"name": "batch"}, "versions": versions}));
        let served = ["batch/v1", "batch/v2", "batch/v1beta1"]
            .map(|version| kinds.served(version, "Job").is_some());
        assert_eq!(served, [true, true, false]);
        assert_eq!(
            ["job", "JOB"].map(|kind| kinds.served("batch/v1", kind).is_some()),
            [true, false]
        );
        let watched: Vec<_> = kinds
            .with(&[])
            .map(|it| (&*it.api_version, it.keep))
            .collect();
        assert_eq!(
            watched,
            [("batch/v1", Keep::Selecting), ("batch/v3", Keep::Metadata)]
        );
    }
}
