//! Finds the kinds that a policy matches, and fetches their OpenAPI schemas.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::schema::{Document, KindSchema};
use crate::engine::Context;
use crate::error::Result;
use crate::views::validating_admission_policy::{PolicySpec, ResourceRule};
use crate::views::view;

/// As upstream, the search ends at the first rule that has this many kinds.
const MAX_KINDS_OF_A_RULE: usize = 10;

view! {
    struct ResourceList {
        resources: Vec<ApiResource>,
    }

    struct ApiResource {
        name: String,
        singular_name: String,
        kind: String,
    }
}

/// What `/openapi/v3` answers. Its keys are such as `api/v1` and `apis/apps/v1`.
#[derive(serde::Deserialize)]
struct Index {
    paths: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(default)]
pub struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl fmt::Display for GroupVersionKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}, Kind={}", self.group, self.version, self.kind)
    }
}

/// The kinds of a policy, as far as their schemas are published.
#[derive(Default)]
pub struct Kinds {
    pub matched: Vec<KindSchema>,
    pub params: Option<KindSchema>,
}

/// A group, and one of its versions.
type GroupVersion<'a> = (&'a str, &'a str);

pub async fn fetch(cx: &Context, spec: &PolicySpec) -> Result<Kinds> {
    let index: Index = Box::pin(cx.cache.client.get("/openapi/v3")).await?;
    let paths = index.paths.keys();
    let published: BTreeSet<_> = paths.filter_map(|path| group_version_of(path)).collect();

    let rules = &spec.match_constraints.resource_rules;
    let mut served = BTreeMap::new();
    for &group_version in &published {
        if rules.iter().any(|rule| names(rule, group_version)) {
            let list: ResourceList = get(cx, &path_of(group_version)).await?;
            served.insert(group_version, list.resources);
        }
    }
    let matched = matched_kinds(rules, &served);
    let params = spec.param_kind.as_ref().and_then(|params| {
        let api_version = params.api_version.as_str();
        let group_version = api_version.split_once('/').unwrap_or(("", api_version));
        let is_published = published.contains(&group_version);
        is_published.then(|| kind_in(group_version, &params.kind))
    });

    let mut documents = BTreeMap::new();
    for kind in matched.iter().chain(&params) {
        let path = path_of((&kind.group, &kind.version));
        if let Entry::Vacant(entry) = documents.entry(path.clone()) {
            let document: Document = get(cx, &format!("/openapi/v3{path}")).await?;
            entry.insert(Arc::new(document));
        }
    }
    let schema_of = |kind: &GroupVersionKind| {
        let document = documents.get(&path_of((&kind.group, &kind.version)))?;
        KindSchema::find(document, kind)
    };
    Ok(Kinds {
        matched: matched.iter().filter_map(schema_of).collect(),
        params: params.as_ref().and_then(schema_of),
    })
}

/// A group that has just gone, or whose aggregated server is down, has nothing to check against.
async fn get<T: DeserializeOwned + Default>(cx: &Context, path: &str) -> Result<T> {
    match Box::pin(cx.cache.client.get(path)).await {
        Err(error) if matches!(error.code(), Some(404 | 503)) => Ok(T::default()),
        answer => Ok(answer?),
    }
}

fn group_version_of(path: &str) -> Option<GroupVersion<'_>> {
    match path.strip_prefix("api/") {
        Some(version) => Some(("", version)),
        None => path.strip_prefix("apis/")?.split_once('/'),
    }
}

fn path_of((group, version): GroupVersion) -> String {
    match group {
        "" => format!("/api/{version}"),
        _ => format!("/apis/{group}/{version}"),
    }
}

fn kind_in((group, version): GroupVersion, kind: &str) -> GroupVersionKind {
    GroupVersionKind {
        group: group.into(),
        version: version.into(),
        kind: kind.into(),
    }
}

/// A wildcard names nothing: its kinds would be too many, and have too little in common.
fn names(rule: &ResourceRule, (group, version): GroupVersion) -> bool {
    let has = |list: &[String], name: &str| {
        list.iter().any(|it| it == name) && !list.iter().any(|it| it.contains('*'))
    };
    has(&rule.api_groups, group) && has(&rule.api_versions, version)
}

fn matched_kinds(
    rules: &[ResourceRule],
    served: &BTreeMap<GroupVersion, Vec<ApiResource>>,
) -> BTreeSet<GroupVersionKind> {
    let mut kinds = BTreeSet::new();
    for rule in rules {
        let named = rule.resources.iter().filter(|name| !name.contains('/'));
        let named: BTreeSet<_> = named.collect();
        let is_named =
            |it: &&ApiResource| named.contains(&it.name) || named.contains(&it.singular_name);
        let mut found = BTreeMap::new();
        for (&group_version, resources) in served.iter().filter(|(it, _)| names(rule, **it)) {
            for resource in resources.iter().filter(is_named) {
                let kind = kind_in(group_version, &resource.kind);
                found.insert((group_version, &resource.name), kind);
            }
        }
        let is_last = found.len() >= MAX_KINDS_OF_A_RULE;
        kinds.extend(found.into_values().take(MAX_KINDS_OF_A_RULE));
        if is_last {
            break;
        }
    }
    kinds
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::view;

    fn matched(rules: Value) -> String {
        let names = "l k j i h g f e d c b a a/scale".split(' ');
        let resource = |name: &str| {
            let (singular, kind) = (format!("one-{name}"), name.to_uppercase());
            view(&json!({"name": name, "singularName": singular, "kind": kind}))
        };
        let served = BTreeMap::from([(("apps", "v1"), names.map(resource).collect())]);
        let kinds = matched_kinds(&view::<Vec<_>>(&rules), &served);
        kinds.into_iter().map(|it| it.kind).collect()
    }

    fn rule(group: &str, resources: &str) -> Value {
        let resources: Vec<_> = resources.split(' ').collect();
        json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": resources})
    }

    #[test]
    fn wildcards_and_subresources_match_no_kind() {
        assert_eq!(matched(json!([rule("apps", "c * a/scale z b")])), "BC");
        assert_eq!(matched(json!([rule("*", "a"), rule("apps", "b")])), "B");
    }

    #[test]
    fn the_search_ends_at_ten_kinds_of_one_rule() {
        let many = rule("apps", "k j i h g f e d c b a");
        assert_eq!(matched(json!([many, rule("apps", "l")])), "ABCDEFGHIJ");
        assert_eq!(matched(json!([rule("apps", "l"), many])), "ABCDEFGHIJL");
    }

    #[test]
    fn a_singular_name_matches_as_the_plural_does() {
        assert_eq!(matched(json!([rule("apps", "one-b c one-c")])), "BC");
    }
}
