//! Publishes the cluster's root CA as a ClusterTrustBundle, which pods can project by its signer.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use ring::digest::{SHA256, digest};

use super::root_ca::{on_new_root_ca, read_root_ca};
use crate::cache::resource::API_SERVER_TRUST_BUNDLES;
use crate::cache::{Key, Object, Resource, Typed, Update};
use crate::engine::{Context, OPTIONAL_KINDS_PERIOD, concurrently};
use crate::error::Result;
use crate::views::ObjectMeta;
use crate::views::cluster_trust_bundle::{ClusterTrustBundle, ClusterTrustBundleSpec};

const SIGNER: &str = "kubernetes.io/kube-apiserver-serving";
/// A bundle's name ends with this many bytes of its content's hash.
const HASH_BYTES: usize = 12;

/// The watches, which begin only once the API server turns out to have the kind.
struct Watches {
    cx: Rc<Context>,
    bundles: RefCell<Option<Resource>>,
    root_ca: OnceCell<()>,
}

impl Watches {
    /// Watches the bundles in this version, in place of any other.
    fn switch(&self, served: Option<&Resource>, key: &Key) {
        if self.bundles.replace(served.cloned()).as_ref() == served {
            return;
        }
        let cx = &self.cx;
        cx.cache.stop_watching(|it| it.is(API_SERVER_TRUST_BUNDLES));
        if let Some(resource) = served {
            cx.watch_optional(resource, key.clone());
            let key = key.clone();
            self.root_ca
                .get_or_init(|| on_new_root_ca(cx, move |cx| cx.enqueue(key.clone())));
        }
    }
}

pub fn start(cx: &Rc<Context>) {
    let watches = Watches {
        cx: cx.clone(),
        bundles: RefCell::default(),
        root_ca: OnceCell::new(),
    };
    cx.enqueue(Key::cluster_scoped(SIGNER));
    cx.run_keys(async move |cx, key| reconcile(cx, key, &watches).await);
}

async fn reconcile(cx: &Context, key: &Key, watches: &Watches) -> Result {
    cx.enqueue_after(key, OPTIONAL_KINDS_PERIOD);
    let served = cx.find_optional(API_SERVER_TRUST_BUNDLES).await?;
    watches.switch(served.as_ref(), key);
    let Some(resource) = served else {
        return Ok(());
    };
    // No list comes if this version has just been withdrawn.
    let listed = tokio::time::timeout(OPTIONAL_KINDS_PERIOD, cx.cache.wait_for_sync(&resource));
    if listed.await.is_err() {
        return Ok(());
    }
    let plan = plan(cx.cache.list(&resource), read_root_ca(cx)?)?;
    if let Some(bundle) = &plan.create {
        cx.create(&resource, "", bundle).await?;
    }
    if let Some(update) = &plan.update {
        cx.update(update).await?;
    }
    concurrently(plan.delete.iter().map(|bundle| cx.delete(bundle))).await
}

/// The edits in their order, so that the signer is never without a bundle.
#[derive(Default)]
struct Plan {
    create: Option<ClusterTrustBundle>,
    update: Option<Update<ClusterTrustBundle>>,
    delete: Vec<Rc<Object>>,
}

/// `bundles` are all those of the signer. Without a root CA, they stay as they are.
fn plan(mut bundles: Vec<Rc<Object>>, root_ca: String) -> Result<Plan> {
    let mut plan = Plan::default();
    if root_ca.is_empty() {
        return Ok(plan);
    }
    let name = bundle_name(&root_ca);
    let spec = ClusterTrustBundleSpec {
        signer_name: SIGNER.into(),
        trust_bundle: root_ca,
    };
    match bundles.iter().find(|bundle| bundle.name() == name) {
        Some(current) => {
            let current = Typed::<ClusterTrustBundle>::new(current)?;
            plan.update = current.edit(|bundle| bundle.spec = spec);
        }
        None => {
            let metadata = ObjectMeta::named(&name);
            plan.create = Some(ClusterTrustBundle { metadata, spec });
        }
    }
    bundles.retain(|bundle| bundle.name() != name && !bundle.is_being_deleted());
    plan.delete = bundles;
    Ok(plan)
}

/// The name that upstream gives it too, so that either program keeps the other's bundle.
fn bundle_name(root_ca: &str) -> String {
    let hash = digest(&SHA256, root_ca.as_bytes());
    let bytes = hash.as_ref().iter().take(HASH_BYTES);
    let hex: String = bytes.map(|byte| format!("{byte:02x}")).collect();
    format!("{}:{hex}", SIGNER.replace('/', ":"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    /// The SHA-256 of `abc` begins like this.
    const NAME: &str = "kubernetes.io:kube-apiserver-serving:ba7816bf8f01cfea414140de";

    #[test]
    fn the_signer_has_one_bundle_that_is_named_after_the_root_ca() {
        let bundle = |&(name, content): &(&str, &str)| {
            let spec = json!({"signerName": SIGNER, "trustBundle": content});
            let whole = json!({"metadata": {"name": name}, "spec": spec});
            testing::object(API_SERVER_TRUST_BUNDLES, &whole)
        };
        for (existing, root_ca, expected) in [
            (&[][..], "abc", vec![NAME]),
            (&[(NAME, "abc")], "abc", vec![]),
            (&[(NAME, "edited")], "abc", vec!["abc"]),
            (&[("old", "old")], "abc", vec![NAME, "old"]),
            (&[("old", "old"), (NAME, "abc")], "abc", vec!["old"]),
            (&[("old", "old")], "", vec![]),
        ] {
            let plan = plan(existing.iter().map(bundle).collect(), root_ca.into()).unwrap();
            // The name that is created, the content that is restored, and the names that go.
            let mut edits = Vec::from_iter(plan.create.iter().map(|it| &*it.metadata.name));
            edits.extend(plan.update.iter().map(|it| &*it.wanted.spec.trust_bundle));
            edits.extend(plan.delete.iter().map(|it| it.name()));
            assert_eq!(edits, expected, "{existing:?}");
        }
    }
}
