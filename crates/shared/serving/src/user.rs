//! The user who makes a request.

use std::collections::BTreeMap;

use serde::Deserialize;

const ANONYMOUS_USER: &str = "system:anonymous";
const AUTHENTICATED_GROUP: &str = "system:authenticated";
const UNAUTHENTICATED_GROUP: &str = "system:unauthenticated";

/// A user, as `authentication.k8s.io` describes one.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl UserInfo {
    /// The user of a request without credentials.
    pub(crate) fn anonymous() -> Self {
        Self {
            username: ANONYMOUS_USER.into(),
            groups: vec![UNAUTHENTICATED_GROUP.into()],
            ..Self::default()
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.username == ANONYMOUS_USER
    }

    pub(crate) fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    /// Adds `system:authenticated`, as Kubernetes does for every user whom it has authenticated.
    pub fn authenticated(mut self) -> Self {
        let has_either = self.is_in(AUTHENTICATED_GROUP) || self.is_in(UNAUTHENTICATED_GROUP);
        if !self.is_anonymous() && !has_either {
            self.groups.push(AUTHENTICATED_GROUP.into());
        }
        self
    }
}
