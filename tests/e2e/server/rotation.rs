//! A container's log is rotated as soon as it has grown past its limit.

mod ours {
    use std::path::{Path, PathBuf};
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use crate::harness::*;

    const MIB: u64 = 1 << 20;
    const WAIT_FOR_GO: &str = "mkfifo /tmp/go; echo waiting; cat /tmp/go";

    fn live_log(ns: &Namespace, pod: &Value) -> PathBuf {
        ns.sandbox.folder.join(format!(
            "var-log/pods/{}_{}_{}/main/0.log",
            ns.name,
            pod.name(),
            pod.uid()
        ))
    }

    fn sizes(log: &Path) -> Vec<u64> {
        let files = std::fs::read_dir(log.parent().unwrap()).unwrap();
        files
            .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
            .collect()
    }

    /// The files' sizes once the container is silent and rotation has caught up. Midway there is
    /// one file less.
    #[track_caller]
    fn settled_sizes(log: &Path) -> Vec<u64> {
        eventually("a small live file", || {
            std::fs::metadata(log).ok().filter(|file| file.len() < MIB)
        });
        eventually("three files", || {
            Some(sizes(log)).filter(|sizes| sizes.len() == 3)
        })
    }

    fn start_with_a_small_limit() -> Sandbox {
        let limits = json!({"containerLogMaxSize": "1Mi", "containerLogMaxFiles": 3});
        Sandbox::builder()
            .agent(Agent::Ours)
            .node_config(limits)
            .start()
    }

    scenarios! {
        mod logs_stay_small_and_followers_lose_nothing: Sandbox = start_with_a_small_limit();
        test super::a_stalled_follower_loses_nothing;
        test super::a_flood_is_rotated_as_it_grows;
        test super::a_rotation_cut_short_is_finished;
    }

    fn a_stalled_follower_loses_nothing(sandbox: &Sandbox) {
        let ns = &sandbox.namespace();
        // This writes 40 MB, which is more than the buffers between the node and the test can hold.
        let count = r#"awk 'BEGIN { for (n = 1; n <= 100000; n++) printf "%0400d\n", n }'"#;
        // The container waits at the end, since the runtime can't reopen the log of one that has
        // ended.
        let pod = ns.run(one_shot(
            "counter",
            &format!("{WAIT_FOR_GO}; {count}; touch /tmp/done; cat /tmp/go"),
        ));
        let mut follower = Background::start(ns.kubectl_command().args(["logs", "-f", "counter"]));
        assert_eq!(follower.line().unwrap(), "waiting");
        ns.exec("counter", ": >/tmp/go");
        ns.until("counter", "test -e /tmp/done");
        let kept = settled_sizes(&live_log(ns, &pod));
        assert!(
            kept.iter().sum::<u64>() < 30 * MIB,
            "rotation deleted too little: {kept:?}"
        );
        // The container's end may kill this shell before it reports.
        ns.try_exec("counter", ": >/tmp/go");
        ns.ended("counter");
        for number in 1..=100_000 {
            assert_eq!(follower.line().unwrap().parse(), Ok(number));
        }
        assert_eq!(follower.line(), None);
    }

    /// kubernetes/kubernetes#110630: with rotation on a timer, all of this flood lands in one file.
    fn a_flood_is_rotated_as_it_grows(sandbox: &Sandbox) {
        let ns = &sandbox.namespace();
        // This writes 200 MB. The pauses keep it below 320 MiB a second on any machine.
        let bursts = format!(
            "for burst in `seq 20`; do yes {:0199} | head -c 10000000; usleep 30000; done",
            0
        );
        let flood = format!("{WAIT_FOR_GO}; {bursts}; touch /tmp/done; {IDLE}");
        let log = live_log(ns, &ns.run(pod("flood", &flood)));
        let done = AtomicBool::new(false);
        let (most_files, largest) = std::thread::scope(|scope| {
            let sampler = scope.spawn(|| {
                let start = std::time::Instant::now();
                let mut worst = (0, 0);
                while !done.load(Ordering::Relaxed) && start.elapsed() < DEADLINE {
                    let sizes = sizes(&log);
                    worst = (
                        worst.0.max(sizes.len()),
                        sizes.into_iter().fold(worst.1, u64::max),
                    );
                    std::thread::sleep(Duration::from_millis(5));
                }
                worst
            });
            ns.exec(
                "flood",
                "until test -p /tmp/go; do sleep 0.1; done; : >/tmp/go",
            );
            ns.until("flood", "test -e /tmp/done");
            done.store(true, Ordering::Relaxed);
            sampler.join().unwrap()
        });
        println!("the largest file of the flood had {largest} bytes");
        // A listing that straddles a rotation can show a deleted file beside the new one.
        assert!(most_files <= 4, "{most_files} files");
        // The bound is a tenth of a second of output.
        assert!(
            (MIB..33 * MIB).contains(&largest),
            "the largest file had {largest} bytes"
        );
        settled_sizes(&log);
    }

    fn a_rotation_cut_short_is_finished(sandbox: &Sandbox) {
        let ns = &sandbox.namespace();
        let log = live_log(ns, &ns.run(pod("quiet", &format!("{WAIT_FOR_GO}; {IDLE}"))));
        eventually("the first line", || {
            (ns.logs("quiet") == "waiting").then_some(())
        });
        sandbox.kill("node");
        let aside = log.with_added_extension("20260102-030405");
        std::fs::rename(&log, &aside).unwrap();
        sandbox.start("node");
        eventually("a new live file", || log.exists().then_some(()));
        ns.exec("quiet", "echo after >/tmp/go");
        eventually("the next line", || {
            (ns.logs("quiet") == "after").then_some(())
        });
        assert!(
            std::fs::read_to_string(aside)
                .unwrap()
                .ends_with(" waiting\n")
        );
    }
}
