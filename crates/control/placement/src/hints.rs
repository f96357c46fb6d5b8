//! The kinds of change that can make room for a pod.

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints(u8);

impl Hints {
    pub const NONE: Self = Self(0);
    /// A node came or went, or its labels, taints or size changed.
    pub const NODES: Self = Self(1);
    /// A pod left or changed, or gave up its nomination.
    pub const ROOM: Self = Self(2);
    /// A pod arrived or changed, or what selects pods did.
    pub const NEIGHBOURS: Self = Self(4);
    pub const STORAGE: Self = Self(8);

    pub const fn and(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    pub fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
