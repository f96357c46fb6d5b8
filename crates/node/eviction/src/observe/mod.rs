//! Reads the kernel for the eviction manager. The node's signals are polled, and the pods' usage is
//! measured only when a decision needs it.

mod notifier;
mod pod_storage;
mod signals;
mod thrashing;

pub use notifier::MemoryNotifier;
pub use pod_storage::{StorageParts, pod_storage_usage};
pub use signals::{SignalReader, unreclaimable};
pub use thrashing::ThrashingDetector;
