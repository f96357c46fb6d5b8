//! The view of a ServiceCIDR.

use super::{Conditions, kind, view};

kind!(ServiceCidr: networking::v1::ServiceCIDR);

view! {
    pub struct ServiceCidr {
        pub spec: ServiceCidrSpec,
        pub status: ServiceCidrStatus,
    }

    pub struct ServiceCidrSpec {
        /// At most one of each family.
        pub cidrs: Vec<String>,
    }

    pub struct ServiceCidrStatus {
        pub conditions: Conditions,
    }
}
