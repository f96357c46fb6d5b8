//! Sharing endpoints out among EndpointSlices. An endpoint stays in its slice, so that a change
//! rewrites only one.

use std::collections::BTreeMap;

use crate::engine::*;
use crate::workloads::digest;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

/// Endpoints by their address type and ports, and then by what identifies each.
#[derive(Default)]
pub struct Wanted(BTreeMap<(String, String), (Value, BTreeMap<String, Value>)>);

fn group_key(family: &str, ports: &[Value]) -> (String, String) {
    let port = |it: &Value| {
        format!(
            "{}/{}/{}/{}",
            it["name"].text(),
            it["port"],
            it["protocol"],
            it["appProtocol"]
        )
    };
    let mut names: Vec<_> = ports.iter().map(port).collect();
    names.sort();
    (family.into(), names.join(","))
}

fn identity(endpoint: &Value) -> String {
    format!(
        "{} {}",
        endpoint["addresses"], endpoint["targetRef"]["name"]
    )
}

impl Wanted {
    /// With no endpoints, it asks for an empty slice.
    pub fn add(&mut self, family: &str, ports: Vec<Value>, more: impl IntoIterator<Item = Value>) {
        let (_, endpoints) = self
            .0
            .entry(group_key(family, &ports))
            .or_insert_with(|| (json!(ports), BTreeMap::new()));
        endpoints.extend(
            more.into_iter()
                .map(|endpoint| (identity(&endpoint), endpoint)),
        );
    }

    /// Its number of endpoints and ports.
    fn size(&self) -> usize {
        self.0
            .values()
            .flat_map(|(ports, endpoints)| [ports.items().len(), endpoints.len()])
            .sum()
    }

    pub fn has(&self, family: &str) -> bool {
        self.0.keys().any(|(own, _)| own == family)
    }
}

/// Wakes the Service's key for each slice of this manager.
pub fn follow(cx: &Rc<Context>, manager: &'static str) {
    cx.read(NAMESPACES);
    cx.on(SLICES, move |cx, change| {
        for slice in change
            .versions()
            .filter(|slice| slice.label(MANAGED_BY) == manager)
        {
            cx.wake(slice.key.beside(slice.label(SERVICE_NAME)));
        }
    });
}

/// Whether the namespace takes no new objects.
pub fn is_closed(cx: &Context, namespace: &str) -> bool {
    cx.store
        .named(NAMESPACES, namespace)
        .is_some_and(|it| it.deleted.is_some())
}

/// Makes the manager's slices for the Service `key` hold what is wanted. `source` is their owner,
/// with their labels.
pub async fn publish(
    cx: &Context,
    manager: &str,
    key: &Key,
    source: Option<(&Object, Value)>,
    wanted: Wanted,
) -> Outcome {
    let mut existing = cx.store.within(SLICES, &key.namespace);
    existing.retain(|it| {
        it.label(SERVICE_NAME) == &*key.name
            && it.label(MANAGED_BY) == manager
            && it.deleted.is_none()
    });
    let Some((owner, mut labels)) = source else {
        return all(existing.iter().map(|slice| cx.delete(slice))).await;
    };
    // The garbage collector decides what becomes of them now.
    if owner.deleted.is_some()
        && ["foregroundDeletion", "orphan"]
            .iter()
            .any(|name| owner.has_finalizer(name))
    {
        return Ok(());
    }
    cx.rest(key, wanted.size());
    (labels[SERVICE_NAME], labels[MANAGED_BY]) = (json!(key.name), json!(manager));
    let (own, mut spare): (Vec<_>, Vec<_>) = existing
        .into_iter()
        .partition(|slice| slice.is_controlled_by(owner));
    let drafts = own
        .into_iter()
        .map(|slice| (slice.json(), Some(slice)))
        .collect();
    let metadata =
        json!({"generateName": format!("{}-", key.name), "ownerReferences": [owner.as_owner()]});
    let (chosen, unused) = share_out(
        drafts,
        wanted,
        &metadata,
        cx.args.max_endpoints_per_slice.into(),
    );
    // The free ones of a fixed series, so that a repeated request adds no second slice.
    let mut names = (0u32..)
        .map(|number| {
            format!(
                "{:.57}-{}",
                key.name,
                digest(&format!("{} {number}", owner.uid), 5)
            )
        })
        .filter(|name| cx.store.get(SLICES, &key.beside(name)).is_none());
    for (mut draft, slice) in chosen {
        draft["metadata"]["labels"] = labels.clone();
        match slice {
            Some(slice) if json!(*slice.labels) == labels && draft.says_the_same(&slice.json()) => {
            }
            Some(slice) => drop(cx.put(&slice, "", &draft).await?),
            None if owner.deleted.is_some() || is_closed(cx, &key.namespace) => {}
            None => {
                draft["metadata"]["name"] = json!(names.next());
                cx.create(SLICES, &key.namespace, &draft).await?;
            }
        }
    }
    spare.extend(unused.into_iter().filter_map(|(_, slice)| slice));
    all(spare.iter().map(|slice| cx.delete(slice))).await
}

/// A slice's content, with the object that has it, if there is one yet.
type Draft = (Value, Option<Rc<Object>>);

/// Returns the slices that there are to be, with at most `most` endpoints each, and those that are
/// left over. A new one gets `metadata`.
fn share_out(
    existing: Vec<Draft>,
    mut wanted: Wanted,
    metadata: &Value,
    most: usize,
) -> (Vec<Draft>, Vec<Draft>) {
    let mut by_group = BTreeMap::<_, Vec<Draft>>::new();
    let mut emptied_by_family = BTreeMap::<_, Vec<Draft>>::new();
    for (mut draft, slice) in existing {
        let group = group_key(draft["addressType"].text(), draft["ports"].items());
        let mut unplaced = wanted.0.get_mut(&group).map(|(_, endpoints)| endpoints);
        let kept = draft["endpoints"]
            .items()
            .iter()
            .filter_map(|old| unplaced.as_mut()?.remove(&identity(old)));
        draft["endpoints"] = kept.collect();
        match draft["endpoints"].items() {
            [] => emptied_by_family
                .entry(group.0)
                .or_default()
                .push((draft, slice)),
            _ => by_group.entry(group).or_default().push((draft, slice)),
        }
    }
    let mut chosen = Vec::new();
    for (group, (ports, unplaced)) in wanted.0 {
        let mut members = by_group.remove(&group).unwrap_or_default();
        let mut unplaced = unplaced.into_values().peekable();
        for (draft, _) in &mut members {
            let room = most.saturating_sub(draft["endpoints"].items().len());
            unplaced
                .by_ref()
                .take(room)
                .for_each(|endpoint| draft["endpoints"].push(endpoint));
        }
        while members.is_empty() || unplaced.peek().is_some() {
            // A slice that has emptied is used again, whatever its ports were.
            let emptied = emptied_by_family.get_mut(&group.0).and_then(Vec::pop);
            let (mut draft, slice) = emptied
                .unwrap_or_else(|| (json!({"metadata": metadata, "addressType": group.0}), None));
            (draft["ports"], draft["endpoints"]) =
                (ports.clone(), unplaced.by_ref().take(most).collect());
            members.push((draft, slice));
        }
        chosen.extend(members);
    }
    (chosen, emptied_by_family.into_values().flatten().collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each endpoint is a number, and its remainder gives it one of `groups` sets of ports.
    fn wanted(endpoints: &std::collections::BTreeSet<u16>, groups: u16) -> Wanted {
        let mut wanted = Wanted::default();
        for number in endpoints {
            wanted.add(
                "IPv4",
                vec![json!({"port": number % groups})],
                Some(json!({"addresses": [number]})),
            );
        }
        wanted
    }

    proptest! {
        #![proptest_config(testing::seeded(16))]

        #[test]
        fn each_endpoint_is_in_one_slice_with_its_ports_and_a_second_look_changes_nothing(
            [before, after] in prop::array::uniform2(prop::collection::btree_set(0..3000u16, 0..2000)),
            groups in prop::sample::select(vec![1, 3, u16::MAX]),
            most in prop::sample::select(vec![1, 100, 1000]),
        ) {
            let (old, _) = share_out(Vec::new(), wanted(&before, groups), &Value::Null, most);
            let (new, _) = share_out(old, wanted(&after, groups), &Value::Null, most);
            let mut published = Vec::new();
            for (slice, _) in &new {
                prop_assert!((1..=most).contains(&slice["endpoints"].items().len()));
                for number in slice["endpoints"].items().iter().map(|endpoint| endpoint["addresses"][0].int() as u16) {
                    prop_assert_eq!(slice["ports"][0]["port"].int() as u16, number % groups);
                    published.push(number);
                }
            }
            published.sort();
            prop_assert!(published.iter().eq(&after));
            let (again, unused) = share_out(new.clone(), wanted(&after, groups), &Value::Null, most);
            prop_assert!(unused.is_empty() && again.iter().map(|it| &it.0).eq(new.iter().map(|it| &it.0)));
        }
    }
}
