//! How a node joins a cluster, and what ties it to its name afterwards.
//!
//! 1. `plimsoll token` creates a [`token`] on a control-plane node.
//! 2. The new node's [`client`] checks the cluster's authority against its hash, and only then
//!    sends the token.
//! 3. The [`server`] on the join port runs [`admission`], which creates the Node and its record,
//!    and replies with the node's settings and credentials.
//! 4. A worker then requests its certificates, which the [`approver`] checks against that record.
//!
//! The join port also serves nodes that have already joined: see [`joined_nodes`].

mod admission;
pub mod approver;
pub mod client;
mod joined_nodes;
mod protocol;
pub mod server;
pub mod token;

pub use self::token::create_join_args;
