//! EndpointSlices for the Endpoints that users write themselves, for a Service without a selector.

use std::collections::BTreeMap;

use super::backends::{family_of, parse_address};
use super::endpoints::is_lock;
use super::slices::{self, Wanted};
use crate::engine::*;

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const MOST_PER_SUBSET: usize = 1000;

pub fn start(cx: &Rc<Context>) {
    cx.follow(SERVICES);
    cx.follow(ENDPOINTS);
    slices::follow(cx, MANAGER);
    cx.run(async |cx, key| {
        let is_by_hand = cx.store.get(SERVICES, key).is_some_and(|service| service.selector.is_none());
        let source = cx
            .store
            .get(ENDPOINTS, key)
            .filter(|it| is_by_hand && it.label("endpointslice.kubernetes.io/skip-mirror") != "true" && !is_lock(it));
        let (whole, mut wanted) = (source.as_ref().map(|it| it.json()).unwrap_or_default(), Wanted::default());
        for subset in whole["subsets"].items() {
            let listed =
                |list: &str, is_ready: bool| subset[list].items().iter().map(move |address| (address, is_ready));
            let mut by_family = BTreeMap::<_, Vec<_>>::new();
            for (address, is_ready) in
                listed("addresses", true).chain(listed("notReadyAddresses", false)).take(MOST_PER_SUBSET)
            {
                let Some(ip) = parse_address(address["ip"].text()) else { continue };
                by_family.entry(family_of(ip)).or_default().push(json!({
                    "addresses": [ip], "conditions": {"ready": is_ready},
                    "hostname": address["hostname"], "nodeName": address["nodeName"], "targetRef": address["targetRef"],
                }));
            }
            for (family, endpoints) in by_family {
                wanted.add(family, subset["ports"].items().to_vec(), endpoints);
            }
        }
        slices::publish(cx, MANAGER, key, source.as_deref().map(|it| (it, json!(*it.labels))), wanted).await
    });
}
