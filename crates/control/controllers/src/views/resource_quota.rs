//! The view of a ResourceQuota.

use serde::{Deserialize, Serialize};

use super::{StringMap, kind, view};

kind!(ResourceQuota: core::v1::ResourceQuota);

view! {
    pub struct ResourceQuota {
        pub spec: ResourceQuotaSpec,
        pub status: ResourceQuotaStatus,
    }

    pub struct ResourceQuotaSpec {
        pub hard: StringMap,
        pub scopes: Vec<ScopeName>,
        pub scope_selector: Option<ScopeSelector>,
    }

    pub struct ScopeSelector {
        pub match_expressions: Vec<ScopeRequirement>,
    }

    pub struct ScopeRequirement {
        pub scope_name: ScopeName,
        pub operator: ScopeOperator,
        pub values: Vec<String>,
    }

    pub struct ResourceQuotaStatus {
        pub hard: StringMap,
        pub used: StringMap,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ScopeName {
    Terminating,
    NotTerminating,
    BestEffort,
    NotBestEffort,
    PriorityClass,
    CrossNamespacePodAffinity,
    VolumeAttributesClass,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ScopeOperator {
    In,
    NotIn,
    DoesNotExist,
    #[default]
    #[serde(other)]
    Exists,
}
