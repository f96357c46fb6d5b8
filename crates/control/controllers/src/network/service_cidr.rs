//! Marks each ServiceCIDR ready, and keeps a deleted one while Services need its addresses.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use crate::cache::resource::{IP_ADDRESSES, SERVICE_CIDRS};
use crate::cache::{Object, Typed, Update};
use crate::engine::{Context, Patch};
use crate::error::{Result, ignore_not_found};
use crate::views::service_cidr::ServiceCidr;
use crate::views::{Condition, Time};

const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
const MANAGED_BY: &str = "ipaddress.kubernetes.io/managed-by";
/// The manager of the IPAddresses that the API server allocates for Services.
const ALLOCATOR: &str = "ipallocator.k8s.io";
/// The time that every API server gets to learn of a deletion, and to stop allocating.
const DELETION_GRACE_SECONDS: i64 = 10;

pub fn start(cx: &Rc<Context>) {
    cx.on_change(SERVICE_CIDRS, |cx, change| {
        cx.enqueue(change.object.key.clone());
        enqueue_terminating(cx);
    });
    cx.on_change(IP_ADDRESSES, |cx, _| enqueue_terminating(cx));
    // Two deleted ranges that cover each other must not both go on the strength of that.
    cx.run_keys_serially(async |cx, key| match cx.cache.get(SERVICE_CIDRS, key) {
        Some(object) => reconcile(cx, &object).await,
        None => Ok(()),
    });
}

fn enqueue_terminating(cx: &Context) {
    let mut all = cx.cache.list(SERVICE_CIDRS);
    all.retain(|cidr| cidr.is_being_deleted());
    cx.enqueue_all(all);
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let cidr = Typed::new(object)?;
    let plan = if object.is_being_deleted() {
        let all = cx.cache.list(SERVICE_CIDRS);
        let all = all.iter().map(Typed::new).collect::<Result<Vec<_>>>()?;
        let addresses = cx.cache.list(IP_ADDRESSES);
        cx.throttle(&object.key, addresses.len());
        plan_deletion(&cidr, &all, &addresses, cx.now())
    } else {
        plan_service(&cidr, cx.now())
    };
    match plan {
        Plan::Nothing => Ok(()),
        Plan::WaitUntil(time) => {
            cx.enqueue_at(&object.key, time);
            Ok(())
        }
        Plan::Patch(patch) => {
            cx.patch_unchanged(object, &patch).await?;
            // The answer to the removal of a last finalizer has the old resource version, so the
            // cache would go on showing this range as cover for the next.
            if object.is_being_deleted() && object.finalizers.len() == 1 {
                cx.cache.record_deletion(object);
            }
            Ok(())
        }
        Plan::SetStatus(update) => ignore_not_found(cx.update_by_patch(&update, "/status").await),
    }
}

/// The next step. Each write leads to another reconcile.
#[derive(Debug, PartialEq)]
enum Plan {
    Nothing,
    WaitUntil(Time),
    Patch(Patch),
    SetStatus(Update<ServiceCidr>),
}

/// A range is protected first, and only then called ready.
fn plan_service(cidr: &Typed<ServiceCidr>, now: Time) -> Plan {
    if !cidr.object.has_finalizer(FINALIZER) {
        let finalizers = [&cidr.object.finalizers[..], &[FINALIZER.into()]].concat();
        return Plan::Patch(Patch::SetFinalizers(finalizers));
    }
    let message = "Services can get addresses from this range";
    set_ready(cidr, Condition::new("Ready", true, "", message), now)
}

fn plan_deletion(
    cidr: &Typed<ServiceCidr>,
    all: &[Typed<ServiceCidr>],
    addresses: &[Rc<Object>],
    now: Time,
) -> Plan {
    if is_needed(cidr, all, addresses) {
        let message = "Services have addresses in this range. Delete them, or create another \
                       ServiceCIDR that covers them";
        let condition = Condition::new("Ready", false, "Terminating", message);
        return set_ready(cidr, condition, now);
    }
    let deleted = cidr.object.deletion_timestamp.unwrap_or(now);
    let release = deleted.plus_seconds(DELETION_GRACE_SECONDS);
    if !cidr.object.has_finalizer(FINALIZER) {
        Plan::Nothing
    } else if now < release {
        Plan::WaitUntil(release)
    } else {
        Plan::Patch(Patch::RemoveFinalizer(FINALIZER))
    }
}

/// A message alone is no reason to write: the API server words that of the default range itself.
fn set_ready(cidr: &Typed<ServiceCidr>, wanted: Condition, now: Time) -> Plan {
    let current = cidr.status.conditions.get("Ready");
    if current.is_some_and(|it| it.status == wanted.status && it.reason == wanted.reason) {
        return Plan::Nothing;
    }
    let update = cidr.edit(|cidr| _ = cidr.status.conditions.set(wanted, now));
    update.map_or(Plan::Nothing, Plan::SetStatus)
}

/// Whether a Service has an address that only this ServiceCIDR covers.
fn is_needed(
    cidr: &Typed<ServiceCidr>,
    all: &[Typed<ServiceCidr>],
    addresses: &[Rc<Object>],
) -> bool {
    let is_released = |it: &Object| it.is_being_deleted() && !it.has_finalizer(FINALIZER);
    let others: Vec<_> = all
        .iter()
        .filter(|other| other.object.uid != cidr.object.uid && !is_released(&other.object))
        .flat_map(|other| ranges(other))
        .collect();
    let own: Vec<_> = ranges(cidr).collect();
    let covers = |ranges: &[IpNet], address| ranges.iter().any(|it| can_allocate(it, address));
    addresses
        .iter()
        .filter(|address| address.label(MANAGED_BY) == ALLOCATOR)
        .filter_map(|address| address.name().parse().ok())
        .any(|address| covers(&own, address) && !covers(&others, address))
}

fn ranges(cidr: &ServiceCidr) -> impl Iterator<Item = IpNet> {
    cidr.spec.cidrs.iter().filter_map(|text| text.parse().ok())
}

/// No Service gets a range's first address, nor the last one of an IPv4 range.
fn can_allocate(range: &IpNet, address: IpAddr) -> bool {
    let is_broadcast = address.is_ipv4() && address == range.broadcast();
    range.contains(&address) && address != range.network() && !is_broadcast
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{NOW, object, typed, with};

    fn cidr(name: &str, ranges: &[&str], changes: Value) -> Typed<ServiceCidr> {
        let metadata = json!({"name": name, "uid": name, "finalizers": [FINALIZER]});
        let whole = json!({"metadata": metadata, "spec": {"cidrs": ranges}});
        typed(SERVICE_CIDRS, &with(whole, changes))
    }

    fn deleted_at(time: Time) -> Value {
        json!({"metadata": {"deletionTimestamp": time}})
    }

    fn address(name: &str, manager: &str) -> Rc<Object> {
        let metadata = json!({"name": name, "labels": {MANAGED_BY: manager}});
        object(IP_ADDRESSES, &json!({"metadata": metadata}))
    }

    #[test]
    fn a_range_is_protected_before_it_is_ready() {
        let plan = |changes| plan_service(&cidr("a", &["10.0.0.0/24"], changes), NOW);
        assert_eq!(
            plan(json!({"metadata": {"finalizers": ["other"]}})),
            Plan::Patch(Patch::SetFinalizers(vec!["other".into(), FINALIZER.into()]))
        );
        let Plan::SetStatus(update) = plan(json!({})) else {
            panic!("it isn't made ready");
        };
        assert!(update.wanted.status.conditions.is_true("Ready"));
        let ready = json!({"type": "Ready", "status": "True", "message": "other words"});
        let status = json!({"status": {"conditions": [ready]}});
        assert_eq!(plan(status), Plan::Nothing);
    }

    #[test]
    fn a_range_is_needed_for_an_address_that_no_other_could_have_given() {
        let own = cidr("own", &["10.0.0.0/24", "fd00::/112"], deleted_at(NOW));
        for (used, other, expected) in [
            ("10.0.0.7", "10.0.1.0/24", true),
            ("10.0.0.7", "10.0.0.0/24", false),
            ("10.0.0.7", "10.0.0.0/28", false),
            ("10.0.0.7", "10.0.0.0/29", true),
            ("10.0.0.8", "10.0.0.8/29", true),
            ("10.0.0.0", "10.0.1.0/24", false),
            ("10.0.0.255", "10.0.1.0/24", false),
            ("10.0.2.7", "10.0.1.0/24", false),
            ("fd00::ffff", "10.0.0.0/16", true),
        ] {
            let all = [own.clone(), cidr("other", &[other], json!({}))];
            let is_needed_by = |manager| is_needed(&own, &all, &[address(used, manager)]);
            assert_eq!(is_needed_by(ALLOCATOR), expected, "{used} {other}");
            assert!(!is_needed_by("example.com"));
        }
    }

    #[test]
    fn of_two_deleted_ranges_that_cover_each_other_one_stays() {
        let deleted = deleted_at(NOW.plus_seconds(-10));
        let [first, second] = ["a", "b"].map(|it| cidr(it, &["10.0.0.0/24"], deleted.clone()));
        let addresses = [address("10.0.0.7", ALLOCATOR)];
        let plan = plan_deletion(&first, &[first.clone(), second.clone()], &addresses, NOW);
        assert_eq!(plan, Plan::Patch(Patch::RemoveFinalizer(FINALIZER)));

        let released = with(deleted, json!({"metadata": {"finalizers": []}}));
        let all = [cidr("a", &["10.0.0.0/24"], released), second.clone()];
        let Plan::SetStatus(update) = plan_deletion(&second, &all, &addresses, NOW) else {
            panic!("it isn't kept");
        };
        let ready = update.wanted.status.conditions.get("Ready").unwrap();
        assert_eq!(ready.reason, "Terminating");
    }

    #[test]
    fn an_unused_range_waits_for_the_api_servers() {
        let cidr = cidr("a", &["10.0.0.0/24"], deleted_at(NOW.plus_seconds(-9)));
        let plan = plan_deletion(&cidr, &[], &[], NOW);
        assert_eq!(plan, Plan::WaitUntil(NOW.plus_seconds(1)));
    }
}
