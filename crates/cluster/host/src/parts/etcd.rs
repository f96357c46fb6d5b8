//! etcd's flags.

use anyhow::{Result, ensure};

use super::flags;
use crate::config::{ETCD_HEALTH_PORT, HostConfig, LOOPBACK, etcd_client_url, etcd_peer_url};

pub async fn args(config: &HostConfig) -> Result<Vec<String>> {
    let version = config.tools.run("etcd", "--version", "").await?;
    let bundle = config.layout.pki("etcd.pem");
    let ca = config.layout.pki("etcd-ca.crt");
    let address = if config.is_lasting() {
        config.node.ipv4.node
    } else {
        LOOPBACK
    };
    let local = etcd_client_url(LOOPBACK);
    let clients = etcd_client_url(address);
    let peers = etcd_peer_url(address);

    let mut args = flags(&[
        ("name", &config.node.name),
        ("data-dir", &config.etcd_data),
        ("advertise-client-urls", &clients),
        (
            "listen-metrics-urls",
            &format!("http://{LOOPBACK}:{ETCD_HEALTH_PORT}"),
        ),
        ("listen-peer-urls", &peers),
        ("initial-advertise-peer-urls", &peers),
        ("initial-cluster", &format!("{}={peers}", config.node.name)),
        ("client-cert-auth", "true"),
        ("cert-file", &bundle),
        ("key-file", &bundle),
        ("trusted-ca-file", &ca),
        ("peer-client-cert-auth", "true"),
        ("peer-cert-file", &bundle),
        ("peer-key-file", &bundle),
        ("peer-trusted-ca-file", &ca),
        // Without this, watches of quiet resources fail with "Too large resource version".
        (
            &flag_name("watch-progress-notify-interval", &version)?,
            "1s",
        ),
    ]);
    if config.is_lasting() {
        args.extend(flags(&[
            ("listen-client-urls", &format!("{local},{clients}")),
            // A member that has lost its data then fails to start. Otherwise it would start an
            // empty cluster beside the real one.
            ("initial-cluster-state", "existing"),
            // A machine with several addresses may call from any of them. etcd's authority signs
            // only for control-plane nodes, so this admits no one else.
            (
                &flag_name("peer-skip-client-san-verification", &version)?,
                "true",
            ),
            // A member that was cut off then doesn't force an election when it returns.
            ("pre-vote", "true"),
            // etcd keeps this many changes in memory.
            ("snapshot-count", "10000"),
            // Spare WAL files would keep Secrets unencrypted or under a former key.
            ("max-wals", "1"),
        ]));
    } else {
        // Even the only member waits for an election timeout before it serves.
        args.extend(flags(&[
            ("listen-client-urls", &local),
            ("heartbeat-interval", "50"),
            ("election-timeout", "250"),
        ]));
    }
    Ok(args)
}

/// This version's name for a flag that was experimental until 3.6.
fn flag_name(name: &str, version_output: &str) -> Result<String> {
    let version = version_output
        .lines()
        .find_map(|line| line.strip_prefix("etcd Version: "))
        .unwrap_or_default();
    let numbers: Vec<u32> = version
        .split('.')
        .map_while(|number| number.parse().ok())
        .collect();
    ensure!(
        numbers >= vec![3, 4],
        "etcd 3.4 or later is needed, and this one's version is {version:?}"
    );
    Ok(if numbers >= vec![3, 6] {
        name.into()
    } else {
        format!("experimental-{name}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_gets_the_flag_that_its_version_knows() {
        assert!(
            flag_name("watch-", "etcd Version: 3.4.23\nGit SHA: x")
                .unwrap()
                .starts_with("experimental-")
        );
        assert!(
            flag_name("watch-", "etcd Version: 3.10.0")
                .unwrap()
                .starts_with("watch-")
        );
        assert!(
            flag_name("watch-", "etcd Version: 3.3.25")
                .unwrap_err()
                .to_string()
                .contains("3.3.25")
        );
    }
}
