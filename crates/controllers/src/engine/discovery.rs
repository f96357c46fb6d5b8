//! The kinds that the API server serves, custom ones too.

use std::rc::Rc;

use super::{Error, Json, KNOWN, Keep, Resource, Store, Value, group_of};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Default)]
pub struct Kinds {
    /// Each in its preferred version.
    all: Vec<(Resource, Vec<String>)>,
    /// The groups whose own servers don't answer.
    pub failing: Vec<String>,
}

impl Kinds {
    pub fn with(&self, verbs: &[&str]) -> impl Iterator<Item = &Resource> {
        let has_all = move |known: &[String]| verbs.iter().all(|verb| known.iter().any(|it| it == verb));
        self.all.iter().filter(move |(_, known)| has_all(known)).map(|(resource, _)| resource)
    }

    fn add_group(&mut self, group: &Value) {
        let (name, first) = (group["metadata"]["name"].text(), self.all.len());
        for version in group["versions"].items() {
            let api_version = format!("{name}/{}", version["version"].text()).trim_start_matches('/').to_owned();
            self.failing.extend((version["freshness"] == "Stale").then(|| api_version.clone()));
            for entry in version["resources"].items() {
                let found = Resource {
                    api_version: api_version.clone().into(),
                    plural: entry["resource"].text().to_owned().into(),
                    kind: entry["responseKind"]["kind"].text().to_owned().into(),
                    is_namespaced: entry["scope"] == "Namespaced",
                    keep: Keep::Metadata,
                    filter: "",
                };
                if !self.all[first..].iter().any(|(earlier, _)| earlier.is(&found)) {
                    let resource = KNOWN.iter().find(|known| known.is(&found)).map_or(found, |known| (*known).clone());
                    self.all.push((resource, entry["verbs"].items().iter().map(|verb| verb.text().into()).collect()));
                }
            }
        }
    }
}

impl Store {
    /// Asks the API server.
    pub async fn discover(&self) -> Result<Rc<Kinds>, Error> {
        let (client, mut kinds) = (self.client.accepting(AGGREGATED), Kinds::default());
        for root in ["/api", "/apis"] {
            let list: Value = client.get(root).await?;
            if list["kind"] != "APIGroupDiscoveryList" {
                return Err(Error::Malformed(format!("{root} doesn't serve aggregated discovery")));
            }
            list["items"].items().iter().for_each(|group| kinds.add_group(group));
        }
        Ok(self.kinds.borrow_mut().insert(Rc::new(kinds)).clone())
    }

    /// Asks the API server only if the last answer has none.
    pub async fn find_kind(&self, wanted: impl Fn(&Resource) -> bool) -> Result<Option<Resource>, Error> {
        let find = |kinds: &Rc<Kinds>| kinds.with(&[]).find(|resource| wanted(resource)).cloned();
        let known = self.kinds.borrow().as_ref().and_then(find);
        if known.is_some() { Ok(known) } else { Ok(find(&Box::pin(self.discover()).await?)) }
    }

    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Resource, Error> {
        let found =
            self.find_kind(|resource| resource.kind == kind && resource.group() == group_of(api_version)).await?;
        found.ok_or_else(|| Error::Malformed(format!("the API server has no {kind} in {api_version}")))
    }

    /// A list that the process's own identity may get, and a controller's may not.
    pub async fn look_up(&self, path: &str) -> Result<Value, Error> {
        self.client.get(path).await
    }

    pub fn authority(&self) -> String {
        self.client.authorities().into_iter().map(plimsoll_pki::certificate_pem).collect()
    }
}
