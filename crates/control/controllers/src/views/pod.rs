//! The view of a pod's status. The cache keeps it only for pods that have terminated.

use super::{Conditions, Time, view};

view! {
    pub struct PodStatus {
        pub reason: String,
        pub message: String,
        pub conditions: Conditions,
        pub container_statuses: Vec<ContainerStatus>,
        pub init_container_statuses: Vec<ContainerStatus>,
    }

    pub struct ContainerStatus {
        pub name: String,
        pub state: ContainerState,
    }

    pub struct ContainerState {
        pub terminated: Option<ContainerStateTerminated>,
    }

    pub struct ContainerStateTerminated {
        pub exit_code: i64,
        pub finished_at: Option<Time>,
    }
}

impl PodStatus {
    /// The statuses of its containers, and then of its init containers.
    pub fn all_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let regular = self.container_statuses.iter();
        regular.chain(&self.init_container_statuses)
    }
}

#[test]
fn the_api_has_every_field_of_the_view() {
    super::schema_check::assert_subset::<PodStatus, k8s_openapi::api::core::v1::PodStatus>();
}
