//! The limits that apply to every workload.

/// Upstream's limit of pods in a whole cluster.
pub const MAX_PODS: i64 = 150_000;
/// Upstream's limit of nodes in a cluster.
pub const MAX_NODES: i64 = 5000;
/// More requests in flight would only wait in the API server's queue, or be rejected by it.
pub const REQUESTS_IN_FLIGHT: usize = 16;
