//! Reduces the four kinds of projection to one form: a list of parts, each of which gives files.

use k8s_openapi::api::core::v1::{
    ClusterTrustBundleProjection, DownwardAPIVolumeFile, KeyToPath, PodCertificateProjection,
    ServiceAccountTokenProjection, Volume, VolumeProjection,
};
use plimsoll_model::items;
use plimsoll_node_objects::ObjectKind;

/// What one volume is made from.
#[derive(Default)]
pub struct Projection<'a> {
    /// Where two parts give a file at the same path, the later one wins.
    pub parts: Vec<ProjectionPart<'a>>,
    pub default_mode: Option<i32>,
}

pub enum ProjectionPart<'a> {
    Object(ObjectProjection<'a>),
    DownwardApi(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
    TrustBundle(&'a ClusterTrustBundleProjection),
    PodCertificate(&'a PodCertificateProjection),
}

/// Files from a ConfigMap or a Secret.
pub struct ObjectProjection<'a> {
    pub kind: ObjectKind,
    pub name: &'a str,
    /// The keys to project. If there are none, each key of the object becomes a file.
    pub items: &'a [KeyToPath],
    pub optional: bool,
}

impl<'a> Projection<'a> {
    /// A volume that isn't a projection has no parts.
    pub fn of(volume: &'a Volume) -> Self {
        if let Some(map) = &volume.config_map {
            let part =
                ProjectionPart::object(ObjectKind::ConfigMap, &map.name, &map.items, map.optional);
            Self::new(vec![part], map.default_mode)
        } else if let Some(secret) = &volume.secret {
            let name = secret.secret_name.as_deref().unwrap_or_default();
            let part =
                ProjectionPart::object(ObjectKind::Secret, name, &secret.items, secret.optional);
            Self::new(vec![part], secret.default_mode)
        } else if let Some(downward) = &volume.downward_api {
            let part = ProjectionPart::DownwardApi(items(&downward.items));
            Self::new(vec![part], downward.default_mode)
        } else if let Some(projected) = &volume.projected {
            let mut all = Self::new(Vec::new(), projected.default_mode);
            for source in items(&projected.sources) {
                all.add_projected(source);
            }
            all
        } else {
            Self::default()
        }
    }

    fn new(parts: Vec<ProjectionPart<'a>>, default_mode: Option<i32>) -> Self {
        Self {
            parts,
            default_mode,
        }
    }

    fn add_projected(&mut self, source: &'a VolumeProjection) {
        if let Some(map) = &source.config_map {
            let part =
                ProjectionPart::object(ObjectKind::ConfigMap, &map.name, &map.items, map.optional);
            self.parts.push(part);
        }
        if let Some(secret) = &source.secret {
            let name = &secret.name;
            let part =
                ProjectionPart::object(ObjectKind::Secret, name, &secret.items, secret.optional);
            self.parts.push(part);
        }
        if let Some(downward) = &source.downward_api {
            self.parts
                .push(ProjectionPart::DownwardApi(items(&downward.items)));
        }
        if let Some(token) = &source.service_account_token {
            self.parts.push(ProjectionPart::Token(token));
        }
        if let Some(bundle) = &source.cluster_trust_bundle {
            self.parts.push(ProjectionPart::TrustBundle(bundle));
        }
        if let Some(certificate) = &source.pod_certificate {
            self.parts.push(ProjectionPart::PodCertificate(certificate));
        }
    }
}

impl<'a> ProjectionPart<'a> {
    fn object(
        kind: ObjectKind,
        name: &'a str,
        keys: &'a Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Self {
        Self::Object(ObjectProjection {
            kind,
            name,
            items: items(keys),
            optional: optional == Some(true),
        })
    }
}
