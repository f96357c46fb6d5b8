//! The view of a ResourceClaim, which asks for devices.

use serde::{Deserialize, Serialize};

use super::{kind, view};

kind!(ResourceClaim: resource::v1::ResourceClaim);

view! {
    pub struct ResourceClaim {
        pub spec: ResourceClaimSpec,
    }

    pub struct ResourceClaimSpec {
        pub devices: DeviceClaim,
    }

    pub struct DeviceClaim {
        pub requests: Vec<DeviceRequest>,
    }

    /// It has either one exact request, or alternatives.
    pub struct DeviceRequest {
        pub exactly: Option<Devices>,
        pub first_available: Vec<Devices>,
    }

    pub struct Devices {
        pub device_class_name: String,
        pub allocation_mode: AllocationMode,
        pub count: i64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum AllocationMode {
    ExactCount,
    All,
    #[default]
    #[serde(other)]
    Unknown,
}
