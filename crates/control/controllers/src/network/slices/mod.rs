//! Writes EndpointSlices, for the two controllers that manage some.

mod distribute;
mod plan;
pub mod trigger_time;

use std::rc::Rc;

pub use self::distribute::Desired;
pub use self::plan::Source;
use self::plan::{Inputs, MANAGED_BY_LABEL, SERVICE_NAME_LABEL, Write, plan};
use crate::cache::Key;
use crate::cache::resource::{ENDPOINT_SLICES, NAMESPACES};
use crate::engine::{Context, concurrently};
use crate::error::Result;

/// Enqueues a Service's key when one of this manager's slices for it changes.
pub fn enqueue_on_slice_change(cx: &Rc<Context>, manager: &'static str) {
    cx.watch(NAMESPACES);
    cx.on_change(ENDPOINT_SLICES, move |cx, change| {
        for slice in change
            .versions()
            .filter(|it| it.label(MANAGED_BY_LABEL) == manager)
        {
            cx.enqueue(slice.key.with_name(slice.label(SERVICE_NAME_LABEL)));
        }
    });
}

/// Makes the manager's slices for the Service `key` hold what `source` has. Without a source, they
/// are deleted.
pub async fn reconcile(cx: &Context, manager: &str, key: &Key, source: Option<Source>) -> Result {
    let owner = source.as_ref().map(|source| source.owner.clone());
    if let Some(source) = &source {
        cx.throttle(key, source.desired.size());
    }
    let inputs = Inputs {
        manager,
        service_name: &key.name,
        slices_in_namespace: &cx.cache.list_in(ENDPOINT_SLICES, &key.namespace),
        is_namespace_terminating: cx.cache.is_namespace_terminating(&key.namespace),
        max_endpoints_per_slice: cx.args.max_endpoints_per_slice.into(),
    };
    let plan = plan(&inputs, source)?;
    if let Some(owner) = owner {
        for write in &plan.writes {
            match write {
                Write::Update(update) => cx.update(update).await?,
                Write::Create(new) => cx.create_dependent(&owner, ENDPOINT_SLICES, new).await?,
            };
        }
    }
    concurrently(plan.deletions.iter().map(|slice| cx.delete(slice))).await
}
