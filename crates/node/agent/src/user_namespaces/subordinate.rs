//! Finds which of the node's IDs are for pods. The rules are kubelet's, which takes over only pods
//! whose IDs it could have given out itself.

use std::{io, process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

use super::IdRange;

/// The user whose subordinate IDs are for pods.
const USER: &str = "kubelet";
/// A lookup may go to a directory server.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum SubordinateIdsError {
    #[error("can't run {program}: {source}")]
    Run {
        program: &'static str,
        source: io::Error,
    },
    #[error(
        "the user {USER} needs one range of subordinate IDs, the same for users and groups, but \
         getsubids gives {users:?} and {groups:?}"
    )]
    NotOneRange { users: String, groups: String },
    #[error(
        "the start and the length of the user {USER}'s subordinate IDs must be multiples of {0}, \
         and not 0"
    )]
    Misaligned(u32),
}

/// Returns the subordinate IDs of the user `kubelet`. Without that user or `getsubids`, it returns
/// all IDs but the first `ids_per_pod`, and 2³² − 1, which is no valid ID.
pub async fn ids_for_pods(ids_per_pod: u32) -> Result<IdRange, SubordinateIdsError> {
    let has_user = run("id", &["-u", USER]).await?;
    if has_user.is_some_and(|id| !id.is_empty())
        && let Some(users) = run("getsubids", &[USER]).await?
        && let Some(groups) = run("getsubids", &["-g", USER]).await?
    {
        return parse(users, groups, ids_per_pod);
    }
    Ok(IdRange {
        first: ids_per_pod,
        count: u32::MAX.saturating_sub(ids_per_pod),
    })
}

/// Returns the program's output, or `None` if there is no such program.
async fn run(program: &'static str, args: &[&str]) -> Result<Option<String>, SubordinateIdsError> {
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(LOOKUP_TIMEOUT, command.output()).await;
    match output.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(output) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(SubordinateIdsError::Run { program, source }),
    }
}

/// `getsubids` prints a line such as `0: kubelet 65536 7208960` for each range.
fn parse(users: String, groups: String, ids_per_pod: u32) -> Result<IdRange, SubordinateIdsError> {
    let range = match Vec::from_iter(users.split_whitespace())[..] {
        [_, _, first, count] if users == groups => first.parse().ok().zip(count.parse().ok()),
        _ => None,
    };
    let (first, count): (u32, u32) =
        range.ok_or(SubordinateIdsError::NotOneRange { users, groups })?;
    let is_aligned = |number: u32| number > 0 && number.is_multiple_of(ids_per_pod);
    if !is_aligned(first) || !is_aligned(count) {
        return Err(SubordinateIdsError::Misaligned(ids_per_pod));
    }
    let count = count.min(u32::MAX.saturating_sub(first));
    Ok(IdRange { first, count })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_aligned_range_above_the_nodes_own_ids_is_taken() {
        let parse = |users: &str, groups: &str| parse(users.into(), groups.into(), 65536).ok();
        let good = "0: kubelet 65536 131072";
        let (first, count) = (65536, 131_072);
        assert_eq!(parse(good, good), Some(IdRange { first, count }));
        assert_eq!(parse(good, "0: kubelet 131072 131072"), None);
        let two = format!("{good}\n1: kubelet 655360 65536");
        for bad in ["", &two, "0: kubelet 0 65536", "0: kubelet 100000 65536"] {
            assert_eq!(parse(bad, bad), None, "{bad}");
        }
    }
}
