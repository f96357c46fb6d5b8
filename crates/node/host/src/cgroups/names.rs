//! Names cgroups as kubelet does, under the cgroupfs and systemd drivers.

use std::fmt;
use std::sync::Arc;

use plimsoll_model::{CgroupDriver, Qos, Uid};

use crate::Error;

/// A cgroup's path from the root of a hierarchy, without the leading slash.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) struct CgroupPath(String);

impl CgroupPath {
    pub fn root() -> Self {
        Self(String::new())
    }

    pub fn relative(&self) -> &str {
        &self.0
    }

    /// The last component, which under systemd is the unit's name.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn parent(&self) -> Option<Self> {
        if self.0.is_empty() {
            return None;
        }
        let parent = self.0.rsplit_once('/').map_or("", |(parent, _)| parent);
        Some(Self(parent.to_owned()))
    }

    fn child(&self, driver: CgroupDriver, part: &str) -> Self {
        // A slice's name lists its ancestors with dashes between them, so a component can't hold a
        // dash.
        let name = match (driver, self.name().strip_suffix(".slice")) {
            (CgroupDriver::Cgroupfs, _) => part.to_owned(),
            (CgroupDriver::Systemd, None) => format!("{}.slice", part.replace('-', "_")),
            (CgroupDriver::Systemd, Some(parent)) => {
                format!("{parent}-{}.slice", part.replace('-', "_"))
            }
        };
        Self(if self.0.is_empty() {
            name
        } else {
            format!("{}/{name}", self.0)
        })
    }
}

impl fmt::Display for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.0)
    }
}

/// Builds the paths of the QoS cgroups and pod cgroups below `kubepods`.
#[derive(Clone)]
pub(super) struct CgroupNames {
    driver: CgroupDriver,
    kubepods: Arc<CgroupPath>,
}

impl CgroupNames {
    pub fn new(driver: CgroupDriver, cgroup_root: &str) -> Result<Self, Error> {
        let mut group = CgroupPath::root();
        for part in cgroup_root
            .split('/')
            .filter(|part| !["", "."].contains(part))
            .chain(["kubepods"])
        {
            if part == ".." {
                return Err(Error::Name(part.to_owned()));
            }
            group = group.child(driver, part);
        }
        Ok(Self {
            driver,
            kubepods: Arc::new(group),
        })
    }

    /// The cgroup that holds the pods of a QoS class. Guaranteed pods are in `kubepods` itself.
    pub fn qos_class(&self, qos: Qos) -> CgroupPath {
        match qos {
            Qos::Guaranteed => CgroupPath::clone(&self.kubepods),
            Qos::Burstable => self.kubepods.child(self.driver, "burstable"),
            Qos::BestEffort => self.kubepods.child(self.driver, "besteffort"),
        }
    }

    pub fn pod(&self, qos: Qos, uid: &Uid) -> CgroupPath {
        self.qos_class(qos).child(self.driver, &format!("pod{uid}"))
    }

    /// Returns the UID of the pod, if any, that a folder in a QoS class's cgroup belongs to.
    pub fn uid(&self, qos: Qos, folder: &str) -> Option<Uid> {
        let uid = match self.driver {
            CgroupDriver::Cgroupfs => Uid::new(folder.strip_prefix("pod")?),
            CgroupDriver::Systemd => {
                let (_, escaped) = folder.strip_suffix(".slice")?.rsplit_once("-pod")?;
                Uid::new(escaped.replace('_', "-"))
            }
        };
        (uid.is_plain() && self.pod(qos, &uid).name() == folder).then_some(uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_pods_as_kubelet_does_and_finds_them_again() {
        let uid = Uid::new("ab-12");
        for (driver, root, qos, path) in [
            (
                CgroupDriver::Cgroupfs,
                "/",
                Qos::Guaranteed,
                "/kubepods/podab-12",
            ),
            (
                CgroupDriver::Cgroupfs,
                "",
                Qos::BestEffort,
                "/kubepods/besteffort/podab-12",
            ),
            (
                CgroupDriver::Cgroupfs,
                "/a-b/c/",
                Qos::Burstable,
                "/a-b/c/kubepods/burstable/podab-12",
            ),
            (
                CgroupDriver::Systemd,
                "/a-b",
                Qos::Guaranteed,
                "/a_b.slice/a_b-kubepods.slice/a_b-kubepods-podab_12.slice",
            ),
            (
                CgroupDriver::Systemd,
                "/",
                Qos::Burstable,
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podab_12.slice",
            ),
        ] {
            let names = CgroupNames::new(driver, root).unwrap();
            let group = names.pod(qos, &uid);
            assert_eq!(group.to_string(), path);
            assert_eq!(group.parent(), Some(names.qos_class(qos)));
            assert_eq!(names.uid(qos, group.name()), Some(uid.clone()));
        }
    }

    #[test]
    fn other_folders_are_not_pods() {
        let names = CgroupNames::new(CgroupDriver::Systemd, "/").unwrap();
        for folder in [
            "kubepods-burstable.slice",
            "other-pod1.slice",
            "kubepods-pod.slice",
            "pod1",
        ] {
            assert_eq!(names.uid(Qos::Guaranteed, folder), None, "{folder}");
        }
    }

    #[test]
    fn the_root_stays_inside_the_hierarchy() {
        assert!(matches!(
            CgroupNames::new(CgroupDriver::Cgroupfs, "/a/../.."),
            Err(Error::Name(_))
        ));
    }
}
