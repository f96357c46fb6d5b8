//! A lasting node's network.
//!
//! - [`setup`] prepares the machine for pods' traffic, and undoes that.
//! - [`follow_routes`] keeps a route to every other node's pods.
//! - The [`Balancer`] connects the node's parts to a healthy API server.

mod balancer;
mod connections;
mod routes;
mod server_health;
pub mod setup;

pub use self::balancer::Balancer;
pub use self::routes::follow_routes;
