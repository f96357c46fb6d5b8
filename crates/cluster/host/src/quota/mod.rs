//! Keeping etcd below its quota, and recovering it when it is full.
//!
//! Each control-plane node does this for its own member, starting before the API server does.
//! [`plan`] decides, [`reconciler`] observes and acts, and [`status`] reports.

mod plan;
pub mod reconciler;
pub mod status;
