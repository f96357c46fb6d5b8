//! A term of inter-pod affinity or anti-affinity, ready to be matched against pods.

use k8s_openapi::api::core::v1::PodAffinityTerm;
use plimsoll_model::items;
use plimsoll_model::selectors::Selector;

use super::{Listers, PodMeta};

#[derive(Debug)]
pub(crate) struct AffinityTerm {
    /// `None` selects no pod.
    selector: Option<Selector>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    /// Two nodes are near each other if they have the same value for this label.
    pub topology_key: String,
    /// It is 1 for a required term, and negative for a preferred term of anti-affinity.
    pub weight: i64,
}

impl AffinityTerm {
    pub(super) fn new(term: &PodAffinityTerm, own_namespace: &str, weight: i32) -> Self {
        let mut namespaces = items(&term.namespaces).to_vec();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.into());
        }
        Self {
            selector: term.label_selector.clone().map(Selector::from),
            namespaces,
            namespace_selector: term.namespace_selector.clone().map(Selector::from),
            topology_key: term.topology_key.clone(),
            weight: weight.into(),
        }
    }

    /// The keys of the pod labels that the term reads.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.selector.iter().flat_map(Selector::keys)
    }

    pub fn matches_namespace(&self, namespace: &str, listers: &Listers) -> bool {
        let selector = self.namespace_selector.as_ref();
        self.namespaces.iter().any(|listed| listed == namespace)
            || selector.is_some_and(|it| it.matches(listers.namespace_labels(namespace)))
    }

    pub fn matches(&self, pod: &PodMeta, listers: &Listers) -> bool {
        let selector = self.selector.as_ref();
        selector.is_some_and(|selector| selector.matches(&pod.labels))
            && self.matches_namespace(&pod.namespace, listers)
    }
}
