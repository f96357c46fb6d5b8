//! Checks that pods leave nothing on a node, and that our processes don't grow.

use super::OURS;
use crate::clusters::machine::Machine;
use crate::clusters::writes::write;
use crate::harness::*;

/// Counts the running containers, pods' folders, mounts, cgroups, links and addresses of a machine.
pub fn count_resources(machine: &Machine) -> String {
    machine
        .sh(
            "set +e; echo tasks $(ctr -n k8s.io tasks list -q | wc -l) pods $(ls \
             /var/lib/kubelet/pods | wc -l)
         echo mounts $(grep -c -e /kubelet/pods/ -e /containerd/ -e /netns/ /proc/mounts)
         echo cgroups $(find /sys/fs/cgroup/ -type d -path '*/kubepods*/pod*' | wc -l) links $(ip \
             -o link | grep -c veth)
         echo addresses $(find /run/plimsoll/addresses -name '10.*' 2>/dev/null | wc -l)",
        )
        .replace('\n', " ")
}

/// Once all workloads have gone, the counts must return to `clean`, which has only the quorum
/// guard.
pub fn assert_none(ns: &Namespace, machine: &Machine, clean: &str) {
    let last = std::cell::RefCell::new(String::new());
    eventually(&format!("{} to hold only {clean}", machine.name), || {
        let now = count_resources(machine);
        if last.replace(now.clone()) != now {
            println!("{} holds {now}", machine.name);
        }
        (now == clean).then_some(())
    });
    let names = machine.sh("ctr -n k8s.io containers list -q \
             'labels.\"io.kubernetes.pod.namespace\"!=kube-system'");
    assert_eq!(names, "");
    // The node's one free CPU can be pinned again.
    let again = crate::pinning::ours::support::pinned(&machine.name).spec(machine.node_selector());
    eventually("a pod", || {
        write(ns, &ns.path("pods"), &again).then_some(())
    });
    ns.ready(&machine.name);
    let now = count_resources(machine);
    let mut counts = now
        .split(' ')
        .zip(clean.split(' '))
        .filter(|(word, _)| word.parse::<u32>().is_ok());
    assert!(
        counts.all(|(now, clean)| now != clean),
        "a pod doesn't show in every count: {now}, after {clean}"
    );
}

/// What one of our processes uses.
pub struct ProcessUsage {
    anonymous_kib: u64,
    open_files: u64,
}

/// One sample of each process in [`OURS`].
pub type UsageSample = [ProcessUsage; OURS.len()];

pub fn sample_usage(machine: &Machine) -> UsageSample {
    let parts = &machine.ready()["parts"];
    OURS.map(|part| {
        let pid = match part {
            "host" => machine.host_pid(),
            _ => parts[part]["pid"].to_string(),
        };
        let script = format!("cd /proc/{pid}; awk '/^RssAnon/ {{print $2}}' status; ls fd | wc -l");
        let output = machine.sh(&script);
        let (anonymous_kib, open_files) = output.split_once('\n').unwrap();
        ProcessUsage {
            anonymous_kib: anonymous_kib.parse().unwrap(),
            open_files: open_files.parse().unwrap(),
        }
    })
}

pub fn assert_usage_is_flat(samples: &[UsageSample]) {
    for (index, part) in OURS.into_iter().enumerate() {
        let series = |figure: fn(&ProcessUsage) -> u64| {
            Vec::from_iter(samples.iter().map(|sample| figure(&sample[index])))
        };
        assert_flat(part, "KiB", &series(|usage| usage.anonymous_kib), 2048);
        assert_flat(part, "open files", &series(|usage| usage.open_files), 8);
    }
}

/// Compares the least value of the last third with the largest of the first, since usage rises and
/// falls with the load and with leadership.
fn assert_flat(part: &str, unit: &str, series: &[u64], slack: u64) {
    let third = series.len() / 3;
    let before = *series[..third].iter().max().unwrap();
    let after = *series[third * 2..].iter().min().unwrap();
    println!("{part}: at most {before} {unit} in the first third, at least {after} in the last");
    assert!(after <= before + slack, "{part} grows");
}
