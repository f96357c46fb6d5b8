//! The content of configMap, secret, downwardAPI and projected volumes.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, KeyToPath, Pod, ServiceAccountTokenProjection, Volume,
};
use plimsoll_model::items;

use super::atomic::{self, File, Payload};
use crate::{
    context::Scope,
    files,
    manifest::Manifest,
    sources::{Held, Key, Kind, Tokens},
    spec::{downward, security},
};

/// The four kinds of volume come down to lists of these.
enum Part<'a> {
    Object {
        kind: Kind,
        name: &'a str,
        keys: &'a [KeyToPath],
        optional: Option<bool>,
    },
    Downward(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
}

/// The volume's parts, and its default mode.
fn parts(volume: &Volume) -> (Vec<Part<'_>>, Option<i32>) {
    let object = |kind, name, keys, optional| Part::Object {
        kind,
        name,
        keys: items(keys),
        optional,
    };
    if let Some(map) = &volume.config_map {
        (
            vec![object(Kind::ConfigMap, &map.name, &map.items, map.optional)],
            map.default_mode,
        )
    } else if let Some(secret) = &volume.secret {
        let name = secret.secret_name.as_deref().unwrap_or_default();
        (
            vec![object(Kind::Secret, name, &secret.items, secret.optional)],
            secret.default_mode,
        )
    } else if let Some(downward) = &volume.downward_api {
        (
            vec![Part::Downward(items(&downward.items))],
            downward.default_mode,
        )
    } else if let Some(projected) = &volume.projected {
        let parts = items(&projected.sources).iter().flat_map(|source| {
            [
                source
                    .config_map
                    .as_ref()
                    .map(|map| object(Kind::ConfigMap, &map.name, &map.items, map.optional)),
                source.secret.as_ref().map(|secret| {
                    object(Kind::Secret, &secret.name, &secret.items, secret.optional)
                }),
                source
                    .downward_api
                    .as_ref()
                    .map(|downward| Part::Downward(items(&downward.items))),
                source.service_account_token.as_ref().map(Part::Token),
            ]
        });
        (parts.flatten().collect(), projected.default_mode)
    } else {
        (Vec::new(), None)
    }
}

/// What one pod's volumes are made from.
pub struct Sources {
    scope: Scope,
    objects: HashMap<Key, Held>,
    tokens: Tokens,
    renewal: Option<Timestamp>,
}

impl Sources {
    pub fn new(scope: Scope) -> Self {
        Self {
            tokens: Tokens::new(scope.clone()),
            scope,
            objects: HashMap::new(),
            renewal: None,
        }
    }

    /// Starts a round of rendering, by fetching all the objects side by side.
    pub fn begin(&mut self, pod: &Arc<Pod>) {
        (self.scope.pod, self.renewal) = (pod.clone(), None);
        for part in super::mounted(pod)
            .into_iter()
            .flat_map(|volume| parts(volume).0)
        {
            if let Part::Object { kind, name, .. } = part {
                self.hold(kind, name);
            }
        }
    }

    /// When the first of this round's tokens is due.
    pub fn renewal(&self) -> Option<Timestamp> {
        self.renewal
    }

    pub async fn changed(&mut self) {
        if self.objects.is_empty() {
            return std::future::pending().await;
        }
        futures::future::select_all(
            self.objects
                .values_mut()
                .map(|held| Box::pin(held.changed())),
        )
        .await;
    }

    fn hold(&mut self, kind: Kind, name: &str) -> &mut Held {
        let key = Key::new(kind, self.scope.pod.namespace(), name);
        self.objects
            .entry(key)
            .or_insert_with_key(|key| self.scope.context.objects.hold(key.clone()))
    }

    pub async fn render(&mut self, volume: &Volume, folder: &Path) -> Result<Payload, String> {
        let (parts, default_mode) = parts(volume);
        let mut payload = Payload::new();
        let mut add = |path: &str, content: Arc<[u8]>, mode: Option<i32>, owner| {
            let mode = mode.or(default_mode).unwrap_or(0o644) as u32;
            atomic::checked(path).map(|path| {
                drop(payload.insert(
                    path,
                    File {
                        content,
                        mode,
                        owner,
                    },
                ))
            })
        };
        // A volume may name one value, or a whole object, thousands of times. Each is still copied
        // only once.
        let (mut values, mut fields) = (HashMap::new(), HashMap::new());
        let last_whole: HashMap<_, _> = parts
            .iter()
            .enumerate()
            .filter_map(|(index, part)| match part {
                Part::Object {
                    kind,
                    name,
                    keys: [],
                    ..
                } => Some(((*kind, *name), index)),
                _ => None,
            })
            .collect();
        for (index, part) in parts.into_iter().enumerate() {
            match part {
                Part::Object {
                    kind,
                    name,
                    keys,
                    optional,
                } => {
                    let optional = optional == Some(true);
                    let held = self.hold(kind, name);
                    let data = held.get(optional).await?.unwrap_or_default();
                    if last_whole.get(&(kind, name)) == Some(&index) {
                        for (key, content) in data.iter() {
                            add(key, content.0.as_slice().into(), None, None)?;
                        }
                    }
                    for item in keys {
                        match data.get(&item.key) {
                            Some(content) => {
                                let shared = values.entry((kind, name, &item.key));
                                let shared = shared
                                    .or_insert_with(|| Arc::<[u8]>::from(content.0.as_slice()));
                                add(&item.path, shared.clone(), item.mode, None)?;
                            }
                            None if optional => {}
                            None => {
                                return Err(format!(
                                    "{} references non-existent key: {}",
                                    held.key(),
                                    item.key
                                ));
                            }
                        }
                    }
                }
                Part::Downward(files) => {
                    let (pod, facts) = (&self.scope.pod, self.scope.context.facts.borrow());
                    for file in files {
                        let shared = |text: String| Arc::<[u8]>::from(text.into_bytes());
                        let content = match (&file.field_ref, &file.resource_field_ref) {
                            (Some(field), _) => match fields.entry(&field.field_path) {
                                Entry::Occupied(known) => Arc::clone(known.get()),
                                Entry::Vacant(new) => new
                                    .insert(shared(downward::metadata(pod, &field.field_path)?))
                                    .clone(),
                            },
                            (_, Some(resource)) => {
                                shared(downward::resource(pod, "", resource, &facts.allocatable)?)
                            }
                            _ => Arc::default(),
                        };
                        add(&file.path, content, file.mode, None)?;
                    }
                }
                Part::Token(wanted) => {
                    let file = folder.join(atomic::checked(&wanted.path)?);
                    let written =
                        async { files::blocking(|| std::fs::read_to_string(file)).await.ok() };
                    let (token, due) = self.tokens.get(wanted, written).await?;
                    self.renewal = Some(self.renewal.map_or(due, |other| other.min(due)));
                    // Where it is known who reads the token, no one else may.
                    let spec = self.scope.pod.spec();
                    let owner = security::sole_user(spec).map(|user| user as u32);
                    let grouped = spec
                        .security_context
                        .as_ref()
                        .is_some_and(|security| security.fs_group.is_some());
                    add(
                        &wanted.path,
                        token.as_bytes().into(),
                        (owner.is_some() || grouped).then_some(0o600),
                        owner,
                    )?;
                }
            }
        }
        Ok(payload)
    }
}
