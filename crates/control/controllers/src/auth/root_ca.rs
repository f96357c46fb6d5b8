//! Publishes the cluster's root CA in each namespace, so that pods can trust the API server.

use std::rc::Rc;
use std::time::Duration;

use super::service_account::enqueue_namespaces;
use crate::cache::resource::{NAMESPACES, ROOT_CA_CONFIG_MAPS};
use crate::cache::{Key, Object, Resource, Typed, Update};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::views::config_map::ConfigMap;
use crate::views::{ObjectMeta, StringMap};

const NAME: &str = "kube-root-ca.crt";
/// How often `--root-ca-file` is read again.
const RELOAD_PERIOD: Duration = Duration::from_secs(10);

pub fn start(cx: &Rc<Context>) {
    enqueue_on_new_root_ca(cx, NAMESPACES);
    enqueue_namespaces(cx, ROOT_CA_CONFIG_MAPS, NAME);
    cx.run(NAMESPACES, reconcile);
}

async fn reconcile(cx: &Context, namespace: &Rc<Object>) -> Result {
    let existing = cx
        .cache
        .get(ROOT_CA_CONFIG_MAPS, &Key::new(namespace.name(), NAME));
    let existing = existing.as_ref().map(Typed::new).transpose()?;
    match plan(namespace, existing.as_ref(), read_root_ca(cx)?) {
        Some(Edit::Create(new)) => {
            cx.create(ROOT_CA_CONFIG_MAPS, namespace.name(), &new)
                .await?
        }
        Some(Edit::Update(update)) => cx.update(&update).await?,
        None => return Ok(()),
    };
    Ok(())
}

/// The PEM in `--root-ca-file`, or else the kubeconfig's authorities.
pub(super) fn read_root_ca(cx: &Context) -> Result<String> {
    let from_kubeconfig = || {
        let certificates = cx.cache.client.authorities().into_iter();
        certificates.map(plimsoll_pki::certificate_pem).collect()
    };
    let from_file = cx.args.root_ca().map_err(Error::controller)?;
    Ok(from_file.unwrap_or_else(from_kubeconfig))
}

/// Enqueues all objects of a kind when the root CA has changed.
pub(super) fn enqueue_on_new_root_ca(cx: &Rc<Context>, resource: &'static Resource) {
    on_new_root_ca(cx, move |cx| cx.enqueue_all(cx.cache.list(resource)));
}

/// Calls `handler` when the root CA has changed. A file that is half written is passed over.
pub(super) fn on_new_root_ca(cx: &Rc<Context>, handler: impl Fn(&Context) + 'static) {
    let cx = cx.clone();
    tokio::task::spawn_local(async move {
        let mut known = read_root_ca(&cx).ok();
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            let current = read_root_ca(&cx).ok();
            if current.is_some() && current != known {
                known = current;
                handler(&cx);
            }
        }
    });
}

#[derive(Debug)]
enum Edit {
    Create(ConfigMap),
    Update(Update<ConfigMap>),
}

fn plan(namespace: &Object, existing: Option<&Typed<ConfigMap>>, root_ca: String) -> Option<Edit> {
    if namespace.is_being_deleted() {
        return None;
    }
    let data = StringMap::from([("ca.crt".into(), root_ca)]);
    match existing {
        Some(existing) => existing.edit(|it| it.data = data).map(Edit::Update),
        None => Some(Edit::Create(ConfigMap {
            metadata: ObjectMeta::named(NAME),
            data,
        })),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{self, NOW};

    #[test]
    fn the_config_map_holds_the_root_ca_and_nothing_else() {
        for (deleted, data, expected) in [
            (None, None, "create"),
            (Some(NOW), None, "nothing"),
            (None, Some(json!({"ca.crt": "new"})), "nothing"),
            (None, Some(json!({"ca.crt": "old"})), "update"),
            (None, Some(json!({"ca.crt": "new", "extra": ""})), "update"),
        ] {
            let namespace = json!({"metadata": {"deletionTimestamp": deleted}});
            let namespace = testing::object(NAMESPACES, &namespace);
            let existing = data.map(|data| json!({"metadata": {}, "data": data}));
            let existing = existing.map(|it| testing::typed(ROOT_CA_CONFIG_MAPS, &it));
            let (planned, data) = match plan(&namespace, existing.as_ref(), "new".into()) {
                Some(Edit::Create(new)) => ("create", Some(json!(new.data))),
                Some(Edit::Update(it)) => ("update", Some(testing::written(&it)["data"].take())),
                None => ("nothing", None),
            };
            assert_eq!(planned, expected);
            assert!(data.is_none_or(|data| data == json!({"ca.crt": "new"})));
        }
    }
}
