//! The view of a ClusterRole.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{kind, view};
use crate::json::{Opaque, Preserved};

kind!(ClusterRole: rbac::v1::ClusterRole);

view! {
    pub struct ClusterRole {
        pub aggregation_rule: Option<AggregationRule>,
        pub rules: Vec<Preserved<Opaque>>,
    }

    pub struct AggregationRule {
        pub cluster_role_selectors: Vec<LabelSelector>,
    }
}
