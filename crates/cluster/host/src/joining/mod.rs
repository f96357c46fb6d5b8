//! How a node comes into a cluster, and what holds it to its name afterwards.

pub mod applicant;
pub mod approver;
mod members;
pub mod service;
pub mod token;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::cluster::{Role, Settings};
use crate::credentials::authorities::Secrets;
use crate::objects::shared::Known;

#[derive(Serialize, Deserialize)]
struct Application {
    token: String,
    name: String,
    role: Role,
    addresses: Vec<IpAddr>,
    /// A secret of the applicant's, by which it may repeat a join whose answer it lost.
    claim: String,
    /// Earlier versions leave it out. Their API server could read no encrypted Secret.
    #[serde(default)]
    keeps_a_key_ring: bool,
}

/// All that goes into the new node's data folder.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub settings: Settings,
    pub secrets: Secrets,
    pub known: Known,
}
