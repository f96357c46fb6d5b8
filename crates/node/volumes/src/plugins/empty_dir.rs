//! `emptyDir`: a directory that starts empty and ends with the pod. It is on disk, in memory or in
//! huge pages.

use std::{io, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, PodSpec};
use plimsoll_base::task::blocking;
use plimsoll_model::{Quantity, requests::pod_requests};
use plimsoll_node_pod::PodExt;

use crate::{
    fs::{mounts, volume_dir},
    host::VolumeHost,
    layout,
    plugin::{MountRequest, VolumePlugin},
};

#[derive(Debug, thiserror::Error)]
pub enum EmptyDirError {
    #[error("the medium HugePages{suffix} needs a container that requests such pages")]
    HugePagesNotRequested { suffix: String },
    #[error("the pod requests huge pages of several sizes, so the medium must name one")]
    AmbiguousPageSize,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The supported values of `emptyDir.medium`.
enum Medium<'a> {
    Disk,
    Memory,
    /// `suffix` is empty, or names a page size as in `-2Mi`.
    HugePages {
        suffix: &'a str,
    },
}

impl<'a> Medium<'a> {
    /// Returns `None` for an unknown medium. A pod that has one is refused.
    fn parse(medium: &'a str) -> Option<Self> {
        match medium {
            "" => Some(Self::Disk),
            "Memory" => Some(Self::Memory),
            other => Some(Self::HugePages {
                suffix: other.strip_prefix("HugePages")?,
            }),
        }
    }
}

/// Whether `medium` is a supported value of `emptyDir.medium`.
pub fn is_known_medium(medium: &str) -> bool {
    Medium::parse(medium).is_some()
}

pub struct EmptyDirPlugin {
    host: Arc<VolumeHost>,
}

impl EmptyDirPlugin {
    pub fn new(host: &Arc<VolumeHost>) -> Self {
        Self { host: host.clone() }
    }
}

impl VolumePlugin for EmptyDirPlugin {
    type Source = EmptyDirVolumeSource;
    type Error = EmptyDirError;

    async fn set_up(
        &self,
        source: &EmptyDirVolumeSource,
        request: MountRequest<'_>,
    ) -> Result<(), EmptyDirError> {
        let group = request.fs_group();
        let MountRequest { pod, path, .. } = request;
        match Medium::parse(source.medium.as_deref().unwrap_or_default()) {
            Some(Medium::Disk) | None => {
                blocking(move || volume_dir::create_on_disk(&path, group)).await?;
            }
            Some(Medium::Memory) => {
                let max_size = self.host.max_tmpfs_size(pod);
                let size = size_limit(source).map_or(max_size, |limit| limit.min(max_size));
                blocking(move || volume_dir::mount_tmpfs(&path, size, group)).await?;
            }
            Some(Medium::HugePages { suffix }) => {
                let page = page_size(pod.spec(), suffix)?;
                blocking(move || volume_dir::mount_hugetlbfs(&path, page, group)).await?;
            }
        }
        Ok(())
    }

    async fn tear_down(&self, pod_dir: &Path) -> io::Result<()> {
        mounts::remove_async(vec![layout::plugin_dir(pod_dir, layout::EMPTY_DIR)]).await
    }
}

fn size_limit(source: &EmptyDirVolumeSource) -> Option<i64> {
    let limit = Quantity::of(source.size_limit.as_ref()?).value();
    (limit > 0).then_some(limit)
}

/// Returns the page size in bytes that the medium `HugePages{suffix}` means. The pod must request
/// pages of that size and, if the medium names none, of no other.
fn page_size(spec: &PodSpec, suffix: &str) -> Result<i64, EmptyDirError> {
    let bytes = |suffix: &str| Some(suffix.strip_prefix('-')?.parse::<Quantity>().ok()?.value());
    let sizes: Vec<_> = pod_requests(spec)
        .iter()
        .filter(|(_, amount)| *amount > 0)
        .filter_map(|(resource, _)| bytes(resource.strip_prefix("hugepages")?))
        .filter(|size| suffix.is_empty() || bytes(suffix) == Some(*size))
        .collect();
    match sizes[..] {
        [size] => Ok(size),
        [] => Err(EmptyDirError::HugePagesNotRequested {
            suffix: suffix.into(),
        }),
        _ => Err(EmptyDirError::AmbiguousPageSize),
    }
}
