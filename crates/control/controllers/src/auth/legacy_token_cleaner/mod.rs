//! Retires the token Secrets that Kubernetes made for each service account before 1.24.
//!
//! One that has gone unused for a period is labelled invalid, so that the API server refuses it.
//! After a second period it is deleted. Each namespace is looked at once a day.

mod plan;

use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use self::plan::{Action, Period};
use crate::cache::resource::{PODS, SERVICE_ACCOUNT_TOKENS, SERVICE_ACCOUNTS};
use crate::cache::{Key, Resource, Typed};
use crate::engine::{Context, concurrently};
use crate::error::{Error, Result};
use crate::views::config_map::ConfigMap;

const INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// The API server notes here since when it has been labelling the tokens that are used.
const TRACKING: &str = "/api/v1/namespaces/kube-system/configmaps/\
                        kube-apiserver-legacy-service-account-token-tracking";

pub fn start(cx: &Rc<Context>) {
    cx.watch(SERVICE_ACCOUNT_TOKENS);
    // The key without a namespace stands for the daily round.
    cx.enqueue(Key::default());
    cx.run_keys_serially(async |cx, key| {
        if !key.namespace.is_empty() {
            return clean(cx, &key.namespace).await;
        }
        cx.enqueue_after(key, INTERVAL);
        for token in cx.cache.list(SERVICE_ACCOUNT_TOKENS) {
            cx.enqueue(token.key.with_name(""));
        }
        Ok(())
    });
}

async fn clean(cx: &Context, namespace: &str) -> Result {
    let period = Period::ending(
        cx.now(),
        cx.args.legacy_service_account_token_clean_up_period,
    );
    let mut unused = cx.cache.list_in(SERVICE_ACCOUNT_TOKENS, namespace);
    unused.retain(|token| plan::is_unused(token, period));
    if unused.is_empty() {
        return Ok(());
    }
    let tracking: ConfigMap = match cx.get(TRACKING).await {
        Err(error) if error.code() == Some(404) => return Ok(()),
        answer => answer?,
    };
    if !plan::was_tracked_throughout(&tracking, period) {
        return Ok(());
    }
    let unused = unused.iter().map(Typed::new).collect::<Result<Vec<_>>>()?;
    let accounts = list(cx, SERVICE_ACCOUNTS, namespace).await?;
    let pods = list(cx, PODS, namespace).await?;
    let actions = plan::plan(&unused, &accounts, &pods, period);
    // A token that has been used meanwhile has a new label, so these writes then fail.
    concurrently(actions.iter().map(async |(token, action)| {
        let done = match action {
            Action::Invalidate(patch) => cx
                .patch_unchanged(token, patch)
                .await
                .map(|()| "invalidated"),
            Action::Delete => cx.delete_unchanged(token, None).await.map(|()| "deleted"),
        }?;
        tracing::info!("{done} the unused legacy token {}", token.key);
        Ok(())
    }))
    .await
}

/// Lists as the process itself, like a watch: this controller's role lets it read neither kind.
async fn list<T: DeserializeOwned>(
    cx: &Context,
    resource: &Resource,
    namespace: &str,
) -> Result<Vec<T>> {
    let listing = Box::pin(cx.cache.client.list(&resource.collection(namespace))).await?;
    match listing.unreadable.into_iter().next() {
        Some(object) => Err(Error::Unreadable {
            kind: resource.kind.to_string(),
            name: object.name,
            why: object.reason,
        }),
        None => Ok(listing.items),
    }
}
