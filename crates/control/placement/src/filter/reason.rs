//! Why a pod can't be scheduled. The messages are kube-scheduler's.

use std::borrow::Cow;
use std::fmt;

use plimsoll_topology::AllocationError;

/// Why no node at all can take a pod.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PreFilterError {
    /// The path of a field of the pod.
    #[error("{0} is not supported by this scheduler")]
    Unsupported(String),
    #[error("persistentvolumeclaim {0:?} not found")]
    ClaimNotFound(String),
    #[error("waiting for ephemeral volume controller to create the persistentvolumeclaim {0:?}")]
    EphemeralClaimNotCreated(String),
    #[error("persistentvolumeclaim {claim:?} bound to non-existent persistentvolume {volume:?}")]
    ClaimLost { claim: String, volume: String },
    #[error("persistentvolumeclaim {0:?} is being deleted")]
    ClaimTerminating(String),
    #[error("PVC {namespace}/{claim} was not created for pod {namespace}/{pod} (pod is not owner)")]
    ClaimNotOwned {
        namespace: String,
        claim: String,
        pod: String,
    },
    #[error("pod has unbound immediate PersistentVolumeClaims")]
    UnboundImmediateClaim,
}

/// Why one node can't take a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterReason {
    /// The pod's node affinity names other nodes.
    NodeNotNamed,
    NodeUnschedulable,
    UntoleratedTaint,
    /// The node doesn't match the profile's `addedAffinity`.
    AddedAffinity,
    NodeAffinity,
    PortConflict,
    Insufficient {
        resource: String,
        /// How much is missing. CPU is in thousandths.
        shortfall: i64,
        /// Whether the node would be too small even with no pod on it.
        even_if_empty: bool,
    },
    /// The node couldn't give the pod its exclusive CPUs, memory or devices.
    Pinning {
        error: Box<AllocationError>,
        /// Whether it would fail even with no pod on the node.
        even_if_empty: bool,
    },
    DiskConflict,
    ReadWriteOncePodConflict,
    /// The node lacks this CSI driver, which asks for its pods to be kept off such nodes.
    CsiDriverMissing(String),
    MaxVolumeCount,
    VolumeNotFound,
    VolumeNodeAffinity,
    NoVolumeToBind,
    NotEnoughStorage,
    VolumeZone,
    /// The node lacks the label of a spread constraint's topology key.
    SpreadLabelMissing,
    TopologySpread,
    PodAffinity,
    PodAntiAffinity,
    ExistingPodsAntiAffinity,
}

impl FilterReason {
    /// Whether removing pods from the node could resolve it. kube-scheduler calls the others
    /// `UnschedulableAndUnresolvable`.
    fn is_resolvable(&self) -> bool {
        match self {
            Self::Insufficient { even_if_empty, .. } | Self::Pinning { even_if_empty, .. } => {
                !even_if_empty
            }
            Self::PortConflict
            | Self::DiskConflict
            | Self::ReadWriteOncePodConflict
            | Self::MaxVolumeCount
            | Self::TopologySpread
            | Self::PodAntiAffinity
            | Self::ExistingPodsAntiAffinity => true,
            _ => false,
        }
    }
}

/// Whether a node fails, but only for reasons that removing some of its pods could resolve.
pub(crate) fn are_resolvable(reasons: &[FilterReason]) -> bool {
    !reasons.is_empty() && reasons.iter().all(FilterReason::is_resolvable)
}

impl FilterReason {
    /// The message without its subject, "node(s)".
    pub fn phrase(&self) -> Cow<'static, str> {
        let phrase = match self {
            Self::Insufficient { resource, .. } if resource == "pods" => "Too many pods",
            Self::Insufficient { resource, .. } => {
                return format!("Insufficient {resource}").into();
            }
            Self::NodeNotNamed => "didn't satisfy plugin(s) [NodeAffinity]",
            Self::NodeUnschedulable => "were unschedulable",
            Self::UntoleratedTaint => "had untolerated taint(s)",
            Self::AddedAffinity => "didn't match scheduler-enforced node affinity",
            Self::NodeAffinity => "didn't match Pod's node affinity/selector",
            Self::PortConflict => "didn't have free ports for the requested pod ports",
            Self::Pinning { error, .. } => error.summary(),
            Self::DiskConflict => "had no available disk",
            Self::ReadWriteOncePodConflict => {
                "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode \
                 already in-use by another pod"
            }
            Self::CsiDriverMissing(driver) => {
                return format!("{driver} CSI driver is not installed on the node").into();
            }
            Self::MaxVolumeCount => "exceed max volume count",
            Self::VolumeNotFound => {
                "unavailable due to one or more pvc(s) bound to non-existent pv(s)"
            }
            Self::VolumeNodeAffinity => "didn't match PersistentVolume's node affinity",
            Self::NoVolumeToBind => "didn't find available persistent volumes to bind",
            Self::NotEnoughStorage => "did not have enough free storage",
            Self::VolumeZone => "had no available volume zone",
            Self::SpreadLabelMissing => {
                "didn't match pod topology spread constraints (missing required label)"
            }
            Self::TopologySpread => "didn't match pod topology spread constraints",
            Self::PodAffinity => "didn't match pod affinity rules",
            Self::PodAntiAffinity => "didn't match pod anti-affinity rules",
            Self::ExistingPodsAntiAffinity => "didn't satisfy existing pods anti-affinity rules",
        };
        phrase.into()
    }
}

impl fmt::Display for FilterReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !matches!(self, Self::Insufficient { .. } | Self::CsiDriverMissing(_)) {
            out.write_str("node(s) ")?;
        }
        out.write_str(&self.phrase())
    }
}
