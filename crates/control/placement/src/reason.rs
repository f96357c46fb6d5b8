//! Why a node can't take a pod, in kube-scheduler's words.

use std::fmt;

use plimsoll_topology::AllocationError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    NotNamed,
    Cordoned,
    Taint,
    AddedAffinity,
    NodeAffinity,
    Ports,
    /// `by` is in thousandths for CPU. `even_empty` says that the whole node is too small.
    Short {
        resource: String,
        by: i64,
        even_empty: bool,
    },
    /// `hopeless` says that it would be so on an empty node too.
    Pinning {
        refusal: Box<AllocationError>,
        hopeless: bool,
    },
    DiskInUse,
    ClaimInUse,
    VolumeCount,
    VolumeMissing,
    VolumeAffinity,
    NoVolume,
    NoStorage,
    VolumeZone,
    SpreadLabel,
    Spread,
    PodAffinity,
    AntiAffinity,
    OthersAntiAffinity,
}

impl Reason {
    /// Whether taking pods off the node could end it.
    pub(crate) fn is_crowding(&self) -> bool {
        use Reason::*;
        matches!(
            self,
            Ports
                | Short {
                    even_empty: false,
                    ..
                }
                | Pinning {
                    hopeless: false,
                    ..
                }
                | DiskInUse
                | ClaimInUse
                | VolumeCount
                | Spread
                | AntiAffinity
                | OthersAntiAffinity
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self {
            Self::Short { resource, .. } if resource == "pods" => {
                return out.write_str("Too many pods");
            }
            Self::Short { resource, .. } => return write!(out, "Insufficient {resource}"),
            Self::NotNamed => "didn't satisfy plugin(s) [NodeAffinity]",
            Self::Cordoned => "were unschedulable",
            Self::Taint => "had untolerated taint(s)",
            Self::AddedAffinity => "didn't match scheduler-enforced node affinity",
            Self::NodeAffinity => "didn't match Pod's node affinity/selector",
            Self::Ports => "didn't have free ports for the requested pod ports",
            Self::Pinning { refusal, .. } => refusal.summary(),
            Self::DiskInUse => "had no available disk",
            Self::ClaimInUse => {
                "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode \
                 already in-use by another pod"
            }
            Self::VolumeCount => "exceed max volume count",
            Self::VolumeMissing => {
                "unavailable due to one or more pvc(s) bound to non-existent pv(s)"
            }
            Self::VolumeAffinity => "didn't match PersistentVolume's node affinity",
            Self::NoVolume => "didn't find available persistent volumes to bind",
            Self::NoStorage => "did not have enough free storage",
            Self::VolumeZone => "had no available volume zone",
            Self::SpreadLabel => {
                "didn't match pod topology spread constraints (missing required label)"
            }
            Self::Spread => "didn't match pod topology spread constraints",
            Self::PodAffinity => "didn't match pod affinity rules",
            Self::AntiAffinity => "didn't match pod anti-affinity rules",
            Self::OthersAntiAffinity => "didn't satisfy existing pods anti-affinity rules",
        };
        write!(out, "node(s) {words}")
    }
}
