//! Which versions of upstream's programs a node runs, and which it may move to.
//!
//! A node keeps its Kubernetes version in its data folder, and only `plimsoll upgrade` moves it to
//! another minor. Each node publishes its programs' versions on its Node, and [`skew`] judges a
//! change against those.

pub mod etcd_data;
pub mod fetch;
pub mod local;
pub mod nodes;
pub mod report;
pub mod skew;
