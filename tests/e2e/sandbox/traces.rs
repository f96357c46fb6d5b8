//! What a sandbox could leave on the host, or change there.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::Run;

/// The cgroups of the sandbox in `folder`, each checked to be right below ours.
pub fn cgroups(folder: &std::path::Path) -> Vec<PathBuf> {
    let groups: Vec<PathBuf> = fs::read_to_string(folder.join("sandbox-cgroups"))
        .unwrap()
        .lines()
        .map(Into::into)
        .collect();
    assert!(
        !groups.is_empty() && groups.iter().all(|group| group.is_dir()),
        "{groups:?}"
    );
    // On cgroup v2 a sandbox goes beside its caller, which holds processes.
    if !fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap() {
        for group in &groups {
            let members = fs::read_to_string(group.with_file_name("cgroup.procs")).unwrap();
            assert!(
                members
                    .lines()
                    .any(|pid| pid == std::process::id().to_string()),
                "{group:?} isn't below ours"
            );
        }
    }
    groups
}

/// The living processes in a cgroup of the sandbox called `name`.
pub fn processes(name: &str) -> Vec<String> {
    let member = |entry: fs::DirEntry| {
        let read = |file| fs::read_to_string(entry.path().join(file)).ok();
        let command = read("cmdline").filter(|command| !command.is_empty())?;
        read("cgroup")?
            .contains(&format!("/plimsoll-{name}-"))
            .then_some(command)
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(member)
        .collect()
}

/// The host's mounts, addresses, routes and firewall, and the settings and folders that a node's
/// programs write to.
pub fn host_state() -> String {
    let script = "PATH=$PATH:/usr/sbin:/sbin; hostname; cat /proc/self/mounts /etc/resolv.conf \
                  /etc/hosts
        ip -brief address; ip route; nft --stateless list ruleset
        cd /proc/sys; grep . vm/overcommit_memory vm/panic_on_oom kernel/panic \
                  kernel/panic_on_oops kernel/keys/root_max* net/ipv4/ip_forward \
                  net/netfilter/nf_conntrack_max
        ls -d /var/lib/kubelet /var/lib/cni /var/log/pods /opt/containerd /usr/libexec/kubernetes \
                  /etc/cni; true";
    Command::new("sh").args(["-c", script]).run().success()
}
