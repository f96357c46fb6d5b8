//! The API objects that our clusters have beyond Kubernetes' own.

pub mod manifests;
pub mod quorum_guard;
pub mod rbac;
pub mod system_namespace;
