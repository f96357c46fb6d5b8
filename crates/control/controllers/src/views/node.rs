//! The view of a Node.

use k8s_openapi::api::core::v1 as api;

use super::{Condition, Conditions, ObjectMeta, Time, kind, view};

kind!(Node: core::v1::Node);

pub const NO_SCHEDULE: &str = "NoSchedule";
pub const NO_EXECUTE: &str = "NoExecute";

view! {
    pub struct Node {
        pub metadata: ObjectMeta,
        pub spec: NodeSpec,
        pub status: NodeStatus,
    }

    pub struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
        #[serde(rename = "podCIDRs")]
        pub pod_cidrs: Vec<String>,
    }

    pub struct Taint {
        pub key: String,
        pub value: Option<String>,
        pub effect: String,
        pub time_added: Option<Time>,
    }

    pub struct NodeStatus {
        pub conditions: Conditions,
    }
}

impl Node {
    /// `None` for a node that has never reported.
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status.conditions.get("Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }
}

impl Taint {
    /// The form that tolerations are matched against. `timeAdded` is left out: no rule goes by it,
    /// and it may be a time that the API's type can't hold.
    pub fn untimed(&self) -> api::Taint {
        api::Taint {
            key: self.key.clone(),
            value: self.value.clone(),
            effect: self.effect.clone(),
            time_added: None,
        }
    }
}
