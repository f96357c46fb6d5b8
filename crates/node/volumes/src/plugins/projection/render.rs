//! Computes the files of a projection from its objects, its credentials and the pod's own fields.
//!
//! A volume may name one large value, or one whole object, thousands of times. Each is still copied
//! only once, so that such a pod can't exhaust the agent's memory.

use std::{collections::HashMap, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::{
    ClusterTrustBundleProjection, DownwardAPIVolumeFile, Pod, PodCertificateProjection, PodSpec,
    ServiceAccountTokenProjection,
};
use plimsoll_model::requests::containers;
use plimsoll_node_objects::{
    CredentialBundle, ObjectError, ObjectKey, ObjectKind, PodCertificateError, TRUST_ANCHORS,
};
use plimsoll_node_pod::{
    PodExt,
    downward::{self, DownwardError},
};

use super::parts::{ObjectProjection, Projection, ProjectionPart};
use crate::{
    fs::atomic_writer::{self, File, PathError, Payload},
    host::VolumeHost,
    plugin::MountRequest,
    pod_sources::PodSources,
    tokens::TokenError,
};

const DEFAULT_MODE: i32 = 0o644;

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(transparent)]
    Object(#[from] ObjectError),
    #[error("configmap references non-existent config key: {0}")]
    MissingConfigMapKey(String),
    #[error("references non-existent secret key: {0}")]
    MissingSecretKey(String),
    #[error(transparent)]
    Downward(#[from] DownwardError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("a clusterTrustBundle with no labelSelector selects nothing: {{}} selects all")]
    NoTrustBundleSelector,
    #[error(transparent)]
    PodCertificate(#[from] PodCertificateError),
    #[error(transparent)]
    Path(#[from] PathError),
}

/// Returns the files that the volume should have now. It waits for the volume's sources.
pub async fn render(
    request: &mut MountRequest<'_>,
    host: &VolumeHost,
) -> Result<Payload, RenderError> {
    let Projection {
        parts,
        default_mode,
    } = Projection::of(request.volume);
    // Of the parts that project all keys of one object, the last overwrites what the others gave.
    let mut last_with_all_keys = HashMap::new();
    for (index, part) in parts.iter().enumerate() {
        if let ProjectionPart::Object(object) = part
            && object.items.is_empty()
        {
            last_with_all_keys.insert((object.kind, object.name), index);
        }
    }
    let mut renderer = Renderer {
        pod: request.pod,
        common_user: common_user(request.pod.spec()).map(|user| user as u32),
        has_fs_group: request.fs_group().is_some(),
        sources: request.sources,
        default_mode: default_mode.unwrap_or(DEFAULT_MODE),
        payload: Payload::new(),
        object_values: HashMap::new(),
        field_values: HashMap::new(),
        trust_anchors: HashMap::new(),
    };
    for (index, part) in parts.iter().enumerate() {
        match part {
            ProjectionPart::Object(object) => {
                let all_keys = last_with_all_keys.get(&(object.kind, object.name)) == Some(&index);
                renderer.add_object(object, all_keys).await?;
            }
            ProjectionPart::DownwardApi(files) => renderer.add_downward_api(files, host)?,
            ProjectionPart::Token(token) => renderer.add_token(token, &request.path).await?,
            ProjectionPart::TrustBundle(bundle) => renderer.add_trust_bundle(bundle).await?,
            ProjectionPart::PodCertificate(paths) => {
                match renderer
                    .sources
                    .certificate(&request.volume.name, index)
                    .await
                {
                    Ok(bundle) => renderer.add_pod_certificate(paths, &bundle)?,
                    Err(error) => {
                        renderer
                            .keep_pod_certificate(paths, &request.path, error)
                            .await?
                    }
                }
            }
        }
    }
    Ok(renderer.payload)
}

struct Renderer<'a> {
    pod: &'a Pod,
    common_user: Option<u32>,
    has_fs_group: bool,
    sources: &'a mut PodSources,
    default_mode: i32,
    payload: Payload,
    /// The values that have been copied, by the object's kind and name and by key.
    object_values: HashMap<(ObjectKind, &'a str, &'a str), Arc<[u8]>>,
    /// The pod's fields that have been formatted, by `fieldPath`.
    field_values: HashMap<&'a str, Arc<[u8]>>,
    /// The trust bundles that have been copied.
    trust_anchors: HashMap<ObjectKey, Arc<[u8]>>,
}

impl<'a> Renderer<'a> {
    /// Adds a file for each of the part's items or, with `all_keys`, for each key of the object.
    async fn add_object(
        &mut self,
        part: &ObjectProjection<'a>,
        all_keys: bool,
    ) -> Result<(), RenderError> {
        let object = ObjectKey::new(part.kind, self.pod.namespace(), part.name);
        let data = self.sources.object(object).get(part.optional).await?;
        let data = data.unwrap_or_default();
        if all_keys {
            for (key, value) in data.iter() {
                self.add_file(key, value.0.as_slice().into(), None, None)?;
            }
        }
        for item in part.items {
            let Some(value) = data.get(&item.key) else {
                if part.optional {
                    continue;
                }
                let key = item.key.clone();
                return Err(match part.kind {
                    ObjectKind::Secret => RenderError::MissingSecretKey(key),
                    _ => RenderError::MissingConfigMapKey(key),
                });
            };
            let content = self
                .object_values
                .entry((part.kind, part.name, &item.key))
                .or_insert_with(|| value.0.as_slice().into())
                .clone();
            self.add_file(&item.path, content, item.mode, None)?;
        }
        Ok(())
    }

    fn add_downward_api(
        &mut self,
        files: &'a [DownwardAPIVolumeFile],
        host: &VolumeHost,
    ) -> Result<(), RenderError> {
        let allocatable = (host.allocatable)();
        for file in files {
            let content = if let Some(selector) = &file.field_ref {
                self.field_value(&selector.field_path)?
            } else if let Some(selector) = &file.resource_field_ref {
                let value = downward::resource(self.pod, "", selector, &allocatable)?;
                value.into_bytes().into()
            } else {
                Arc::default()
            };
            self.add_file(&file.path, content, file.mode, None)?;
        }
        Ok(())
    }

    fn field_value(&mut self, path: &'a str) -> Result<Arc<[u8]>, DownwardError> {
        if let Some(value) = self.field_values.get(path) {
            return Ok(value.clone());
        }
        let value: Arc<[u8]> = downward::metadata(self.pod, path)?.into_bytes().into();
        self.field_values.insert(path, value.clone());
        Ok(value)
    }

    async fn add_token(
        &mut self,
        projection: &ServiceAccountTokenProjection,
        volume_dir: &Path,
    ) -> Result<(), RenderError> {
        let file = volume_dir.join(atomic_writer::validate_path(&projection.path)?);
        let token = self.sources.tokens.get(self.pod, projection, file).await?;
        Ok(self.add_credential(&projection.path, token.as_bytes().into())?)
    }

    /// An optional source that selects nothing gives an empty file.
    async fn add_trust_bundle(
        &mut self,
        projection: &ClusterTrustBundleProjection,
    ) -> Result<(), RenderError> {
        let optional = projection.optional == Some(true);
        let content = match ObjectKey::of_trust_bundles(projection) {
            Some(key) => {
                let data = self.sources.object(key.clone()).get(optional).await?;
                let anchors = data.as_ref().and_then(|data| data.get(TRUST_ANCHORS));
                let copy = || anchors.map_or(Arc::default(), |pem| pem.0.as_slice().into());
                self.trust_anchors.entry(key).or_insert_with(copy).clone()
            }
            None if optional => Arc::default(),
            None => return Err(RenderError::NoTrustBundleSelector),
        };
        Ok(self.add_credential(&projection.path, content)?)
    }

    fn add_pod_certificate(
        &mut self,
        paths: &PodCertificateProjection,
        CredentialBundle { key, chain }: &CredentialBundle,
    ) -> Result<(), PathError> {
        for (path, content) in [
            (&paths.credential_bundle_path, &format!("{key}{chain}")),
            (&paths.key_path, key),
            (&paths.certificate_chain_path, chain),
        ] {
            if let Some(path) = path {
                self.add_credential(path, content.as_bytes().into())?;
            }
        }
        Ok(())
    }

    /// After a restart the agent has no certificate until the signer answers. The files from before
    /// then stay, so that the volume's other files can be updated. Without them it fails with `cause`.
    async fn keep_pod_certificate(
        &mut self,
        paths: &PodCertificateProjection,
        volume_dir: &Path,
        cause: PodCertificateError,
    ) -> Result<(), RenderError> {
        let all = [
            &paths.credential_bundle_path,
            &paths.key_path,
            &paths.certificate_chain_path,
        ];
        for path in all.into_iter().flatten() {
            let file = volume_dir.join(atomic_writer::validate_path(path)?);
            let content = tokio::fs::read(file).await.map_err(|_| cause.clone())?;
            self.add_credential(path, content.into())?;
        }
        Ok(())
    }

    /// Adds a file that no one else may read, if the user or the group that reads it is known.
    fn add_credential(&mut self, path: &str, content: Arc<[u8]>) -> Result<(), PathError> {
        let mode = (self.common_user.is_some() || self.has_fs_group).then_some(0o600);
        self.add_file(path, content, mode, self.common_user)
    }

    fn add_file(
        &mut self,
        path: &str,
        content: Arc<[u8]>,
        mode: Option<i32>,
        owner: Option<u32>,
    ) -> Result<(), PathError> {
        let file = File {
            content,
            mode: mode.unwrap_or(self.default_mode) as u32,
            owner,
        };
        self.payload
            .insert(atomic_writer::validate_path(path)?, file);
        Ok(())
    }
}

/// Returns the `runAsUser` of the pod's containers, if they all have the same one.
fn common_user(spec: &PodSpec) -> Option<i64> {
    let of_pod = spec
        .security_context
        .as_ref()
        .and_then(|security| security.run_as_user);
    let mut users = containers(spec).map(|container| {
        let security = container.security_context.as_ref();
        security
            .and_then(|security| security.run_as_user)
            .or(of_pod)
    });
    let first = users.next()??;
    users.all(|user| user == Some(first)).then_some(first)
}
