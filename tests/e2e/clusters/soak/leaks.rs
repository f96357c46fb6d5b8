//! What a node holds, and what our processes use.

use super::OURS;
use crate::clusters::availability::write;
use crate::clusters::machine::Machine;
use crate::harness::*;

/// How many running containers, pods' folders, mounts, cgroups, addresses and links there are.
pub fn held(machine: &Machine) -> String {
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

/// Once all workloads have gone, which leaves the guard.
pub fn are_none(ns: &Namespace, machine: &Machine, clean: &str) {
    let last = std::cell::RefCell::new(String::new());
    eventually(&format!("{} to hold only {clean}", machine.name), || {
        let now = held(machine);
        if last.replace(now.clone()) != now {
            println!("{} holds {now}", machine.name);
        }
        (now == clean).then_some(())
    });
    let names = machine.sh("ctr -n k8s.io containers list -q \
             'labels.\"io.kubernetes.pod.namespace\"!=kube-system'");
    assert_eq!(names, "");
    // Its one CPU can be pinned again.
    let again = crate::pinning::ours::support::pinned(&machine.name).spec(machine.only());
    eventually("a pod", || {
        write(ns, &ns.path("pods"), &again).then_some(())
    });
    ns.ready(&machine.name);
    let now = held(machine);
    let mut counts = now
        .split(' ')
        .zip(clean.split(' '))
        .filter(|(word, _)| word.parse::<u32>().is_ok());
    assert!(
        counts.all(|(now, clean)| now != clean),
        "a pod doesn't show in every count: {now}, after {clean}"
    );
}

/// For the host and each part of ours: anonymous memory in KiB, and open files.
pub type Usage = Vec<(&'static str, [u64; 2])>;

pub fn usage(machine: &Machine) -> Usage {
    let parts = &machine.ready()["parts"];
    let pid = |part| {
        if part == "host" {
            machine.host_pid()
        } else {
            parts[part]["pid"].to_string()
        }
    };
    let measure = |(name, pid): (&'static str, String)| {
        let said = machine.sh(&format!(
            "cd /proc/{pid}; awk '/^RssAnon/ {{print $2}}' status; ls fd | wc -l"
        ));
        (
            name,
            said.lines()
                .map(|line| line.parse().unwrap())
                .collect::<Vec<u64>>()
                .try_into()
                .unwrap(),
        )
    };
    OURS.map(|part| measure((part, pid(part)))).into()
}

/// The least of the last third, against the most of the first: both rise and fall with the load and
/// the leadership.
pub fn usage_is_flat(samples: &[Usage]) {
    let third = samples.len() / 3;
    for (at, (part, _)) in samples[0].iter().enumerate() {
        let of = |samples: &[Usage], which: usize| {
            samples
                .iter()
                .map(|usage| usage[at].1[which])
                .collect::<Vec<_>>()
        };
        for (which, (what, slack)) in [("KiB", 2048), ("open files", 8)].into_iter().enumerate() {
            let before = of(&samples[..third], which).into_iter().max().unwrap();
            let after = of(&samples[third * 2..], which).into_iter().min().unwrap();
            println!(
                "{part}: at most {before} {what} in the first third, and at least {after} in the \
                 last"
            );
            assert!(after <= before + slack, "{part} grows");
        }
    }
}
