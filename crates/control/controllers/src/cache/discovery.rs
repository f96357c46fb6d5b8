//! Discovery: which resources the API server serves, custom ones too.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use plimsoll_api::Client;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::resource::{KNOWN, Keep, Resource, group_of};
use crate::error::Error;
use crate::views::{ObjectMeta, view};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// However many objects name a kind that doesn't exist, the API server is asked only this often.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);

view! {
    struct GroupList {
        kind: String,
        items: Vec<Group>,
    }

    pub struct Group {
        metadata: ObjectMeta,
        versions: Vec<GroupVersion>,
    }

    struct GroupVersion {
        version: String,
        freshness: String,
        resources: Vec<GroupResource>,
    }

    struct GroupResource {
        resource: String,
        response_kind: ResponseKind,
        scope: String,
        verbs: Vec<String>,
    }

    struct ResponseKind {
        kind: String,
    }
}

/// A resource in its preferred version.
pub struct PreferredResource {
    pub resource: Resource,
    verbs: Vec<String>,
}

impl PreferredResource {
    pub fn has_verb(&self, verb: &str) -> bool {
        self.verbs.iter().any(|known| known == verb)
    }
}

/// One answer of discovery.
#[derive(Default)]
pub struct ApiResources {
    preferred: Vec<PreferredResource>,
    /// Each resource in every version that is served, by API version and then by kind.
    served: HashMap<String, HashMap<String, Resource>>,
    /// The API versions whose aggregated servers don't answer.
    pub failing_groups: Vec<String>,
}

impl ApiResources {
    /// The resources that have all of these verbs.
    pub fn with_verbs(&self, verbs: &[&str]) -> impl Iterator<Item = &PreferredResource> {
        let has_all = move |it: &&PreferredResource| verbs.iter().all(|verb| it.has_verb(verb));
        self.preferred.iter().filter(has_all)
    }

    /// The resource of a kind, if it is served in exactly this version.
    pub fn served(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        self.served.get(api_version)?.get(kind)
    }

    /// The resource of a kind in its preferred version, whichever version `api_version` names.
    pub fn preferred(&self, api_version: &str, kind: &str) -> Option<&Resource> {
        let mut resources = self.preferred.iter().map(|it| &it.resource);
        resources.find(|it| it.kind == kind && it.group() == group_of(api_version))
    }

    pub fn add_group(&mut self, group: Group) {
        let mut seen = HashSet::new();
        let mut preferred = Vec::new();
        for version in group.versions {
            let api_version = match group.metadata.name.as_str() {
                "" => version.version,
                name => format!("{name}/{}", version.version),
            };
            let is_stale = version.freshness == "Stale";
            if is_stale {
                self.failing_groups.push(api_version.clone());
            }
            for entry in version.resources {
                let resource = Resource {
                    api_version: api_version.clone().into(),
                    plural: entry.resource.into(),
                    kind: entry.response_kind.kind.into(),
                    is_namespaced: entry.scope == "Namespaced",
                    keep: Keep::Metadata,
                    field_selector: "",
                };
                if !is_stale {
                    self.add_served(&resource);
                }
                // The versions come in the order of preference.
                if seen.insert(resource.plural.clone()) {
                    let verbs = entry.verbs;
                    preferred.push(PreferredResource { resource, verbs });
                }
            }
        }
        // A kind that a controller reads is watched once, in the version and with the content that
        // the controller needs.
        for mut found in preferred {
            let known = KNOWN.iter().find(|known| {
                known.is(&found.resource) && self.served(&known.api_version, &known.kind).is_some()
            });
            if let Some(known) = known {
                found.resource = (*known).clone();
            }
            self.preferred.push(found);
        }
    }

    fn add_served(&mut self, resource: &Resource) {
        let kinds = self
            .served
            .entry(resource.api_version.to_string())
            .or_default();
        // Upstream also finds a kind that is written all in lower case.
        for kind in [resource.kind.to_string(), resource.kind.to_lowercase()] {
            kinds.entry(kind).or_insert_with(|| resource.clone());
        }
    }
}

/// Asks the API server for its resources, and remembers the last answer.
pub struct Discovery {
    client: Client,
    /// The last answer, and when it was asked for.
    last: Mutex<Option<(Rc<ApiResources>, Instant)>>,
}

impl Discovery {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            last: Mutex::default(),
        }
    }

    /// Asks the API server.
    pub async fn fresh(&self) -> Result<Rc<ApiResources>, Error> {
        self.no_older_than(Instant::now()).await
    }

    /// Asks the API server, unless it has answered in the last few seconds.
    pub async fn recent(&self) -> Result<Rc<ApiResources>, Error> {
        self.within(SHORTEST_INTERVAL).await
    }

    /// Asks the API server, unless the last answer is younger than `age`.
    pub async fn within(&self, age: Duration) -> Result<Rc<ApiResources>, Error> {
        let now = Instant::now();
        let earliest = now.checked_sub(age).unwrap_or(now);
        self.no_older_than(earliest).await
    }

    /// Callers that wait together share one request.
    async fn no_older_than(&self, earliest: Instant) -> Result<Rc<ApiResources>, Error> {
        let mut last = self.last.lock().await;
        if let Some((resources, _)) = last.as_ref().filter(|(_, asked)| *asked >= earliest) {
            return Ok(resources.clone());
        }
        let asked = Instant::now();
        let client = self.client.with_accept(AGGREGATED);
        let mut resources = ApiResources::default();
        for root in ["/api", "/apis"] {
            let list: GroupList = Box::pin(client.get(root)).await?;
            if list.kind != "APIGroupDiscoveryList" {
                return Err(Error::NoAggregatedDiscovery { root });
            }
            for group in list.items {
                resources.add_group(group);
            }
        }
        let resources = Rc::new(resources);
        *last = Some((resources.clone(), asked));
        Ok(resources)
    }

    /// Asks the API server only if `find` finds nothing in the last answer, and that isn't recent.
    pub async fn find(
        &self,
        find: impl Fn(&ApiResources) -> Option<&Resource>,
    ) -> Result<Option<Resource>, Error> {
        if let Some((resources, _)) = &*self.last.lock().await
            && let Some(found) = find(resources)
        {
            return Ok(Some(found.clone()));
        }
        Ok(find(&*self.recent().await?).cloned())
    }

    /// The resource of a kind, if it is served in exactly this version.
    pub async fn served(&self, api_version: &str, kind: &str) -> Result<Option<Resource>, Error> {
        self.find(|all| all.served(api_version, kind)).await
    }

    /// The resource of a kind in its preferred version, whichever version `api_version` names.
    pub async fn preferred(&self, api_version: &str, kind: &str) -> Result<Resource, Error> {
        let found = self.find(|all| all.preferred(api_version, kind));
        found.await?.ok_or_else(|| Error::UnknownKind {
            api_version: api_version.into(),
            kind: kind.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_kind_is_served_only_in_the_versions_that_list_it() {
        let version = |version: &str, plural: &str, kind: &str| {
            let resource = json!({"resource": plural, "responseKind": {"kind": kind}});
            json!({"version": version, "resources": [resource]})
        };
        let versions = [
            version("v2", "jobs", "Job"),
            version("v1", "jobs", "Job"),
            version("v3", "cronjobs", "CronJob"),
        ];
        let group = json!({"metadata": {"name": "batch"}, "versions": versions});
        let mut resources = ApiResources::default();
        resources.add_group(testing::view(&group));
        for (api_version, kind, is_served) in [
            ("batch/v1", "Job", true),
            ("batch/v2", "Job", true),
            ("batch/v1beta1", "Job", false),
            ("batch/v1", "job", true),
            ("batch/v1", "JOB", false),
        ] {
            let served = resources.served(api_version, kind);
            assert_eq!(served.is_some(), is_served, "{api_version} {kind}");
        }
        let watched: Vec<_> = resources
            .with_verbs(&[])
            .map(|it| (&*it.resource.api_version, it.resource.keep))
            .collect();
        let expected = [
            ("batch/v1", Keep::WithLabelSelector),
            ("batch/v3", Keep::Metadata),
        ];
        assert_eq!(watched, expected);
    }
}
