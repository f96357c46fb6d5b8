//! Plays the same random autoscalers on our controller and on upstream's, and compares.

use plimsoll_twins::compare::differences;
use plimsoll_twins::seeds;

use super::{AdaptedCluster, FLAGS, generate, play, remove_workloads};
use crate::controllers::support::restart_controllers;
use crate::harness::*;

/// More autoscalers at once would keep the API server too busy.
const BATCH: usize = 60;

pub fn random_autoscalers_decide_as_upstreams_do(cluster: &AdaptedCluster) {
    let cases = Vec::from_iter(seeds::choose(40, 600).map(generate::case));
    let mut report = String::new();
    let mut scaled = 0;
    for cases in cases.chunks(BATCH) {
        let ns = cluster.prepare(cases);
        let [upstream, ours] = ["upstream", "ours"]
            .map(|program| play(&ns, cases, || restart_controllers(cluster, program, &FLAGS)));
        for ((case, ours), upstream) in cases.iter().zip(ours).zip(upstream) {
            scaled += usize::from(upstream.iter().any(|round| round["hasScaled"] == true));
            let found = differences(&comparable(ours), &comparable(upstream));
            if !found.is_empty() {
                report += &format!("\n{case:?}\n");
                report.extend(found.iter().map(|difference| format!("{difference}\n")));
            }
        }
        remove_workloads(&ns);
    }
    assert!(report.is_empty(), "the programs differ:\n{report}");
    assert!(scaled >= cases.len() / 3, "only {scaled} cases scaled");
}

/// While the metrics fail, some fields keep what an earlier reconcile wrote. If that one scaled the
/// target, its write of the status may have lost the race with the test's mark.
fn comparable(mut rounds: Vec<Value>) -> Value {
    for index in 1..rounds.len() {
        let has_scaled = rounds[index]["scales"] != rounds[index - 1]["scales"];
        if has_scaled && rounds[index]["ScalingActive"].text().starts_with("False") {
            for field in ["desiredReplicas", "ScalingLimited"] {
                rounds[index][field] = Value::Null;
            }
        }
        rounds[index]["hasScaled"] = Value::Null;
    }
    rounds.into()
}
