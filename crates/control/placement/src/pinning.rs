//! Tries a pod on a node's published ledger, by the rule that its agent admits by.

use plimsoll_model::Uid;
use plimsoll_topology::{ExclusiveRequest, NodeAllocations};

use crate::host::Load;
use crate::{Pod, Reason};

pub(crate) fn objection(
    published: &NodeAllocations,
    load: &Load,
    needs: &[ExclusiveRequest],
) -> Option<Reason> {
    if !published.manages_any(needs) {
        return None;
    }
    // By name, since a static pod has another UID on its node than its mirror has.
    let is = |pod: &Pod, name: &str| name.split_once('/') == Some((pod.namespace(), &pod.name));
    let mut ledger = published.clone();
    ledger
        .pods
        .retain(|_, holder| load.with_needs.iter().any(|pod| is(pod, &holder.name)));
    for pod in load
        .with_needs
        .iter()
        .filter(|pod| !published.pods.values().any(|holder| is(pod, &holder.name)))
    {
        // The agent has yet to see this one. If it can't be had, it waits there and holds nothing.
        let _ = ledger.admit(&pod.uid, "", &pod.footprint.needs);
    }
    let asker = Uid::new("");
    let refusal = ledger.admit(&asker, "", needs).err()?;
    ledger.pods.clear();
    Some(Reason::Pinning {
        refusal: refusal.into(),
        hopeless: ledger.admit(&asker, "", needs).is_err(),
    })
}
