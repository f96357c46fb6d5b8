//! What counts as a pod's memory, and how OOM kills are reported.

use std::{fs::File, os::fd::AsRawFd, path::Path};

use crate::harness::*;
use crate::pods::support::{resources, then_idle};
use crate::stats::{MIB, number, page, sample, summary};

fn write_and_reread(mebibytes: u64) -> String {
    format!(
        "dd if=/dev/zero of=/data/file bs=1M count={mebibytes} conv=fsync; cat /data/file \
         /data/file /data/file >/dev/null"
    )
}

fn look_up_missing(count: u64) -> String {
    format!("cd /data; seq {count} | xargs rm -f")
}

/// Runs `script` with an emptyDir at `/data`, and returns the memory of the pod and of its
/// container.
fn after(ns: &Namespace, script: &str, empty_dir: Value) -> [Value; 2] {
    let manifest = pod(
        "subject",
        &then_idle(&format!("set -e; {script}; touch /tmp/done")),
    );
    ns.run(
        manifest
            .main(resources(["", "1Mi"], ["", "400Mi"]))
            .volume("data", json!({"emptyDir": empty_dir})),
    );
    ns.until("subject", "test -e /tmp/done");
    memory(ns)
}

fn memory(ns: &Namespace) -> [Value; 2] {
    let (_, pod) = summary(ns, "subject", "only_cpu_and_memory=true");
    println!("{}: {}", ns.name, pod["memory"]);
    [
        pod["memory"].clone(),
        pod["containers"][0]["memory"].clone(),
    ]
}

#[test]
fn a_million_missing_files_are_not_counted() {
    for memory in after(&Namespace::shared(), &look_up_missing(1_000_000), json!({})) {
        assert!(number(&memory["workingSetBytes"]) < 10 * MIB, "{memory}");
        assert!(
            number(&memory["reclaimableSlabBytes"]) > 100 * MIB,
            "{memory}"
        );
        assert!(number(&memory["usageBytes"]) > 100 * MIB, "{memory}");
    }
}

#[test]
fn a_file_read_again_and_again_is_not_counted() {
    let ns = Namespace::shared();
    for memory in after(&ns, &write_and_reread(300), json!({})) {
        assert!(number(&memory["workingSetBytes"]) < 30 * MIB, "{memory}");
    }
    let labels = [&format!("namespace={:?}", ns.name), "container=\"main\""];
    let mebibytes = |path, name| sample(&page(ns.sandbox, path), name, &labels) / MIB as f64;
    // The kernel may drop clean cache at any time, and then the file is read once more.
    eventually("the whole file to show as cache", || {
        ns.exec("subject", "cat /data/file >/dev/null");
        assert!(mebibytes("metrics/resource", "container_memory_working_set_bytes") < 30.0);
        assert!(mebibytes("metrics/cadvisor", "container_memory_working_set_bytes") < 30.0);
        let is_shown = memory(&ns)
            .iter()
            .all(|memory| number(&memory["reclaimableCacheBytes"]) > 270 * MIB)
            && mebibytes(
                "metrics/cadvisor",
                "container_memory_reclaimable_cache_bytes",
            ) > 270.0
            && mebibytes("metrics/cadvisor", "container_memory_usage_bytes") > 300.0;
        is_shown.then_some(())
    });
}

#[test]
fn a_file_in_a_memory_volume_is_counted() {
    for memory in after(
        &Namespace::shared(),
        &write_and_reread(300),
        json!({"medium": "Memory"}),
    ) {
        assert!(
            (300 * MIB..315 * MIB).contains(&number(&memory["workingSetBytes"])),
            "{memory}"
        );
    }
}

#[test]
fn memory_that_is_held_is_counted() {
    // Once dd has filled its buffer it starts to write, and then waits for ever for its reader.
    let script = "(dd if=/dev/zero bs=200M count=1 | (head -c 1 >/dev/null; touch /data/full; \
                  sleep 99999)) &
                  until [ -e /data/full ]; do sleep 0.1; done";
    for memory in after(&Namespace::shared(), script, json!({})) {
        assert!(
            (190 * MIB..=210 * MIB).contains(&number(&memory["workingSetBytes"])),
            "{memory}"
        );
        assert_eq!(
            number(&memory["availableBytes"]),
            400 * MIB - number(&memory["workingSetBytes"])
        );
    }
}

/// Busybox can't map a file, so the test does. The pages stay charged to the pod that wrote them.
#[test]
fn a_mapped_file_is_counted_and_mapped_shared_memory_only_once() {
    let ns = Namespace::shared();
    let write =
        |file| format!("rm -f /{file}; dd if=/dev/zero of=/{file} bs=1M count=40 conv=fsync 2>&1");
    after(&ns, &write("data/cached"), json!({}));
    let pod = ns.pod("subject");
    let pid = ns.sandbox.container_pid(pod.container_id("main"));
    let root = format!("/proc/{pid}/root");
    let mut mappings = Vec::new();
    for (file, held) in [("dev/shm/file", 40), ("data/mapped", 80)] {
        // The kernel may drop clean cache at any time. The mapping then charges those pages to the
        // test, so write anew.
        mappings.push(eventually(&format!("{file} to be counted"), || {
            ns.exec("subject", &write(file));
            let mapping = Mapping::of(&ns.sandbox.path(&format!("{root}/{file}")));
            let counted = memory(&ns).map(|memory| number(&memory["workingSetBytes"]) / MIB);
            assert!(
                counted.iter().all(|counted| *counted < held + 5),
                "{file}: {counted:?} MiB"
            );
            counted
                .iter()
                .all(|counted| *counted >= held - 2)
                .then_some(mapping)
        }));
    }
}

struct Mapping(*mut libc::c_void, usize);

impl Mapping {
    fn of(path: &Path) -> Self {
        let file = File::open(path).unwrap();
        let length = file.metadata().unwrap().len() as usize;
        let flags = libc::MAP_SHARED | libc::MAP_POPULATE;
        // SAFETY: the kernel picks the address, and nothing reads through it.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                length,
                libc::PROT_READ,
                flags,
                file.as_raw_fd(),
                0,
            )
        };
        assert_ne!(
            start,
            libc::MAP_FAILED,
            "{}",
            std::io::Error::last_os_error()
        );
        Self(start, length)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is the one that was mapped, and nothing refers to it.
        unsafe { libc::munmap(self.0, self.1) };
    }
}

#[test]
fn one_setting_gives_kubelets_formula_back() {
    let sandbox = Sandbox::builder()
        .node_config(json!({"plimsoll": {"kubeletWorkingSet": true}}))
        .start();
    let ns = sandbox.namespace();
    for memory in after(
        &ns,
        &format!("{}; {}", write_and_reread(50), look_up_missing(150_000)),
        json!({}),
    ) {
        // Whether the file's cache is active by now is the kernel's choice, but slab always counts.
        let slab = number(&memory["reclaimableSlabBytes"]);
        assert!(
            slab > 20 * MIB && number(&memory["workingSetBytes"]) > slab,
            "{memory}"
        );
    }
    let id = ns.pod("subject").container_id("main").to_owned();
    let stat = sandbox.sh(&format!(
        "cat $(find /sys/fs/cgroup/ -path '*{id}*/memory.stat')"
    ));
    let inactive: u64 = stat
        .lines()
        .find_map(|line| line.strip_prefix("inactive_file "))
        .unwrap()
        .parse()
        .unwrap();
    let [_, container] = memory(&ns);
    let left_out = number(&container["usageBytes"]) - number(&container["workingSetBytes"]);
    assert!(
        left_out.abs_diff(inactive) < MIB,
        "{inactive} are inactive: {container}"
    );
}

#[test]
fn a_killed_child_shows_in_an_event_or_the_status() {
    let ns = Namespace::shared();
    let greedy = "dd if=/dev/zero of=/dev/null bs=100M count=1 || true";
    let manifest = pod("parent", &then_idle(greedy)).main(resources(["", "1Mi"], ["", "24Mi"]));
    ns.create([manifest.plus(container("bystander", IDLE))]);
    if ns
        .sandbox
        .path("/sys/fs/cgroup/cgroup.controllers")
        .exists()
    {
        // On cgroup v2 the kernel is told to kill the whole container.
        ns.wait("parent", "OOMKilled", |pod| {
            pod.container("main")["lastState"]["terminated"]["reason"] == "OOMKilled"
        });
        return;
    }
    // The first kill comes before the agent listens for any, and the second after.
    let event = ns.event("parent", "OOMKilled", "killed a process in container main");
    assert_eq!(
        (
            event["type"].text(),
            event["involvedObject"]["fieldPath"].text()
        ),
        ("Warning", "spec.containers{main}")
    );
    ns.exec("parent", greedy);
    ns.events("parent").wait("a second kill", |event| {
        event["reason"] == "OOMKilled" && event["count"] == 2
    });
    assert_eq!(ns.ready("parent").restarts("main"), 0);
    let kills = |container| {
        let labels = [
            format!("namespace={:?}", ns.name),
            format!("container={container:?}"),
        ];
        sample(
            &page(ns.sandbox, "metrics/cadvisor"),
            "container_oom_events_total",
            &[&labels[0], &labels[1]],
        )
    };
    assert_eq!((kills("main"), kills("bystander")), (2.0, 0.0));
}
