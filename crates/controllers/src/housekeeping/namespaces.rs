//! Empties a namespace that is being deleted, and then lets it go.

use std::collections::BTreeMap;

use futures::StreamExt;
use http::Method;

use crate::engine::*;

/// For this many seconds, an API server that hasn't seen the deletion yet may still admit an object.
const ADMISSION_LAG: i64 = 3;
const KINDS_AT_ONCE: usize = 4;

pub fn start(cx: &Rc<Context>) {
    cx.on(NAMESPACES, |cx, change| {
        if change.object.deleted.is_some() && change.alters(|it| (it.deleted, it.finalizers.clone())) {
            cx.wake(change.object.key.clone());
        }
    });
    cx.on_any(|cx, change| {
        let namespace =
            change.new.is_none().then(|| cx.store.named(NAMESPACES, &change.object.key.namespace)).flatten();
        namespace.filter(|it| it.deleted.is_some()).inspect(|it| cx.wake_at(&it.key, now() + 1));
    });
    cx.reconcile(NAMESPACES, reconcile);
}

#[derive(Default)]
struct Remains {
    objects: BTreeMap<String, usize>,
    finalizers: BTreeMap<String, usize>,
    errors: Vec<String>,
}

async fn reconcile(cx: &Context, namespace: &Rc<Object>) -> Outcome {
    let mut whole = namespace.json();
    let Some(since) = namespace.deleted.filter(|_| whole["spec"]["finalizers"].items().contains(&json!("kubernetes")))
    else {
        return Ok(());
    };
    let (mut remains, mut failing, is_late_enough) = (Remains::default(), Vec::new(), now() >= since + ADMISSION_LAG);
    // Pods go first, so that none runs without its policies and its Secrets.
    remains.note(PODS, empty(cx, namespace, PODS, true).await);
    if remains.objects.is_empty() && remains.errors.is_empty() {
        if !is_late_enough {
            cx.wake_at(&namespace.key, since + ADMISSION_LAG);
            return Ok(());
        }
        let kinds = cx.store.discover().await?;
        let emptied = kinds.with(&["list", "delete"]).filter(|it| it.is_namespaced).map(async |resource| {
            (resource, empty(cx, namespace, resource, kinds.with(&["deletecollection"]).any(|it| it == resource)).await)
        });
        let emptied: Vec<_> = futures::stream::iter(emptied).buffered(KINDS_AT_ONCE).collect().await;
        emptied.into_iter().for_each(|(resource, left)| remains.note(resource, left));
        failing.clone_from(&kinds.failing);
    }
    if remains.objects.is_empty() && remains.errors.is_empty() && failing.is_empty() {
        whole["spec"]["finalizers"].retain(|name| name != "kubernetes");
        return ignore(404, cx.put(namespace, "/finalize", &whole).await);
    }
    let counted = |counts: &BTreeMap<String, usize>, verb| {
        counts.iter().map(|(name, count)| format!("{name} {verb} {count} resource instances")).collect()
    };
    let mut status = whole["status"].clone();
    for (kind, reasons, words, problems) in [
        (
            "NamespaceDeletionDiscoveryFailure",
            ["DiscoveryFailed", "ResourcesDiscovered"],
            "These groups don't answer",
            failing,
        ),
        (
            "NamespaceDeletionContentFailure",
            ["ContentDeletionFailed", "ContentDeleted"],
            "Some content can't be deleted",
            remains.errors,
        ),
        (
            "NamespaceContentRemaining",
            ["SomeResourcesRemain", "ContentRemoved"],
            "Some resources are remaining",
            counted(&remains.objects, "has"),
        ),
        (
            "NamespaceFinalizersRemaining",
            ["SomeFinalizersRemain", "ContentHasNoFinalizers"],
            "Some finalizers are remaining",
            counted(&remains.finalizers, "in"),
        ),
    ] {
        match problems.is_empty() {
            true => set_condition(&mut status, kind, "False", reasons[1], ""),
            false => set_condition(&mut status, kind, "True", reasons[0], &format!("{words}: {}", problems.join(", "))),
        };
    }
    cx.wake_at(&namespace.key, now() + ((now() - since) / 4).clamp(2, 60));
    cx.put_status(namespace, whole, status).await
}

impl Remains {
    fn note(&mut self, resource: &Resource, left: Result<Vec<Value>, Error>) {
        let name = format!("{}.{}", resource.plural, resource.group());
        match left {
            Ok(left) => {
                self.objects.extend((!left.is_empty()).then_some((name, left.len())));
                for finalizer in left.iter().flat_map(|object| object["metadata"]["finalizers"].items()) {
                    *self.finalizers.entry(finalizer.text().into()).or_default() += 1;
                }
            }
            Err(error) if matches!(error.code(), Some(404 | 405)) => {}
            Err(error) => self.errors.push(format!("{name}: {error}")),
        }
    }
}

/// Deletes all of a kind, and returns the metadata of those that are left. It asks the API server, not the cache.
async fn empty(cx: &Context, namespace: &Object, resource: &Resource, all_at_once: bool) -> Result<Vec<Value>, Error> {
    let (path, options) =
        (resource.collection(namespace.name()), json!({"propagationPolicy": Propagation::Background}));
    let list = async || Ok::<_, Error>(cx.list_metadata(&path).await?["items"].items().to_vec());
    let found = list().await?;
    let alive: Vec<_> = found.iter().map(|it| &it["metadata"]).filter(|it| it["deletionTimestamp"].is_null()).collect();
    if alive.is_empty() {
        return Ok(found);
    }
    // A deposed leader must not empty a new namespace of the same name.
    if cx.live(NAMESPACES, &namespace.key).await?.is_none_or(|live| live["uid"] != namespace.uid.as_str()) {
        return Ok(Vec::new());
    }
    if all_at_once {
        cx.call(Method::DELETE, &path, &options).await?;
    } else {
        let paths = alive.iter().map(|it| resource.path(&Key::new(namespace.name(), it["name"].text())));
        all(paths.map(async |path| ignore(404, cx.call(Method::DELETE, &path, &options).await))).await?;
    }
    list().await
}
