//! Gives each namespace its `default` service account.

use std::rc::Rc;

use k8s_openapi::api::core::v1::ServiceAccount;

use crate::cache::resource::{NAMESPACES, SERVICE_ACCOUNTS};
use crate::cache::{Key, Object, Resource};
use crate::engine::Context;
use crate::error::ignore_status;

const NAME: &str = "default";

pub fn start(cx: &Rc<Context>) {
    enqueue_namespaces(cx, SERVICE_ACCOUNTS, NAME);
    cx.run(NAMESPACES, async |cx, namespace| {
        let existing = cx
            .cache
            .get(SERVICE_ACCOUNTS, &Key::new(namespace.name(), NAME));
        let Some(account) = plan(namespace, existing.is_some()) else {
            return Ok(());
        };
        ignore_status(
            409,
            cx.create(SERVICE_ACCOUNTS, namespace.name(), &account)
                .await,
        )
    });
}

/// Enqueues a namespace when it changes, and when its object of this kind and name does.
pub(super) fn enqueue_namespaces(
    cx: &Rc<Context>,
    resource: &'static Resource,
    name: &'static str,
) {
    cx.enqueue_on_change(NAMESPACES);
    cx.on_change(resource, move |cx, change| {
        if change.object.name() == name {
            cx.enqueue(Key::cluster_scoped(change.object.namespace()));
        }
    });
}

/// The account to create.
fn plan(namespace: &Object, has_account: bool) -> Option<ServiceAccount> {
    if has_account || namespace.is_being_deleted() {
        return None;
    }
    let mut account = ServiceAccount::default();
    account.metadata.name = Some(NAME.into());
    Some(account)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{self, NOW};

    #[test]
    fn only_a_live_namespace_without_an_account_gets_one() {
        for (deleted, has_account, expected) in [
            (None, false, Some(NAME)),
            (None, true, None),
            (Some(NOW), false, None),
        ] {
            let namespace = json!({"metadata": {"deletionTimestamp": deleted}});
            let account = plan(&testing::object(NAMESPACES, &namespace), has_account);
            assert_eq!(account.and_then(|it| it.metadata.name).as_deref(), expected);
        }
    }
}
