//! Works out what a container mounts, and prepares the files on the host for that. Everything here
//! blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, Pod, Volume, VolumeMount};
use plimsoll_base::files;
use plimsoll_cri::v1::{ImageSpec, Mount, MountPropagation};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;
use plimsoll_node_volumes::{MountedVolume, ProvisionedError, SubPathError};

use super::{
    expansion::{self, Env, ExpansionError},
    host_files::HostFileError,
    hosts,
    image_volumes::VolumeImages,
};

const ETC_HOSTS: &str = "/etc/hosts";

#[derive(Debug, thiserror::Error)]
pub enum MountsError {
    #[error("cannot find volume {volume:?} to mount into container {container:?}")]
    VolumeNotFound { volume: String, container: String },
    #[error(transparent)]
    Provisioned(#[from] ProvisionedError),
    #[error(transparent)]
    SubPathExpr(#[from] ExpansionError),
    #[error(
        "failed to prepare subPath for volumeMount {volume:?} of container {container:?}: \
         {sub_path:?}: {source}"
    )]
    SubPath {
        volume: String,
        container: String,
        sub_path: String,
        source: SubPathError,
    },
    #[error(
        "failed to resolve recursive read-only mode: volume {0:?} requested recursive read-only \
         mode, but it is not supported by the runtime"
    )]
    RecursiveReadOnly(String),
    #[error(transparent)]
    HostsFile(#[from] HostFileError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the mounts of one run of a container depend on.
pub struct ContainerMounts {
    pub pod: Arc<Pod>,
    pub pod_dir: PathBuf,
    pub container: Container,
    pub attempt: u32,
    pub volume_images: VolumeImages,
    pub env: Env,
    pub pod_ips: Vec<String>,
    pub cluster_domain: String,
    /// Whether SELinux is enabled, so that the runtime must relabel what is mounted.
    pub selinux: bool,
    /// Whether the runtime can make a mount read-only together with all the mounts below it.
    pub supports_recursive_read_only: bool,
}

/// A projection, such as a ConfigMap volume, that a container mounts as a whole.
struct MountedProjection {
    container_path: PathBuf,
    host_path: PathBuf,
}

/// The copies that were made of projections' subPaths, by volume and subPath. Each takes memory, so
/// the mounts that name the same one share it.
type SubPathCopies<'a> = BTreeMap<(&'a str, PathBuf), PathBuf>;

impl ContainerMounts {
    /// Returns the mounts for the container's volumes, its `/etc/hosts` and its termination
    /// message.
    pub fn prepare(&self) -> Result<Vec<Mount>, MountsError> {
        let mut mounts = self.volume_mounts()?;
        let mounts_own_hosts = mounts.iter().any(|mount| mount.container_path == ETC_HOSTS);
        let has_network = self.pod.on_host_network() || !self.pod_ips.is_empty();
        if has_network && !mounts_own_hosts {
            mounts.push(self.hosts_file()?);
        }
        if let Some(path) = &self.container.termination_message_path
            && !path.is_empty()
        {
            mounts.push(self.termination_message_file(path)?);
        }
        Ok(mounts)
    }

    fn volume_mounts(&self) -> Result<Vec<Mount>, MountsError> {
        let volumes: BTreeMap<_, _> = items(&self.pod.spec().volumes)
            .iter()
            .map(|volume| (&volume.name, volume))
            .collect();
        let mut mounts = Vec::new();
        let mut projections = Vec::new();
        let mut copies = SubPathCopies::new();
        for (index, spec) in items(&self.container.volume_mounts).iter().enumerate() {
            let container_path = match Path::new(&spec.mount_path) {
                path if path.is_absolute() => path.to_owned(),
                _ => absolute_path(&spec.mount_path),
            };
            if let Some(image) = self.volume_images.get(&spec.name) {
                mounts.push(self.image_mount(spec, &container_path, image)?);
                continue;
            }
            let volume = self.find_volume(spec, volumes.get(&spec.name).copied())?;
            let sub_path = self.bind_sub_path(&volume, spec, index, &mut copies)?;
            if volume.is_projection && sub_path.is_none() {
                projections.push(MountedProjection {
                    container_path: container_path.clone(),
                    host_path: volume.path.clone(),
                });
            }
            let host_path = sub_path.as_ref().unwrap_or(&volume.path);
            let relabel = self.selinux && volume.supports_relabeling;
            mounts.push(Mount {
                readonly: volume.read_only || spec.read_only == Some(true),
                recursive_read_only: self.is_recursive_read_only(spec)?,
                propagation: propagation(spec).into(),
                ..mount(&container_path, host_path, relabel)
            });
        }
        create_nested_mount_points(&projections, &mounts)?;
        Ok(mounts)
    }

    /// The runtime finds an image volume's files, and keeps a subPath's links inside the image.
    fn image_mount(
        &self,
        spec: &VolumeMount,
        container_path: &Path,
        image: &ImageSpec,
    ) -> Result<Mount, MountsError> {
        let sub_path = sub_path(spec, &self.env)?.unwrap_or_default();
        let fault = Path::new(&sub_path).components().find_map(|it| match it {
            Component::RootDir => Some(SubPathError::Absolute),
            Component::ParentDir => Some(SubPathError::ParentComponent),
            _ => None,
        });
        if let Some(fault) = fault {
            return Err(self.sub_path_error(spec, sub_path, fault));
        }
        Ok(Mount {
            container_path: container_path.to_string_lossy().into(),
            image: Some(image.clone()),
            image_sub_path: sub_path,
            readonly: true,
            recursive_read_only: self.is_recursive_read_only(spec)?,
            propagation: propagation(spec).into(),
            ..Mount::default()
        })
    }

    fn sub_path_error(
        &self,
        spec: &VolumeMount,
        sub_path: String,
        source: SubPathError,
    ) -> MountsError {
        MountsError::SubPath {
            volume: spec.name.clone(),
            container: self.container.name.clone(),
            sub_path,
            source,
        }
    }

    fn find_volume(
        &self,
        spec: &VolumeMount,
        volume: Option<&Volume>,
    ) -> Result<MountedVolume, MountsError> {
        let found = match volume {
            Some(volume) => MountedVolume::find(&self.pod_dir, volume)?,
            None => None,
        };
        found.ok_or_else(|| MountsError::VolumeNotFound {
            volume: spec.name.clone(),
            container: self.container.name.clone(),
        })
    }

    /// If the mount has a subPath, binds that and returns where it is on the host.
    fn bind_sub_path<'a>(
        &self,
        volume: &MountedVolume,
        spec: &'a VolumeMount,
        index: usize,
        copies: &mut SubPathCopies<'a>,
    ) -> Result<Option<PathBuf>, MountsError> {
        let Some(sub_path) = sub_path(spec, &self.env)? else {
            return Ok(None);
        };
        // With `.` in front, `a` and `./a` are the same key.
        let key = (spec.name.as_str(), Path::new(".").join(&sub_path));
        if let Some(copy) = copies.get(&key) {
            return Ok(Some(copy.clone()));
        }
        let bound = volume.bind_sub_path(&sub_path, &self.container.name, index);
        let host_path = bound.map_err(|source| self.sub_path_error(spec, sub_path, source))?;
        if volume.is_projection {
            copies.insert(key, host_path.clone());
        }
        Ok(Some(host_path))
    }

    fn is_recursive_read_only(&self, spec: &VolumeMount) -> Result<bool, MountsError> {
        match spec.recursive_read_only.as_deref() {
            Some("Enabled") if !self.supports_recursive_read_only => {
                Err(MountsError::RecursiveReadOnly(spec.name.clone()))
            }
            Some("Enabled" | "IfPossible") => Ok(self.supports_recursive_read_only),
            _ => Ok(false),
        }
    }

    fn hosts_file(&self) -> Result<Mount, MountsError> {
        let file = self.pod_dir.join("etc-hosts");
        let content = hosts::hosts_file(&self.pod, &self.pod_ips, &self.cluster_domain)?;
        // The pod's running containers have this very file mounted. So it is written in place
        // rather than replaced, and only if it differs.
        if !fs::read(&file).is_ok_and(|old| old == content) {
            files::make_dirs(&self.pod_dir, 0o750)?;
            fs::write(&file, content)?;
            files::set_mode(&file, 0o644)?;
        }
        Ok(mount(Path::new(ETC_HOSTS), &file, self.selinux))
    }

    fn termination_message_file(&self, container_path: &str) -> io::Result<Mount> {
        let dir = self.pod_dir.join("containers").join(&self.container.name);
        files::make_dirs(&dir, 0o750)?;
        let file = dir.join(format!("{:08x}", self.attempt));
        fs::write(&file, "")?;
        files::set_mode(&file, 0o666)?;
        Ok(mount(&absolute_path(container_path), &file, self.selinux))
    }
}

/// A path from the root, without `.`, `..` or doubled slashes.
pub fn absolute_path(path: &str) -> PathBuf {
    let mut clean = PathBuf::from("/");
    for component in Path::new(path).components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}

fn mount(container_path: &Path, host_path: &Path, selinux_relabel: bool) -> Mount {
    Mount {
        container_path: container_path.to_string_lossy().into(),
        host_path: host_path.to_string_lossy().into(),
        selinux_relabel,
        ..Mount::default()
    }
}

fn propagation(spec: &VolumeMount) -> MountPropagation {
    match spec.mount_propagation.as_deref() {
        Some("HostToContainer") => MountPropagation::PropagationHostToContainer,
        Some("Bidirectional") => MountPropagation::PropagationBidirectional,
        _ => MountPropagation::PropagationPrivate,
    }
}

/// Returns the mount's `subPathExpr`, expanded, or else its `subPath`.
fn sub_path(spec: &VolumeMount, env: &Env) -> Result<Option<String>, ExpansionError> {
    match spec.sub_path_expr.as_deref() {
        None | Some("") => Ok(spec.sub_path.clone().filter(|path| !path.is_empty())),
        // A variable that expanded to nothing would silently mount more of the volume than was
        // meant.
        Some(template) => expansion::expand_strictly(template, env).map(Some),
    }
}

/// Creates the mount points of the mounts that lie inside a projection. The runtime can't, since it
/// has mounted the projection read-only by then.
fn create_nested_mount_points(
    projections: &[MountedProjection],
    mounts: &[Mount],
) -> io::Result<()> {
    // A container may have tens of thousands of mounts. In sorted order, those below a path come
    // straight after it.
    let by_path: BTreeMap<_, _> = mounts
        .iter()
        .map(|mount| (Path::new(&mount.container_path), mount))
        .collect();
    for projection in projections {
        let outer = projection.container_path.as_path();
        for (path, mount) in by_path.range::<&Path, _>(outer..) {
            let Ok(inside) = path.strip_prefix(outer) else {
                break;
            };
            let inside = inside.to_str().unwrap_or_default();
            if !inside.is_empty() && !inside.contains("..") {
                create_mount_point(&projection.host_path.join(inside), mount)?;
            }
        }
    }
    Ok(())
}

/// Creates a file or a directory at `point`, whichever `mount` needs.
fn create_mount_point(point: &Path, mount: &Mount) -> io::Result<()> {
    if point.exists() {
        return Ok(());
    }
    if let Some(parent) = point.parent() {
        files::make_dirs(parent, 0o755)?;
    }
    match fs::metadata(&mount.host_path) {
        Ok(source) if !source.is_dir() => fs::write(point, ""),
        _ => files::make_dirs(point, 0o755),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In quadratic time, this would take minutes.
    #[test]
    fn among_thousands_of_mounts_only_a_nested_one_gets_a_mount_point() {
        let dir = tempfile::tempdir().unwrap();
        let outer = Vec::from_iter((0..30_000).map(|index| MountedProjection {
            container_path: format!("/m{index}").into(),
            host_path: dir.path().to_owned(),
        }));
        let mounts: Vec<_> = outer
            .iter()
            .map(|projection| projection.container_path.as_path())
            .chain(["/m1-beside", "/m1/in/side"].map(Path::new))
            .map(|path| mount(path, dir.path(), false))
            .collect();
        create_nested_mount_points(&outer, &mounts).unwrap();
        assert_eq!(files::names(dir.path()), ["in"]);
        assert!(dir.path().join("in/side").is_dir());
    }

    #[test]
    fn an_image_volumes_sub_path_reaches_the_runtime_unless_it_leads_out() {
        let mounts_with = |value: &str| {
            let mount = serde_json::json!({"name": "v", "mountPath": "m", "subPathExpr": "$(A)"});
            let container = serde_json::json!({"volumeMounts": [mount]});
            let mounts = ContainerMounts {
                pod: Arc::default(),
                pod_dir: "/nonexistent".into(),
                container: serde_json::from_value(container).unwrap(),
                attempt: 0,
                volume_images: [("v".into(), ImageSpec::default())].into(),
                env: Env::from_iter([("A".into(), value.into())]),
                pod_ips: Vec::new(),
                cluster_domain: String::new(),
                selinux: false,
                supports_recursive_read_only: false,
            };
            mounts.volume_mounts()
        };
        let expected = Mount {
            container_path: "/m".into(),
            image: Some(ImageSpec::default()),
            image_sub_path: "a/b".into(),
            readonly: true,
            ..Mount::default()
        };
        assert_eq!(mounts_with("a/b").unwrap(), [expected]);
        assert!(mounts_with("/a").is_err() && mounts_with("a/../..").is_err());
    }

    #[test]
    fn a_path_is_made_absolute_and_plain() {
        for path in ["tmp/said", "/dev/../tmp//said/", "../tmp/./said"] {
            assert_eq!(absolute_path(path).to_str(), Some("/tmp/said"));
        }
    }
}
