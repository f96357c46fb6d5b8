//! A plugin's response to `Allocate`, stored so that a container's later runs can reuse it.

use std::collections::BTreeSet;

use prost::Message;

use crate::proto::device_plugin::ContainerAllocateResponse;

/// The devices of one resource that a container was given, with the plugin's response for them.
#[derive(Clone, PartialEq, Message)]
pub struct DeviceAllocation {
    #[prost(string, repeated, tag = "1")]
    ids: Vec<String>,
    /// An encoded [`ContainerAllocateResponse`], which is also what kubelet's checkpoint holds.
    #[prost(bytes = "vec", tag = "2")]
    response: Vec<u8>,
}

impl DeviceAllocation {
    pub fn new(ids: &BTreeSet<String>, response: &ContainerAllocateResponse) -> Self {
        Self::with_encoded_response(ids, response.encode_to_vec())
    }

    /// Takes the response as it is stored in kubelet's checkpoint.
    pub fn with_encoded_response(ids: &BTreeSet<String>, response: Vec<u8>) -> Self {
        Self {
            ids: ids.iter().cloned().collect(),
            response,
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    pub fn ids(&self) -> BTreeSet<String> {
        self.ids.iter().cloned().collect()
    }

    /// Returns the plugin's response if it was for exactly these devices.
    pub fn response_for(&self, ids: &BTreeSet<String>) -> Option<ContainerAllocateResponse> {
        if self.ids() != *ids {
            return None;
        }
        ContainerAllocateResponse::decode(&*self.response).ok()
    }
}
