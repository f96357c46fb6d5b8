//! A node's `cgroupDriver`.

use serde::Deserialize;

/// Who creates cgroups. The node agent and the runtime must use the same driver.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}
