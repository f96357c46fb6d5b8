//! The kinds of change in a cluster that can make an unschedulable pod fit.

/// A set of kinds of change. The cache collects those that have happened, and an unschedulable pod
/// names those that could help it. The pod is tried again when the two sets intersect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueingHints(u8);

impl QueueingHints {
    pub const NONE: Self = Self(0);
    /// A node was added or removed, or its labels, taints or resources changed.
    pub const NODE_CHANGED: Self = Self(1);
    /// A pod left a node, changed, or lost its nomination.
    pub const POD_REMOVED: Self = Self(2);
    /// A pod arrived on a node or changed, or an object that selects pods changed.
    pub const POD_ADDED: Self = Self(4);
    /// A claim, a volume, or an object of the storage API changed.
    pub const STORAGE_CHANGED: Self = Self(8);

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn insert(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
