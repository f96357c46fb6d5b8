//! Empties a namespace that is being deleted, and then lets it go.

use std::collections::BTreeMap;

use futures::StreamExt;
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::engine::*;

/// For this many seconds, an API server that hasn't seen the deletion yet may still admit an
/// object.
const ADMISSION_LAG: i64 = 5;
const KINDS_AT_ONCE: usize = 4;
/// A condition's message names no more problems than this.
const NAMED: usize = 100;

pub fn start(cx: &Rc<Context>) {
    cx.on(NAMESPACES, |cx, change| {
        if change.object.deleted.is_some()
            && change.alters(|it| (it.deleted, it.finalizers.clone()))
        {
            cx.wake(change.object.key.clone());
        }
    });
    // Each look lists all that is left, so it is hurried only when the last of a kind has gone.
    cx.on_any(|cx, change| {
        let Object { resource, key, .. } = &**change.object;
        if change.new.is_none()
            && let Some(namespace) = cx
                .store
                .named(NAMESPACES, &key.namespace)
                .filter(|it| it.deleted.is_some())
            && !cx.store.has_any_within(resource, &key.namespace)
        {
            cx.wake_at(&namespace.key, now());
        }
    });
    cx.reconcile(NAMESPACES, reconcile);
}

#[derive(Deserialize)]
struct Listed {
    metadata: Content,
}

/// One object in the namespace.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    name: String,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Option<Vec<String>>,
}

#[derive(Default)]
struct Remains {
    objects: BTreeMap<String, usize>,
    finalizers: BTreeMap<String, usize>,
    errors: Vec<String>,
    failing_groups: Vec<String>,
}

async fn reconcile(cx: &Context, namespace: &Rc<Object>) -> Outcome {
    let mut whole = namespace.json();
    let Some(since) = namespace.deleted.filter(|_| {
        whole["spec"]["finalizers"]
            .items()
            .contains(&json!("kubernetes"))
    }) else {
        return Ok(());
    };
    let closed_at = since.saturating_add(ADMISSION_LAG);
    let (mut remains, is_closed) = (Remains::default(), now() >= closed_at);
    // Pods go first, so that none runs without its policies and its Secrets.
    remains.note(PODS, empty(cx, namespace, PODS, true).await);
    if remains.is_empty() {
        if !is_closed {
            cx.wake_at(&namespace.key, closed_at);
            return Ok(());
        }
        let kinds = cx.store.discover().await?;
        let namespaced = kinds
            .with_verbs(&["list", "delete"])
            .filter(|(resource, _)| resource.is_namespaced);
        let emptied = namespaced.map(async |(resource, verbs)| {
            (
                resource,
                empty(
                    cx,
                    namespace,
                    resource,
                    verbs.iter().any(|verb| verb == "deletecollection"),
                )
                .await,
            )
        });
        let emptied: Vec<_> = futures::stream::iter(emptied)
            .buffered(KINDS_AT_ONCE)
            .collect()
            .await;
        emptied
            .into_iter()
            .for_each(|(resource, left)| remains.note(resource, left));
        remains.failing_groups.clone_from(&kinds.failing);
    }
    if remains.is_empty() {
        whole["spec"]["finalizers"].retain(|name| name != "kubernetes");
        return ignore(404, cx.put(namespace, "/finalize", &whole).await);
    }
    let mut status = whole["status"].clone();
    remains.report(&mut status);
    let pause = (now().saturating_sub(since) / 4).clamp(2, 60);
    cx.wake_at(&namespace.key, now().saturating_add(pause));
    cx.put_status(namespace, whole, status).await
}

impl Remains {
    fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.errors.is_empty() && self.failing_groups.is_empty()
    }

    fn note(&mut self, resource: &Resource, left: Result<Vec<Content>, Error>) {
        let name = format!("{}.{}", resource.plural, resource.group());
        match left {
            Ok(left) => {
                self.objects
                    .extend((!left.is_empty()).then_some((name, left.len())));
                for finalizer in left
                    .into_iter()
                    .flat_map(|object| object.finalizers)
                    .flatten()
                {
                    let count = self.finalizers.entry(finalizer).or_default();
                    *count = count.saturating_add(1);
                }
            }
            Err(error) if is_unsupported(&error) => {}
            Err(error) => self.errors.push(format!("{name}: {error}")),
        }
    }

    fn report(self, status: &mut Value) {
        let counted = |counts: &BTreeMap<String, usize>, verb| {
            counts
                .iter()
                .map(|(name, count)| format!("{name} {verb} {count} resource instances"))
                .collect()
        };
        for (kind, [reason, reason_if_fine], words, mut problems) in [
            (
                "NamespaceDeletionDiscoveryFailure",
                ["DiscoveryFailed", "ResourcesDiscovered"],
                "These groups don't answer",
                self.failing_groups,
            ),
            (
                "NamespaceDeletionContentFailure",
                ["ContentDeletionFailed", "ContentDeleted"],
                "Some content can't be deleted",
                self.errors,
            ),
            (
                "NamespaceContentRemaining",
                ["SomeResourcesRemain", "ContentRemoved"],
                "Some resources are remaining",
                counted(&self.objects, "has"),
            ),
            (
                "NamespaceFinalizersRemaining",
                ["SomeFinalizersRemain", "ContentHasNoFinalizers"],
                "Some finalizers are remaining",
                counted(&self.finalizers, "in"),
            ),
        ] {
            problems.truncate(NAMED);
            match problems.is_empty() {
                true => set_condition(status, kind, "False", reason_if_fine, ""),
                false => set_condition(
                    status,
                    kind,
                    "True",
                    reason,
                    &format!("{words}: {}", problems.join(", ")),
                ),
            };
        }
    }
}

/// Deletes all of a kind, and returns those that are left. It asks the API server, not the cache.
async fn empty(
    cx: &Context,
    namespace: &Object,
    resource: &Resource,
    all_at_once: bool,
) -> Result<Vec<Content>, Error> {
    let collection = resource.collection(namespace.name());
    let found = list(cx, &collection).await?;
    let alive: Vec<_> = found
        .iter()
        .filter(|object| object.deletion_timestamp.is_none())
        .collect();
    if alive.is_empty() {
        return Ok(found);
    }
    // The cache may be behind: there may be a new namespace of this name, or a restore may have
    // undone the deletion.
    let is_deleted =
        |live: Value| live["uid"] == namespace.uid.as_str() && !live["deletionTimestamp"].is_null();
    if !cx
        .live(NAMESPACES, &namespace.key)
        .await?
        .is_some_and(is_deleted)
    {
        return Err(Error::Malformed(
            "the namespace is no longer being deleted".into(),
        ));
    }
    let options = json!({"propagationPolicy": Propagation::Background});
    let mut one_by_one = !all_at_once;
    if all_at_once && let Err(error) = cx.delete_collection(&collection, &options).await {
        if !is_unsupported(&error) {
            return Err(error);
        }
        one_by_one = true;
    }
    if one_by_one {
        let paths = alive
            .iter()
            .map(|object| resource.path(&Key::new(namespace.name(), &object.name)));
        all(paths.map(async |path| ignore(404, cx.call(Method::DELETE, &path, &options).await)))
            .await?;
    }
    list(cx, &collection).await
}

/// The kind is no longer served, or doesn't have the verb that discovery lists for it.
fn is_unsupported(error: &Error) -> bool {
    matches!(error.code(), Some(404 | 405))
}

async fn list(cx: &Context, collection: &str) -> Result<Vec<Content>, Error> {
    Ok(cx
        .list_metadata::<Listed>(collection)
        .await?
        .into_iter()
        .map(|object| object.metadata)
        .collect())
}
