//! A plugin's answer to `Allocate`, in the form in which it is kept for a container's later runs.

use std::collections::BTreeSet;

use prost::Message;

use crate::wire::plugin::Fitting;

#[derive(Clone, PartialEq, Message)]
pub struct Allocation {
    #[prost(string, repeated, tag = "1")]
    ids: Vec<String>,
    /// The plugin's own message, which is also what kubelet's checkpoint holds.
    #[prost(bytes = "vec", tag = "2")]
    answer: Vec<u8>,
}

impl Allocation {
    pub fn new(ids: &BTreeSet<String>, fitting: &Fitting) -> Self {
        Self::with_answer(ids, fitting.encode_to_vec())
    }

    pub fn with_answer(ids: &BTreeSet<String>, answer: Vec<u8>) -> Self {
        Self {
            ids: ids.iter().cloned().collect(),
            answer,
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

    /// The answer, if it was about these very devices.
    pub fn fitting(&self, ids: &BTreeSet<String>) -> Option<Fitting> {
        Fitting::decode(&*self.answer)
            .ok()
            .filter(|_| self.ids() == *ids)
    }
}
