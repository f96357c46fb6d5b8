//! Reads the termination message of a container that has exited, within kubelet's limits.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::task::blocking;
use plimsoll_cri::v1::ContainerStatus;
use plimsoll_node_pod::PodExt;

use crate::{pod::action::truncate_message, runtime::labels, spec::absolute_path};

const MAX_BYTES_PER_CONTAINER: usize = 4096;
const MAX_BYTES_PER_POD: usize = 12 << 10;
const MAX_LOG_LINES: usize = 80;
const MAX_LOG_BYTES: usize = 2048;

/// The file on the node that is mounted at the container's `terminationMessagePath`.
pub fn host_path(status: &ContainerStatus) -> Option<PathBuf> {
    let path = absolute_path(status.annotations.get(labels::TERMINATION_MESSAGE_PATH)?);
    let mount = status
        .mounts
        .iter()
        .rfind(|mount| absolute_path(&mount.container_path) == path)?;
    Some(mount.host_path.clone().into())
}

/// Each container's share of the pod's room for messages. It shrinks when one is added.
pub fn max_bytes(pod: &Pod) -> usize {
    MAX_BYTES_PER_POD
        .checked_div(pod.container_names().count())
        .unwrap_or(0)
}

/// The runtime's message about the exit, followed by the container's own.
pub async fn read(pod: &Pod, status: &ContainerStatus) -> String {
    let policy = status.annotations.get(labels::TERMINATION_MESSAGE_POLICY);
    let falls_back_to_log =
        status.exit_code != 0 && policy.is_some_and(|policy| policy == "FallbackToLogsOnError");
    let file = host_path(status);
    let log = falls_back_to_log.then(|| PathBuf::from(&status.log_path));

    let own = blocking(move || read_own(file, log)).await;

    let mut parts = vec![truncate_message(&status.message), &own];
    parts.retain(|part| !part.is_empty());
    let mut message = parts.join(": ");
    message.truncate(message.floor_char_boundary(max_bytes(pod)));
    message
}

/// The end of the message that the container wrote, or else of its log.
fn read_own(file: Option<PathBuf>, log: Option<PathBuf>) -> String {
    let written = file
        .and_then(|file| tail(&file, MAX_BYTES_PER_CONTAINER).ok())
        .filter(|text| !text.is_empty());
    let logged = || plimsoll_node_logs::tail(&log?, MAX_LOG_LINES, MAX_LOG_BYTES).ok();
    written.or_else(logged).unwrap_or_default()
}

fn tail(path: &Path, limit: usize) -> io::Result<String> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(limit as u64);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_message_is_the_files_end_cut_to_the_containers_share() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            ["a", "b", "c"].map(|letter| letter.repeat(2048)).concat(),
        )
        .unwrap();
        let status = ContainerStatus {
            annotations: [(labels::TERMINATION_MESSAGE_PATH.into(), "x/../said".into())].into(),
            mounts: vec![plimsoll_cri::v1::Mount {
                container_path: "/said".into(),
                host_path: file.path().display().to_string(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let containers = vec![serde_json::json!({"name": "c"}); 6];
        let pod = serde_json::from_value(serde_json::json!({"spec": {"containers": containers}}));
        assert_eq!(read(&pod.unwrap(), &status).await, "b".repeat(2048));
    }
}
