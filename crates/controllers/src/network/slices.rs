//! Sharing endpoints out among EndpointSlices. An endpoint stays in its slice, so that a change rewrites only one.

use std::collections::BTreeMap;

use crate::engine::*;
use crate::workloads::digest;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// Endpoints by their address type and ports, and then by what identifies each.
#[derive(Default)]
pub struct Wanted(BTreeMap<(String, String), (Value, BTreeMap<String, Value>)>);

fn group_key(family: &str, ports: &[Value]) -> (String, String) {
    let port = |it: &Value| format!("{}/{}/{}/{}", it["name"].text(), it["port"], it["protocol"], it["appProtocol"]);
    let mut names: Vec<_> = ports.iter().map(port).collect();
    names.sort();
    (family.into(), names.join(","))
}

fn identity(endpoint: &Value) -> String {
    format!("{} {}", endpoint["addresses"], endpoint["targetRef"]["name"])
}

impl Wanted {
    /// With `None`, it asks for an empty slice.
    pub fn add(&mut self, family: &str, ports: Vec<Value>, endpoint: Option<Value>) {
        let (_, endpoints) = self.0.entry(group_key(family, &ports)).or_insert_with(|| (json!(ports), BTreeMap::new()));
        endpoints.extend(endpoint.map(|endpoint| (identity(&endpoint), endpoint)));
    }

    pub fn has(&self, family: &str) -> bool {
        self.0.keys().any(|(own, _)| own == family)
    }
}

/// Wakes the Service's key for each slice of this manager.
pub fn follow(cx: &Rc<Context>, manager: &'static str) {
    cx.read(NAMESPACES);
    cx.on(SLICES, move |cx, change| {
        for slice in change.versions().filter(|slice| slice.label(MANAGED_BY) == manager) {
            cx.wake(slice.key.beside(slice.label(SERVICE_NAME)));
        }
    });
}

/// Whether the namespace takes no new objects.
pub fn is_closed(cx: &Context, namespace: &str) -> bool {
    cx.store.named(NAMESPACES, namespace).is_some_and(|it| it.deleted.is_some())
}

/// Makes the manager's slices for the Service `key` hold what is wanted. `source` is their owner, with their labels.
pub async fn publish(
    cx: &Context,
    manager: &str,
    key: &Key,
    source: Option<(&Object, Value)>,
    mut wanted: Wanted,
) -> Outcome {
    let mut existing = cx.store.within(SLICES, &key.namespace);
    existing
        .retain(|it| it.label(SERVICE_NAME) == &*key.name && it.label(MANAGED_BY) == manager && it.deleted.is_none());
    let Some((owner, mut labels)) = source else { return all(existing.iter().map(|slice| cx.delete(slice))).await };
    // The garbage collector decides what becomes of them now.
    if owner.deleted.is_some() && ["foregroundDeletion", "orphan"].iter().any(|name| owner.has_finalizer(name)) {
        return Ok(());
    }
    (labels[SERVICE_NAME], labels[MANAGED_BY]) = (json!(key.name), json!(manager));
    let (own, mut spare): (Vec<_>, Vec<_>) = existing.into_iter().partition(|slice| slice.is_controlled_by(owner));
    let mut drafts: Vec<_> = own.into_iter().map(|slice| (slice.json(), Some(slice))).collect();
    let group_of = |draft: &Value| group_key(draft["addressType"].text(), draft["ports"].items());
    for (draft, _) in &mut drafts {
        let mut group = wanted.0.get_mut(&group_of(draft));
        let kept = draft["endpoints"].items().iter().filter_map(|old| group.as_mut()?.1.remove(&identity(old)));
        draft["endpoints"] = kept.collect();
    }
    let (most, is_empty) =
        (usize::from(cx.args.max_endpoints_per_slice), |draft: &Value| draft["endpoints"].items().is_empty());
    let mut chosen = Vec::new();
    for (group, (ports, rest)) in wanted.0 {
        let mut members: Vec<_> =
            drafts.extract_if(.., |(draft, _)| !is_empty(draft) && group_of(draft) == group).collect();
        let mut rest = rest.into_values().peekable();
        for index in 0.. {
            if index == members.len() {
                if index > 0 && rest.peek().is_none() {
                    break;
                }
                // A slice that has emptied is used again, whatever its ports were.
                let mut unused = drafts.extract_if(.., |(draft, _)| is_empty(draft) && draft["addressType"] == group.0);
                let metadata = json!({"generateName": format!("{}-", key.name), "ownerReferences": [owner.as_owner()]});
                members.push(
                    unused
                        .next()
                        .unwrap_or((json!({"metadata": metadata, "addressType": group.0, "endpoints": []}), None)),
                );
                members[index].0["ports"] = ports.clone();
            }
            let endpoints = &mut members[index].0["endpoints"];
            rest.by_ref()
                .take(most.saturating_sub(endpoints.items().len()))
                .for_each(|endpoint| endpoints.push(endpoint));
        }
        chosen.extend(members);
    }
    for (mut draft, slice) in chosen {
        draft["metadata"]["labels"] = labels.clone();
        match slice {
            Some(slice) if json!(*slice.labels) == labels && draft.says_the_same(&slice.json()) => {}
            Some(slice) => drop(cx.put(&slice, "", &draft).await?),
            None if is_closed(cx, &key.namespace) => {}
            None => {
                // The first free one of a fixed series, so that a repeated request adds no second slice.
                let mut names =
                    (0..).map(|number| format!("{:.57}-{}", key.name, digest(&format!("{} {number}", owner.uid), 5)));
                draft["metadata"]["name"] = json!(names.find(|name| cx.store.get(SLICES, &key.beside(name)).is_none()));
                cx.create(SLICES, &key.namespace, &draft).await?;
            }
        }
    }
    spare.extend(drafts.into_iter().filter_map(|(_, slice)| slice));
    all(spare.iter().map(|slice| cx.delete(slice))).await
}
