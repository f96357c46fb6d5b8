//! A host's answers to requests on the control socket.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::upgrade;
use crate::control::ControlRequest;
use crate::host::Host;
use crate::parts::{PartCommand, STOP_GRACE};
use crate::pki::key_ring;
use crate::util::exists;

/// Answers one request. `timeout` is how long a part that it starts may take to answer.
pub async fn answer(host: &Host, request: ControlRequest, timeout: Duration) -> Result<Value> {
    let config = &host.config;
    match request {
        // A version that sends this would save a snapshot without the key ring, from which no
        // Secret could be read.
        ControlRequest::Describe
            if config.is_lasting() && exists(&config.layout.pki(key_ring::FILE)) =>
        {
            bail!(
                "this version of Plimsoll is too old for the running node: use {}",
                config.plimsoll.display()
            )
        }
        ControlRequest::Describe | ControlRequest::DescribeWithKeys => {
            return Ok(json!(host.describe()));
        }
        ControlRequest::StopPart { .. }
        | ControlRequest::StartPart { .. }
        | ControlRequest::Upgrade(_)
            if !host.ready.get() =>
        {
            bail!("it is still starting")
        }
        ControlRequest::Upgrade(version) => upgrade::run(host, version, timeout).await?,
        ControlRequest::StopPart { part, kill } => {
            let grace = if kill { Duration::ZERO } else { STOP_GRACE };
            host.supervisor.stop(part, grace).await?;
        }
        ControlRequest::StartPart {
            part,
            program,
            args,
            wait,
        } => {
            let program = program.unwrap_or(host.supervisor.program(part)?);
            let command = PartCommand::with_args(config, part, program, args).await?;
            let started = host.start_again(part, command).await?;
            host.supervisor
                .restart_log
                .record(part, "it was stopped and started by hand");
            if wait {
                host.wait_for(part, started, timeout).await?;
            }
        }
        _ => bail!("that is only for a sandbox of several nodes"),
    }
    Ok(Value::Null)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{FolderLayout, HostConfig, example_settings};
    use crate::pki::test_cluster;
    use crate::state::host_state::HostState;

    #[tokio::test]
    async fn a_version_without_key_rings_is_turned_away_once_there_is_one() {
        let (folder, _) = test_cluster();
        let layout = FolderLayout::lasting(folder.path()).unwrap();
        HostState::default().save(&layout).unwrap();
        let host = Host::new(HostConfig {
            node: example_settings(false),
            layout: layout.clone(),
            tools: Default::default(),
            plimsoll: "/new/plimsoll".into(),
            outside_dns: None,
            etcd_data: String::new(),
            containerd_root: String::new(),
            node_args: vec![],
            upstream: vec![],
        })
        .unwrap();
        let ask = |request| answer(&host, request, Duration::ZERO);
        assert!(
            ask(ControlRequest::Describe)
                .await
                .unwrap_err()
                .to_string()
                .ends_with("use /new/plimsoll")
        );
        let description = ask(ControlRequest::DescribeWithKeys).await.unwrap();
        for key in ["cluster", "key_trouble"] {
            assert!(description.get(key).is_some(), "other versions read {key}");
        }
        std::fs::remove_file(layout.pki(key_ring::FILE)).unwrap();
        assert_eq!(ask(ControlRequest::Describe).await.unwrap(), description);
    }
}
