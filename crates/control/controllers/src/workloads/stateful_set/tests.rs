//! Tests of the StatefulSet's plan. The set is rolling from the image `old` to the image `new`.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::plan::{Inputs, Revisions, belongs_to, check_strategy, plan, status};
use crate::cache::resource::STATEFUL_SETS;
use crate::cache::{Object, Typed};
use crate::testing::{self, NOW, with, written};
use crate::views::stateful_set::StatefulSet;
use crate::workloads::backoff::FailedPodBackoff;
use crate::workloads::fixtures::{names, pod, revision, template};
use crate::workloads::history::History;

struct Fixture {
    set: Typed<StatefulSet>,
    pods: Vec<Rc<Object>>,
    history: History,
}

impl Fixture {
    /// `pods` has a word for each ordinal from 0: its image, `failed`, `leaving`, or `-` for none.
    fn new(spec: Value, pods: &str) -> Self {
        let whole = json!({
            "metadata": {"name": "web", "uid": "set", "generation": 2},
            "spec": {
                "replicas": 2,
                "serviceName": "peers",
                "selector": {"matchLabels": {"app": "web"}},
                "template": template("new"),
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
            },
            "status": {"currentRevision": "web-old", "currentReplicas": 1},
        });
        let set: Typed<StatefulSet> =
            testing::typed(STATEFUL_SETS, &with(whole, json!({"spec": spec})));
        let replica = |(ordinal, word): (usize, &str)| {
            let name = format!("web-{ordinal}");
            let labels = json!({
                "controller-revision-hash": format!("web-{word}"),
                "statefulset.kubernetes.io/pod-name": name,
            });
            let mut changes = json!({"metadata": {"labels": labels}});
            if word == "failed" {
                changes["status"] = json!({"phase": "Failed", "conditions": null});
            }
            if word == "leaving" {
                changes["metadata"]["deletionTimestamp"] = json!(NOW);
            }
            (word != "-").then(|| pod(&name, changes))
        };
        let words = pods.split_whitespace().enumerate();
        let revisions = [revision("older", 1), revision("old", 2), revision("new", 3)];
        Self {
            pods: words.filter_map(replica).collect(),
            history: History::new(&set.spec.template, &revisions).unwrap(),
            set,
        }
    }

    fn inputs(&self) -> Inputs<'_> {
        Inputs {
            set: &self.set,
            pods: &self.pods,
            revisions: Revisions::of(&self.set, &self.history).unwrap(),
        }
    }
}

#[test]
fn pods_are_created_from_the_right_revision_and_deleted_from_the_top() {
    let usual = || json!({});
    let strategy =
        |strategy| json!({"podManagementPolicy": "Parallel", "updateStrategy": strategy});
    let partitioned = || strategy(json!({"rollingUpdate": {"partition": 1}}));
    let on_delete = || strategy(json!({"type": "OnDelete", "rollingUpdate": null}));
    let no_partition = strategy(json!({"rollingUpdate": null}));
    let limited = |limit: Value| strategy(json!({"rollingUpdate": {"maxUnavailable": limit}}));
    let recreate = || strategy(json!({"type": "Recreate", "rollingUpdate": null}));
    let unknown = strategy(json!({"type": "Newer", "rollingUpdate": null}));
    let from_one = json!({"ordinals": {"start": 1}});
    // Each case: the pods to create as `NAME=IMAGE`, and those to delete.
    for (case, spec, pods, create, delete) in [
        ("a new set", usual(), "", "web-0=new", ""),
        ("settled", usual(), "new new", "", ""),
        ("an update", usual(), "old old", "", "web-1"),
        ("a scale-down first", usual(), "old old old", "", "web-2"),
        ("a partition", partitioned(), "", "web-0=old web-1=new", ""),
        ("below the partition", partitioned(), "old new", "", ""),
        ("by the status", no_partition, "", "web-0=old web-1=new", ""),
        ("OnDelete waits", on_delete(), "old old", "", ""),
        ("OnDelete updates", on_delete(), "- old", "web-0=new", ""),
        (
            "two at once",
            limited(json!(2)),
            "old old",
            "",
            "web-1 web-0",
        ),
        (
            "all at once",
            limited(json!("100%")),
            "old old",
            "",
            "web-1 web-0",
        ),
        (
            "rounded down",
            limited(json!("99%")),
            "old old",
            "",
            "web-1",
        ),
        (
            "but not to none",
            limited(json!("1%")),
            "old old",
            "",
            "web-1",
        ),
        ("Recreate", recreate(), "old new old", "", "web-2 web-0"),
        ("before any new pod", recreate(), "- old", "", "web-1"),
        ("it waits for the old", recreate(), "- leaving", "", ""),
        ("then it creates", recreate(), "- new", "web-0=new", ""),
        ("an unknown strategy", unknown, "- old", "web-0=new", ""),
        ("below the start", from_one, "new new new", "", "web-0"),
    ] {
        let fixture = Fixture::new(spec, pods);
        let backoff = &mut FailedPodBackoff::default();
        let plan = plan(&fixture.inputs(), backoff, NOW, Instant::now());
        let describe = |ordinal: &i64| {
            let pod = plan.pod_builder.build(*ordinal);
            let image = &pod.spec.containers[0].image;
            let revision = &pod.metadata.labels["controller-revision-hash"];
            assert_eq!(*revision, format!("web-{image}"), "{case}");
            format!("{}={image}", pod.metadata.name)
        };
        let created: Vec<_> = plan.create.iter().map(describe).collect();
        assert_eq!(created.join(" "), create, "{case}");
        assert_eq!(names(&plan.delete), delete, "{case}");
    }
}

#[test]
fn a_pod_has_its_identity_and_an_adopted_one_gets_it() {
    let mut fixture = Fixture::new(json!({}), "new");
    fixture.pods.push(pod("web-1", json!({})));
    let backoff = &mut FailedPodBackoff::default();
    let plan = plan(&fixture.inputs(), backoff, NOW, Instant::now());
    let patched = plan.replicas.iter().map(|it| it.missing_labels.is_some());
    assert_eq!(patched.collect::<Vec<_>>(), [false, true]);

    let pod = json!(plan.pod_builder.build(7));
    let labels = json!({
        "app": "web",
        "controller-revision-hash": "web-new",
        "statefulset.kubernetes.io/pod-name": "web-7",
        "apps.kubernetes.io/pod-index": "7",
    });
    assert_eq!(pod["metadata"]["labels"], labels);
    let identity = json!({"hostname": "web-7", "subdomain": "peers"});
    assert_eq!(pod["spec"], with(template("new")["spec"].take(), identity));
}

#[test]
fn a_failed_pod_is_replaced_after_a_back_off() {
    let fixture = Fixture::new(json!({}), "failed");
    let backoff = &mut FailedPodBackoff::default();
    let start = Instant::now();
    let delay = Duration::from_secs(1);
    let waiting = plan(&fixture.inputs(), backoff, NOW, start);
    assert_eq!(names(&waiting.delete_terminated), "");
    assert_eq!(waiting.requeue_after, Some(delay));
    let due = plan(&fixture.inputs(), backoff, NOW, start + delay);
    assert_eq!(names(&due.delete_terminated), "web-0");
}

#[test]
fn only_a_plain_number_is_an_ordinal() {
    let set = Fixture::new(json!({}), "").set.object;
    let names = ["web-0", "web-10", "web-01", "web-+1", "web-a-1", "web1"];
    let belongs = names.map(|name| belongs_to(&set, &pod(name, json!({}))));
    assert_eq!(belongs, [true, true, false, false, false, false]);
}

#[test]
fn the_current_revision_moves_when_the_rollout_ends() {
    for (pods, current, updated_replicas, expired) in [
        ("old new", "web-old", 1, "web-older"),
        ("older new", "web-old", 1, ""),
        ("new new", "web-new", 2, "web-older"),
        ("new new new", "web-old", 3, "web-older"),
    ] {
        let mut fixture = Fixture::new(json!({"revisionHistoryLimit": 0}), pods);
        let planned = status(&fixture.inputs(), &fixture.history, NOW);
        assert_eq!(names(&planned.expired_revisions), expired, "{pods}");
        let stored = written(&planned.update.unwrap());
        assert_eq!(stored["status"]["currentRevision"], current, "{pods}");
        assert_eq!(stored["status"]["updateRevision"], "web-new");
        assert_eq!(stored["status"]["updatedReplicas"], updated_replicas);
        assert_eq!(stored["status"]["collisionCount"], 0);

        fixture.set = testing::typed(STATEFUL_SETS, &stored);
        let again = status(&fixture.inputs(), &fixture.history, NOW);
        assert_eq!(again.update, None, "{pods}");
    }
}

#[test]
fn a_set_that_is_being_deleted_still_counts_its_pods() {
    let Fixture { set, pods, .. } = Fixture::new(json!({}), "old old failed");
    let status = super::plan::status_while_deleted(&set, &pods, NOW)
        .unwrap()
        .wanted
        .status;
    let counts = [
        status.replicas,
        status.ready_replicas,
        status.current_replicas,
    ];
    assert_eq!((counts, &*status.current_revision), ([3, 2, 2], "web-old"));
}

#[test]
fn replicas_from_the_first_unhealthy_one_are_held_up() {
    use super::claims::Role::{HeldUp, Replica};
    for (policy, pods, expected) in [
        ("OrderedReady", "new failed new", [Replica, HeldUp, HeldUp]),
        ("Parallel", "new failed new", [Replica, HeldUp, Replica]),
        ("Parallel", "new new - new", [Replica, Replica, HeldUp]),
    ] {
        let spec = json!({"replicas": 4, "podManagementPolicy": policy});
        let fixture = Fixture::new(spec, pods);
        let backoff = &mut FailedPodBackoff::default();
        let plan = plan(&fixture.inputs(), backoff, NOW, Instant::now());
        let roles: Vec<_> = plan.replicas.iter().map(|it| it.role).collect();
        assert_eq!(roles, expected, "{policy}");
    }
}

#[test]
fn a_pod_uses_up_max_unavailable_until_it_has_been_ready_for_long_enough() {
    let mut fixture = Fixture::new(
        json!({
            "podManagementPolicy": "Parallel",
            "minReadySeconds": 10,
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": 1}},
        }),
        "old",
    );
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": NOW});
    let metadata = json!({"labels": {"controller-revision-hash": "web-new"}});
    let changes = json!({"metadata": metadata, "status": {"conditions": [ready]}});
    fixture.pods.push(pod("web-1", changes));
    for (waited, deleted) in [(10, ""), (11, "web-0")] {
        let backoff = &mut FailedPodBackoff::default();
        let plan = plan(
            &fixture.inputs(),
            backoff,
            NOW.plus_seconds(waited),
            Instant::now(),
        );
        assert_eq!(names(&plan.delete), deleted);
    }
}

#[test]
fn an_unknown_strategy_is_named_in_a_warning() {
    let warning = |name| {
        let spec = json!({"updateStrategy": {"type": name}});
        check_strategy(&Fixture::new(spec, "").set)
    };
    assert_eq!(
        ["RollingUpdate", "OnDelete", "Recreate"].map(warning),
        [None, None, None]
    );
    assert!(warning("Newer").unwrap().message.contains("type Newer"));
}
