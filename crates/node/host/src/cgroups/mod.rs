//! The cgroups of pods and of their QoS classes, on cgroup v1 or v2, with or without systemd.

mod hierarchy;
mod limits;
mod names;
mod removal;
mod slices;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{Qos, Uid};

use crate::Error;
use crate::files::{self, blocking};
use hierarchy::Hierarchy;
pub use limits::CgroupLimits;
use names::{Group, Names};
use slices::Slices;

/// Who makes the cgroups. It must be the runtime's driver too.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Driver {
    Cgroupfs,
    Systemd,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Version {
    V1,
    V2,
}

/// The pods' part of the host's cgroups. Clones are cheap, and share one connection to systemd.
#[derive(Clone)]
pub struct CgroupManager {
    names: Names,
    hierarchy: Arc<Hierarchy>,
    slices: Option<Arc<Slices>>,
}

impl CgroupManager {
    /// Finds the host's cgroups, and changes nothing. `cgroup_root` is a path such as `/` with
    /// either driver.
    pub async fn open(driver: Driver, cgroup_root: &str) -> Result<Self, Error> {
        let names = Names::new(driver, cgroup_root)?;
        let hierarchy = Arc::new(blocking(Hierarchy::find).await?);
        let slices = match driver {
            Driver::Cgroupfs => None,
            Driver::Systemd if Path::new("/run/systemd/system").is_dir() => Some(Arc::default()),
            Driver::Systemd => return Err(Error::NoSystemd),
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

    /// Makes `kubepods` with these limits, and the QoS groups in it. It can be repeated while pods
    /// run.
    pub async fn create_qos_cgroups(&self, limits: &CgroupLimits) -> Result<(), Error> {
        let [all, burstable, best_effort] = CLASSES.map(|qos| self.names.class(qos));
        if self.slices.is_none() {
            let (hierarchy, group) = (self.hierarchy.clone(), all.clone());
            blocking(move || hierarchy.delegate(&group)).await?;
        }
        // A host that lacks a controller still gets its groups, and the limits that it can hold.
        let limited = self.set(&all, limits).await;
        self.set(&best_effort, &CgroupLimits::default()).await?;
        // The shares of pods that are already running must hold until the agent has counted them
        // again.
        if !self.hierarchy.exists(&burstable) {
            self.set(&burstable, &CgroupLimits::default()).await?;
        }
        limited?;
        match &self.slices {
            Some(slices) if self.hierarchy.offers_cpuset(&Group::root()) => {
                self.get_cpuset(slices, &best_effort).await
            }
            _ => Ok(()),
        }
    }

    /// systemd switches off the controllers that no unit needs, and does so in its own time: ask,
    /// look, and ask again.
    async fn get_cpuset(&self, slices: &Slices, group: &Group) -> Result<(), Error> {
        for attempt in 0..8 {
            slices.ask_for_cpuset(group).await?;
            if self.hierarchy.offers_cpuset(group) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10 << attempt)).await;
        }
        Err(Error::NoController {
            controller: "cpuset",
            group: group.to_string(),
        })
    }

    /// Sets the weight of all Burstable pods together, which is to be the sum of their CPU
    /// requests.
    pub async fn set_burstable_shares(&self, cpu_shares: u64) -> Result<(), Error> {
        self.set(
            &self.names.class(Qos::Burstable),
            &CgroupLimits {
                cpu_shares,
                ..CgroupLimits::default()
            },
        )
        .await
    }

    /// A pod's cgroup as CRI's `cgroup_parent` takes it.
    pub fn pod_cgroup_parent(&self, qos: Qos, uid: &Uid) -> String {
        self.names.pod(qos, uid).to_string()
    }

    /// The group that holds the pods of a class, in the same form. For Guaranteed it is `kubepods`,
    /// which holds all.
    pub fn class(&self, qos: Qos) -> String {
        self.names.class(qos).to_string()
    }

    /// The top of the hierarchy that has a controller's files.
    pub fn mount(&self, controller: &'static str) -> Result<PathBuf, Error> {
        self.hierarchy.folder(controller, &Group::root())
    }

    /// Makes a pod's cgroup, or changes its limits.
    pub async fn set_pod(&self, qos: Qos, uid: &Uid, limits: &CgroupLimits) -> Result<(), Error> {
        self.set(&self.pod(qos, uid)?, limits).await
    }

    /// CgroupLimits a pod's huge pages, in bytes for each size. systemd leaves this controller alone.
    pub async fn set_huge_page_limits(
        &self,
        qos: Qos,
        uid: &Uid,
        limits: Vec<(String, u64)>,
    ) -> Result<(), Error> {
        let (hierarchy, group) = (self.hierarchy.clone(), self.pod(qos, uid)?);
        if limits.is_empty() {
            return Ok(());
        }
        blocking(move || {
            limits
                .iter()
                .try_for_each(|(size, bytes)| hierarchy.limit_pages(&group, size, *bytes))
        })
        .await
    }

    /// Kills what is left in a pod's cgroup, and removes it. One that is gone is no error.
    pub async fn remove_pod(&self, qos: Qos, uid: &Uid) -> Result<(), Error> {
        let group = self.pod(qos, uid)?;
        let folders = self.hierarchy.folders(&group);
        if let Some(slices) = &self.slices {
            // systemd would begin with SIGTERM, and wait.
            let folders = folders.clone();
            blocking(move || folders.iter().for_each(|folder| removal::kill(folder))).await;
            slices.stop(&group).await?;
        }
        removal::remove(folders).await
    }

    /// Every pod that has a cgroup, or the remains of one.
    pub fn pods(&self) -> Vec<(Qos, Uid)> {
        let of_class = |qos| {
            let children = self
                .hierarchy
                .folders(&self.names.class(qos))
                .into_iter()
                .flat_map(files::folders);
            let uids: BTreeSet<_> = children
                .filter_map(|child| self.names.uid(qos, &child))
                .collect();
            uids.into_iter().map(move |uid| (qos, uid))
        };
        CLASSES.into_iter().flat_map(of_class).collect()
    }

    fn pod(&self, qos: Qos, uid: &Uid) -> Result<Group, Error> {
        if uid.is_plain() {
            Ok(self.names.pod(qos, uid))
        } else {
            Err(Error::Name(uid.to_string()))
        }
    }

    /// systemd keeps limits through a reload, but hides the kernel's refusals: so the files are
    /// written as well.
    async fn set(&self, group: &Group, limits: &CgroupLimits) -> Result<(), Error> {
        let properties = || limits.properties(self.version());
        match &self.slices {
            Some(slices) if self.hierarchy.exists(group) => {
                slices.update(group, properties()).await?
            }
            Some(slices) => slices.start(group, properties()).await?,
            None => {}
        }
        let (hierarchy, group, limits, ours) = (
            self.hierarchy.clone(),
            group.clone(),
            *limits,
            self.slices.is_none(),
        );
        blocking(move || {
            let new = ours && hierarchy.create(&group)?;
            hierarchy.write(&group, &limits, new)
        })
        .await
    }
}

const CLASSES: [Qos; 3] = [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort];
