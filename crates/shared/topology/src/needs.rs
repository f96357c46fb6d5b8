//! What a pod's containers could be given for themselves alone.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use plimsoll_model::{Qos, Resources, items, requests::is_sidecar};

use crate::{Amounts, is_memory};

/// What of it counts depends on the node's policy and plugins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Need {
    pub container: String,
    /// It ends before the containers after it start, so they can have the same things.
    pub passing: bool,
    /// `cpu` is in whole CPUs.
    pub amounts: Amounts,
}

impl Need {
    /// In the order in which the containers start, without those that need nothing.
    pub fn of(spec: &PodSpec) -> Vec<Self> {
        // As upstream, a pod with resources of its own is pinned to nothing.
        let whole = Resources::limits(&spec.resources);
        let guaranteed = Qos::of(spec) == Qos::Guaranteed && whole.cpu == 0 && whole.memory == 0;
        let need = |container: &Container, passing| {
            let limits = Resources::limits(&container.resources);
            let amounts =
                limits
                    .iter()
                    .filter(|(_, amount)| *amount > 0)
                    .filter_map(|(name, amount)| match name {
                        "cpu" => {
                            (guaranteed && amount % 1000 == 0).then(|| (name.into(), amount / 1000))
                        }
                        _ => (if is_memory(name) {
                            guaranteed
                        } else {
                            name.contains('/')
                        })
                        .then(|| (name.into(), amount)),
                    });
            Self {
                container: container.name.clone(),
                passing,
                amounts: amounts.collect(),
            }
        };
        let init = items(&spec.init_containers)
            .iter()
            .map(|container| need(container, !is_sidecar(container)));
        let all = init.chain(
            spec.containers
                .iter()
                .map(|container| need(container, false)),
        );
        all.filter(|need| !need.amounts.is_empty()).collect()
    }

    pub fn amount(&self, resource: &str) -> i64 {
        self.amounts.get(resource).copied().unwrap_or_default()
    }
}

/// The most that is held at once by containers that start in this order, each with whether it is
/// passing.
pub(crate) fn peak(amounts: impl Iterator<Item = (bool, i64)>) -> i64 {
    let (mut lasting, mut peak) = (0i64, 0);
    for (passing, amount) in amounts {
        let now = lasting.saturating_add(amount);
        peak = peak.max(now);
        lasting = if passing { lasting } else { now };
    }
    peak
}
