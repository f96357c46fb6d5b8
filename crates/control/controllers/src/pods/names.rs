//! The names of new pods.

use std::collections::{HashMap, HashSet};

use crate::cache::resource::PODS;
use crate::cache::{Cache, Object};
use crate::names::name_hash;

/// With the suffix after a prefix of this length, a pod's name still fits a label's value.
pub const MAX_PREFIX_LENGTH: usize = 58;
const SUFFIX_LENGTH: usize = 5;
const MAX_NAME_LENGTH: usize = 253;

/// What the names of an owner's pods begin with. The longest names leave no room for the hyphen.
pub fn prefix(owner: &Object) -> String {
    if owner.name().len() < MAX_NAME_LENGTH {
        format!("{}-", owner.name())
    } else {
        owner.name().to_owned()
    }
}

/// Generates names that look random, but follow from the owner's UID and resource version.
///
/// So a request that is repeated, or that a former leader sent, names a pod that is wanted anyway,
/// and can't add a surplus one. Generate all names of a reconcile before it creates a pod, so that
/// they rest on the same state of the cache as its count of pods.
pub struct PodNames<'a> {
    owner: &'a Object,
    exists: Box<dyn Fn(&str) -> bool + 'a>,
    generated: HashSet<String>,
    /// How many names have been tried for each seed.
    attempts: HashMap<String, u64>,
}

impl<'a> PodNames<'a> {
    pub fn new(cache: &'a Cache, owner: &'a Object) -> Self {
        let exists = |name: &str| cache.get(PODS, &owner.key.with_name(name)).is_some();
        Self::avoiding(owner, Box::new(exists))
    }

    fn avoiding(owner: &'a Object, exists: Box<dyn Fn(&str) -> bool + 'a>) -> Self {
        Self {
            owner,
            exists,
            generated: HashSet::new(),
            attempts: HashMap::new(),
        }
    }

    /// A name that no pod has. `node` is the node that the pod is meant for, or empty.
    pub fn generate(&mut self, prefix: &str, node: &str) -> String {
        let owner = self.owner;
        let seed = format!("{} {} {prefix} {node}", owner.uid, owner.resource_version);
        let attempt = self.attempts.entry(seed.clone()).or_default();
        loop {
            *attempt = attempt.wrapping_add(1);
            let suffix = name_hash(&format!("{seed} {attempt}"), SUFFIX_LENGTH);
            let name = format!("{prefix:.MAX_PREFIX_LENGTH$}{suffix}");
            if !(self.exists)(&name) && self.generated.insert(name.clone()) {
                return name;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cache::resource::REPLICA_SETS;
    use crate::testing;

    /// Leaders of different releases must choose the same names, so these may never change.
    #[test]
    fn names_follow_from_the_owners_version_and_skip_those_in_use() {
        let owner = json!({"metadata": {"name": "web", "uid": "u", "resourceVersion": "7"}});
        let owner = testing::object(REPLICA_SETS, &owner);
        let mut names = PodNames::avoiding(&owner, Box::new(|name| name == "web-5jkkh"));
        assert_eq!(names.generate(&prefix(&owner), ""), "web-5r28v");
        assert_eq!(names.generate("web-", ""), "web-ttssr");
        assert_eq!(names.generate("web-", "n1"), "web-tsghb");
        assert_eq!(names.generate(&"a".repeat(253), "").len(), 63);
    }
}
