//! Replacing the three certificate authorities, in three stages that the nodes take one at a time.
//!
//! `plimsoll certs rotate --ca` runs the [`coordinator`], which names the node that goes next. That
//! node's host takes the [`step`], and confirms it on its Node.
//!
//! The cluster works between any two steps, and all progress is stored in etcd and on the Nodes. So
//! a rotation can be interrupted anywhere, and resumed later.

pub mod coordinator;
pub mod step;
