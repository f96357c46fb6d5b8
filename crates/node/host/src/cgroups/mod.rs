//! The cgroup manager: creates, limits and removes the cgroups of pods and of their QoS classes, on
//! cgroup v1 or v2, with or without systemd.

mod hierarchy;
mod limits;
mod names;
mod removal;
mod slices;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_base::Backoff;
use plimsoll_base::task::blocking;
use plimsoll_model::{CgroupDriver, Qos, Uid};

use crate::Error;
use crate::files;
use hierarchy::Hierarchy;
pub use limits::CgroupLimits;
use names::{CgroupNames, CgroupPath};
use slices::SystemdSlices;

const QOS_CLASSES: [Qos; 3] = [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort];

/// The host's cgroup version. A hybrid host counts as v1.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Version {
    V1,
    V2,
}

/// Manages `kubepods` and the cgroups below it. Clones are cheap, and share one connection to
/// systemd.
#[derive(Clone)]
pub struct CgroupManager {
    names: CgroupNames,
    hierarchy: Arc<Hierarchy>,
    /// Set under the systemd driver.
    slices: Option<Arc<SystemdSlices>>,
}

impl CgroupManager {
    /// Finds the host's cgroups, and changes nothing. With either driver, `cgroup_root` is a path
    /// such as `/`.
    pub async fn open(driver: CgroupDriver, cgroup_root: &str) -> Result<Self, Error> {
        let names = CgroupNames::new(driver, cgroup_root)?;
        let hierarchy = Arc::new(blocking(Hierarchy::find).await?);
        let slices = match driver {
            CgroupDriver::Cgroupfs => None,
            CgroupDriver::Systemd if Path::new("/run/systemd/system").is_dir() => {
                Some(Arc::default())
            }
            CgroupDriver::Systemd => return Err(Error::NoSystemd),
        };
        Ok(Self {
            names,
            hierarchy,
            slices,
        })
    }

    pub fn version(&self) -> Version {
        self.hierarchy.version
    }

    /// Creates `kubepods` with these limits, and the QoS cgroups in it. It is safe to repeat while
    /// pods run.
    pub async fn create_qos_cgroups(&self, limits: &CgroupLimits) -> Result<(), Error> {
        let [all, burstable, best_effort] = QOS_CLASSES.map(|qos| self.names.qos_class(qos));
        if self.slices.is_none() {
            let hierarchy = self.hierarchy.clone();
            let group = all.clone();
            blocking(move || hierarchy.delegate(&group)).await?;
        }
        // A host that lacks a controller still gets its cgroups, and the limits that it can
        // enforce.
        let limited = self.set(&all, limits).await;
        self.set(&best_effort, &CgroupLimits::default()).await?;
        // An existing cgroup keeps its shares, for the pods that are already running, until the
        // agent has added up their requests again.
        if !self.hierarchy.exists(&burstable) {
            self.set(&burstable, &CgroupLimits::default()).await?;
        }
        limited?;
        match &self.slices {
            Some(slices) if self.hierarchy.offers_cpuset(&CgroupPath::root()) => {
                self.enable_cpuset(slices, &best_effort).await
            }
            _ => Ok(()),
        }
    }

    /// systemd disables the controllers that no unit needs, and applies changes in its own time. So
    /// this asks for cpuset repeatedly, until the cgroup has it.
    async fn enable_cpuset(&self, slices: &SystemdSlices, group: &CgroupPath) -> Result<(), Error> {
        let mut backoff =
            Backoff::without_jitter(Duration::from_millis(10), Duration::from_secs(2));
        for _ in 0..8 {
            slices.ask_for_cpuset(group).await?;
            if self.hierarchy.offers_cpuset(group) {
                return Ok(());
            }
            backoff.wait().await;
        }
        Err(Error::NoController {
            controller: "cpuset",
            group: group.to_string(),
        })
    }

    /// Sets the CPU shares of the Burstable cgroup, which should be the sum of its pods' CPU
    /// requests.
    pub async fn set_burstable_shares(&self, cpu_shares: u64) -> Result<(), Error> {
        let limits = CgroupLimits {
            cpu_shares,
            ..CgroupLimits::default()
        };
        self.set(&self.names.qos_class(Qos::Burstable), &limits)
            .await
    }

    /// The path of a pod's cgroup, as CRI's `cgroup_parent` takes it.
    pub fn pod_cgroup_parent(&self, qos: Qos, uid: &Uid) -> String {
        self.names.pod(qos, uid).to_string()
    }

    /// The path of the cgroup that holds the pods of a QoS class. For Guaranteed it is `kubepods`,
    /// which holds all pods.
    pub fn qos_cgroup(&self, qos: Qos) -> String {
        self.names.qos_class(qos).to_string()
    }

    /// The mount point of the hierarchy that has a controller's files.
    pub fn mount(&self, controller: &'static str) -> Result<PathBuf, Error> {
        self.hierarchy.folder(controller, &CgroupPath::root())
    }

    /// Creates a pod's cgroup, or changes its limits.
    pub async fn set_pod(&self, qos: Qos, uid: &Uid, limits: &CgroupLimits) -> Result<(), Error> {
        self.set(&self.pod(qos, uid)?, limits).await
    }

    /// Limits a pod's huge pages, in bytes for each page size. systemd doesn't manage this
    /// controller, so the files are written under either driver.
    pub async fn set_huge_page_limits(
        &self,
        qos: Qos,
        uid: &Uid,
        limits: Vec<(String, u64)>,
    ) -> Result<(), Error> {
        let hierarchy = self.hierarchy.clone();
        let group = self.pod(qos, uid)?;
        if limits.is_empty() {
            return Ok(());
        }
        blocking(move || {
            limits
                .iter()
                .try_for_each(|(size, bytes)| hierarchy.limit_huge_pages(&group, size, *bytes))
        })
        .await
    }

    /// Kills the processes that are left in a pod's cgroup, and removes it. A missing cgroup is no
    /// error.
    pub async fn remove_pod(&self, qos: Qos, uid: &Uid) -> Result<(), Error> {
        let group = self.pod(qos, uid)?;
        let folders = self.hierarchy.folders(&group);
        if let Some(slices) = &self.slices {
            // Left to itself, systemd would send SIGTERM and wait.
            let folders = folders.clone();
            blocking(move || {
                for folder in &folders {
                    removal::kill(folder);
                }
            })
            .await;
            slices.stop(&group).await?;
        }
        removal::remove(folders).await
    }

    /// Lists every pod that has a cgroup in at least one hierarchy.
    pub fn pods(&self) -> Vec<(Qos, Uid)> {
        let of_class = |qos| {
            let children = self
                .hierarchy
                .folders(&self.names.qos_class(qos))
                .into_iter()
                .flat_map(files::folders);
            let uids: BTreeSet<_> = children
                .filter_map(|child| self.names.uid(qos, &child))
                .collect();
            uids.into_iter().map(move |uid| (qos, uid))
        };
        QOS_CLASSES.into_iter().flat_map(of_class).collect()
    }

    fn pod(&self, qos: Qos, uid: &Uid) -> Result<CgroupPath, Error> {
        if uid.is_plain() {
            Ok(self.names.pod(qos, uid))
        } else {
            Err(Error::Name(uid.to_string()))
        }
    }

    /// Creates a cgroup or updates its limits. Under systemd the limits are set twice: as
    /// properties, which survive a reload, and in the files, because systemd hides the kernel's
    /// refusals.
    async fn set(&self, group: &CgroupPath, limits: &CgroupLimits) -> Result<(), Error> {
        let properties = || limits.properties(self.version());
        match &self.slices {
            Some(slices) if self.hierarchy.exists(group) => {
                slices.update(group, properties()).await?
            }
            Some(slices) => slices.start(group, properties()).await?,
            None => {}
        }
        let hierarchy = self.hierarchy.clone();
        let group = group.clone();
        let limits = *limits;
        let is_cgroupfs = self.slices.is_none();
        blocking(move || {
            let new = is_cgroupfs && hierarchy.create(&group)?;
            hierarchy.write(&group, &limits, new)
        })
        .await
    }
}
