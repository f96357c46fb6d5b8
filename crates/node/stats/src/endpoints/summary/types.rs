//! The types of the Summary API, as `/stats/summary` serialises them.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::kernel::Psi;

/// A time that is serialised in whole seconds.
#[derive(Clone, Copy)]
pub struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:.0}", self.0))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStats<'a> {
    pub node_name: &'a str,
    pub system_containers: Vec<ContainerStats<'a>>,
    pub start_time: Time,
    #[serde(flatten)]
    pub usage: CpuAndMemory<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io: Option<IoStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs: Option<FsStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rlimit: Option<Rlimit<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStats<'a> {
    pub pod_ref: PodRef<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    pub containers: Vec<ContainerStats<'a>>,
    #[serde(flatten)]
    pub usage: CpuAndMemory<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkStats<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume: Vec<VolumeStats<'a>>,
    #[serde(rename = "ephemeral-storage", skip_serializing_if = "Option::is_none")]
    pub ephemeral_storage: Option<FsStats<'a>>,
    #[serde(rename = "process_stats", skip_serializing_if = "Option::is_none")]
    pub process_stats: Option<ProcessStats>,
}

#[derive(Serialize)]
pub struct PodRef<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub uid: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStats<'a> {
    pub name: &'a str,
    pub start_time: Time,
    #[serde(flatten)]
    pub usage: CpuAndMemory<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rootfs: Option<FsStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<FsStats<'a>>,
}

#[derive(Serialize)]
pub struct CpuAndMemory<'a> {
    pub cpu: CpuStats<'a>,
    pub memory: MemoryStats<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap: Option<SwapStats<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuStats<'a> {
    pub time: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage_nano_cores: Option<u64>,
    pub usage_core_nano_seconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub periods: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_periods: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_nano_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub psi: Option<Psi>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryStats<'a> {
    pub time: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_bytes: Option<u64>,
    pub usage_bytes: u64,
    pub working_set_bytes: u64,
    pub rss_bytes: u64,
    pub reclaimable_cache_bytes: u64,
    pub reclaimable_slab_bytes: u64,
    pub page_faults: u64,
    pub major_page_faults: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub psi: Option<Psi>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwapStats<'a> {
    pub time: &'a str,
    pub swap_usage_bytes: u64,
}

#[derive(Serialize)]
pub struct IoStats<'a> {
    pub time: &'a str,
    pub psi: Psi,
}

#[derive(Serialize)]
pub struct NetworkStats<'a> {
    pub time: &'a str,
    #[serde(flatten)]
    pub main: InterfaceStats<'a>,
    pub interfaces: Vec<InterfaceStats<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InterfaceStats<'a> {
    pub name: &'a str,
    pub rx_bytes: u64,
    pub rx_errors: u64,
    pub tx_bytes: u64,
    pub tx_errors: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FsStats<'a> {
    pub time: &'a str,
    pub available_bytes: u64,
    pub capacity_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<u64>,
    pub inodes_free: u64,
    pub inodes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inodes_used: Option<u64>,
}

#[derive(Serialize)]
pub struct VolumeStats<'a> {
    #[serde(flatten)]
    pub fs: FsStats<'a>,
    pub name: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeStats<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_fs: Option<FsStats<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_fs: Option<FsStats<'a>>,
}

#[derive(Serialize)]
pub struct Rlimit<'a> {
    pub time: &'a str,
    pub maxpid: u64,
    pub curproc: u64,
}

#[derive(Serialize)]
pub struct ProcessStats {
    pub process_count: u64,
}
