//! `--logging-format=json`, on the agent, the scheduler and the controllers.

mod ours {
    use crate::harness::*;

    const PARTS: [&str; 3] = ["node", "scheduler", "controllers"];

    #[test]
    fn each_part_can_log_json() {
        with_exclusive_sandbox(|sandbox, ns| {
            let began = jiff::Timestamp::now().as_millisecond() as f64;
            let earlier_lines = PARTS.map(|part| {
                sandbox.stop(part);
                let earlier = sandbox.log(part).lines().count();
                let args = [part, "--arg=--logging-format=json"];
                sandbox.control("start-part").args(args).run().success();
                earlier
            });
            // A Job's pod runs only if all three parts work.
            let spec = json!({"template": {"spec": one_shot("job", "true")["spec"]}});
            let job = json!({"metadata": {"name": "job"}, "spec": spec});
            sandbox.api.post(&ns.collection("batch", "jobs"), &job);
            ns.pods()
                .wait("its pod's end", |pod| pod.phase() == "Succeeded");

            for (part, earlier) in PARTS.into_iter().zip(earlier_lines) {
                eventually("a new line", || {
                    (sandbox.log(part).lines().count() > earlier).then_some(())
                });
                sandbox.stop(part);
                for line in sandbox.log(part).lines().skip(earlier) {
                    let entry: Value = serde_json::from_str(line).expect(line);
                    assert!(entry["ts"].as_f64() >= Some(began), "{part}: {line}");
                    assert!(!entry["msg"].text().is_empty(), "{part}: {line}");
                    assert!(entry["caller"].text().contains(".rs:"), "{part}: {line}");
                }
                sandbox.start(part);
            }
        });
    }
}
