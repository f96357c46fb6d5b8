//! What is mounted in a container, and the files on the host that this takes. It blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{Container, VolumeMount};
use plimsoll_cri::v1::{Mount, MountPropagation};
use plimsoll_model::items;

use super::{env::Env, expansion, hosts};
use crate::{
    context::Scope,
    files,
    manifest::Manifest,
    volumes::{
        self,
        persistent::{self, Bound},
    },
};

const HOSTS: &str = "/etc/hosts";

pub struct Inputs<'a> {
    pub container: &'a Container,
    pub attempt: u32,
    pub env: &'a Env,
    pub pod_ips: &'a [String],
    /// Whether the runtime can make a mount read-only with all that is mounted below it.
    pub recursive_read_only: bool,
}

pub fn prepare(scope: &Scope, inputs: &Inputs) -> io::Result<Vec<Mount>> {
    let (pod, container) = (&scope.pod, inputs.container);
    let folder = scope.context.paths.pod(&pod.uid());
    let relabel = scope.context.facts.borrow().selinux;
    let mut mounts = Vec::new();
    let mut projections = Vec::new();
    let by_name: BTreeMap<_, _> = items(&pod.spec().volumes)
        .iter()
        .map(|volume| (&volume.name, volume))
        .collect();
    // A projection's subPath is a copy in memory, so the mounts that name the same one share it.
    let mut copies = BTreeMap::new();
    for (index, wanted) in items(&container.volume_mounts).iter().enumerate() {
        let volume = by_name.get(&wanted.name).copied();
        let bound = volume
            .filter(|volume| persistent::is_claim(volume))
            .and_then(|it| Bound::read(&folder, &it.name));
        let source = bound
            .as_ref()
            .map(|bound| bound.source(&folder))
            .or_else(|| volumes::path(&folder, volume?));
        let Some((volume, mut source)) = volume.zip(source) else {
            return Err(io::Error::other(format!(
                "cannot find volume {:?} to mount into container {:?}",
                wanted.name, container.name
            )));
        };
        bound.as_ref().map_or(Ok(()), Bound::check_not_lost)?;
        let (at, projection) = (
            Path::new("/").join(&wanted.mount_path),
            volumes::is_projection(volume),
        );
        if let Some(inner) = sub_path(wanted, inputs.env).map_err(io::Error::other)? {
            // kubelet looks for a claim's subPaths under the name of its PersistentVolume.
            let name = bound.as_ref().map_or(&wanted.name, |bound| &bound.name);
            let target = folder
                .join("volume-subpaths")
                .join(name)
                .join(&container.name)
                .join(index.to_string());
            let bind = if projection {
                volumes::snapshot::bind
            } else {
                volumes::sub_path::bind
            };
            let key = (&wanted.name, Path::new(".").join(&inner));
            let first = if projection {
                copies.entry(key).or_insert_with(|| target.clone())
            } else {
                &target
            };
            if *first == target {
                bind(&source, &inner, &target).map_err(|cause| {
                    let what = format!(
                        "volumeMount {:?} of container {:?}",
                        wanted.name, container.name
                    );
                    io::Error::other(format!(
                        "failed to prepare subPath for {what}: {inner:?}: {cause}"
                    ))
                })?;
            }
            source = first.clone();
        } else if projection {
            projections.push((at.clone(), source.clone()));
        }
        let recursive = wanted.recursive_read_only.as_deref();
        if recursive == Some("Enabled") && !inputs.recursive_read_only {
            let cause =
                "requested recursive read-only mode, but it is not supported by the runtime";
            return Err(io::Error::other(format!(
                "volume {:?} {cause}",
                wanted.name
            )));
        }
        let propagation = match wanted.mount_propagation.as_deref() {
            Some("HostToContainer") => MountPropagation::PropagationHostToContainer,
            Some("Bidirectional") => MountPropagation::PropagationBidirectional,
            _ => MountPropagation::PropagationPrivate,
        };
        mounts.push(Mount {
            readonly: projection
                || persistent::is_read_only(volume)
                || wanted.read_only == Some(true),
            recursive_read_only: inputs.recursive_read_only
                && matches!(recursive, Some("Enabled" | "IfPossible")),
            propagation: propagation.into(),
            ..mount(
                &at,
                &source,
                relabel && volume.host_path.is_none() && bound.as_ref().is_none_or(Bound::is_local),
            )
        });
    }
    make_mount_points(&projections, &mounts)?;

    if mounts.iter().all(|mount| mount.container_path != HOSTS)
        && (pod.on_host_network() || !inputs.pod_ips.is_empty())
    {
        let file = folder.join("etc-hosts");
        let text = hosts::file(pod, inputs.pod_ips, &scope.context.settings.cluster_domain)?;
        // Running containers have this very file mounted, so it is written in place, and only if it
        // differs.
        if !fs::read(&file).is_ok_and(|old| old == text) {
            files::make_dirs(&folder, 0o750)?;
            fs::write(&file, text)?;
            files::set_mode(&file, 0o644)?;
        }
        mounts.push(mount(Path::new(HOSTS), &file, relabel));
    }
    if let Some(at) = container
        .termination_message_path
        .as_deref()
        .filter(|path| !path.is_empty())
    {
        let parent = folder.join("containers").join(&container.name);
        files::make_dirs(&parent, 0o750)?;
        let file = parent.join(format!("{:08x}", inputs.attempt));
        fs::write(&file, "")?;
        files::set_mode(&file, 0o666)?;
        mounts.push(mount(&Path::new("/").join(at), &file, relabel));
    }
    Ok(mounts)
}

fn mount(at: &Path, source: &Path, selinux_relabel: bool) -> Mount {
    let [container_path, host_path] = [at, source].map(|path| path.to_string_lossy().into());
    Mount {
        container_path,
        host_path,
        selinux_relabel,
        ..Mount::default()
    }
}

fn sub_path(mount: &VolumeMount, env: &Env) -> Result<Option<String>, String> {
    let Some(template) = mount
        .sub_path_expr
        .as_deref()
        .filter(|template| !template.is_empty())
    else {
        return Ok(mount.sub_path.clone().filter(|path| !path.is_empty()));
    };
    // An empty part would silently mount more of the volume than was meant.
    expansion::expand_strictly(template, env).map(Some)
}

/// The runtime can't make a mount point inside a read-only volume, so we do.
fn make_mount_points(projections: &[(PathBuf, PathBuf)], mounts: &[Mount]) -> io::Result<()> {
    // In this order, the mounts below a path come straight after it. A container may have tens of
    // thousands.
    let by_path: BTreeMap<_, _> = mounts
        .iter()
        .map(|mount| (Path::new(&mount.container_path), mount))
        .collect();
    let nested = projections.iter().flat_map(|(at, folder)| {
        let below = by_path
            .range::<&Path, _>(at.as_path()..)
            .take_while(move |(path, _)| path.starts_with(at));
        below.map(move |(_, mount)| (at, folder, mount))
    });
    for (at, folder, mount) in nested {
        let inside = Path::new(&mount.container_path)
            .strip_prefix(at)
            .ok()
            .and_then(Path::to_str);
        let Some(inside) = inside.filter(|inside| !inside.is_empty() && !inside.contains(".."))
        else {
            continue;
        };
        let point = folder.join(inside);
        if point.exists() {
            continue;
        }
        files::make_dirs(point.parent().unwrap_or(folder), 0o755)?;
        match fs::metadata(&mount.host_path) {
            Ok(source) if !source.is_dir() => fs::write(&point, "")?,
            _ => files::make_dirs(&point, 0o755)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In quadratic time, this would take minutes.
    #[test]
    fn among_thousands_of_mounts_only_a_nested_one_gets_a_mount_point() {
        let folder = tempfile::tempdir().unwrap();
        let outer = Vec::from_iter(
            (0..30_000).map(|index| (format!("/m{index}").into(), folder.path().to_owned())),
        );
        let inner = ["/m1-beside", "/m1/in/side"].map(Path::new);
        let paths = outer
            .iter()
            .map(|(at, _): &(PathBuf, _)| at.as_path())
            .chain(inner);
        make_mount_points(
            &outer,
            &Vec::from_iter(paths.map(|at| mount(at, folder.path(), false))),
        )
        .unwrap();
        assert_eq!(files::names(folder.path()), ["in"]);
        assert!(folder.path().join("in/side").is_dir());
    }
}
