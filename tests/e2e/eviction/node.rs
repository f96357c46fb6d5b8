//! The node that the eviction scenarios share, with idle pods that must outlive them all.

use crate::harness::*;

pub struct TestNode {
    pub ns: Namespace<'static>,
    /// The fields of the KubeletConfiguration that all scenarios share.
    base_config: Value,
    /// The idle pods, as they were when they had started.
    bystanders: Vec<Value>,
    sandbox: StaticSandbox,
}

impl Fixture for TestNode {
    fn after_scenario(&self) {
        self.sandbox.after_scenario();
    }
}

/// Whether a threshold evicts at once, or only after a grace period.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThresholdKind {
    Hard,
    Soft,
}

impl ThresholdKind {
    /// The fields of a KubeletConfiguration that set such a threshold for each signal and amount.
    pub fn thresholds(self, list: &[(&str, &str)]) -> Value {
        let each = |grace: Option<&str>| {
            Value::from_iter(list.iter().map(|(key, text)| (*key, grace.unwrap_or(text))))
        };
        match self {
            Self::Hard => json!({"evictionHard": each(None)}),
            Self::Soft => {
                json!({"evictionSoft": each(None), "evictionSoftGracePeriod": each(Some("2s"))})
            }
        }
    }

    /// What an evicted pod's message says of such a threshold.
    pub fn words(self) -> &'static str {
        if self == Self::Hard {
            "(hard threshold)"
        } else {
            "(soft threshold, met for 2s)"
        }
    }

    pub fn name(self, stem: &str) -> String {
        format!("{stem}-{self:?}").to_lowercase()
    }
}

/// A pod that is bound to the node already, so that no taint keeps it away. It runs `script` and
/// then waits.
pub fn bound(name: &str, script: &str) -> Value {
    pod(name, &format!("{script}\n{IDLE}")).spec(json!({"nodeName": NODE}))
}

impl TestNode {
    /// Restarts the sandbox's agent with `base_config`.
    pub fn new(sandbox: Sandbox, base_config: Value) -> Self {
        let sandbox = StaticSandbox::new(sandbox);
        let node = Self {
            ns: sandbox.get().namespace(),
            base_config: base_config.with(json!({"evictionPressureTransitionPeriod": "2s"})),
            bystanders: Vec::new(),
            sandbox,
        };
        node.configure(json!({}));
        node
    }

    pub fn add_bystanders(&mut self, count: usize) {
        let names = Vec::from_iter((0..count).map(|index| format!("idle-{index}")));
        self.ns.create(names.iter().map(|name| bound(name, "")));
        self.bystanders = names.iter().map(|name| self.ns.ready(name)).collect();
    }

    /// Restarts the agent with these settings over the shared ones.
    pub fn configure(&self, fields: Value) {
        self.sandbox
            .reconfigure_agent(self.base_config.clone().with(fields));
    }

    pub fn history(&self) -> History {
        self.sandbox.api.history_of("/api/v1/nodes", NODE)
    }

    /// Waits until the node has no pressure condition and no taint.
    #[track_caller]
    pub fn wait_for_no_pressure(&self) {
        let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure"];
        let is_calm = |node: &Value| {
            node["spec"]["taints"].is_null() && !conditions.iter().any(|kind| node.is(kind))
        };
        self.sandbox.wait_node("no pressure and no taint", is_calm);
    }

    /// Runs `cause`, which must raise the condition and its taint, and get `victim` evicted to
    /// relieve the node. The pod's message must have all of `words`.
    #[track_caller]
    pub fn expect_eviction(
        &self,
        condition: &str,
        victim: &str,
        words: &[&str],
        cause: impl FnOnce(),
    ) -> Value {
        self.wait_for_no_pressure();
        let history = self.history();
        cause();
        let pod = self.wait_for_eviction(victim, words);
        assert_eq!(
            pod.condition("DisruptionTarget")["reason"],
            "TerminationByKubelet",
            "{pod}"
        );
        let key = format!(
            "node.kubernetes.io/{}",
            condition.to_lowercase().replace("pressure", "-pressure")
        );
        let tainted = |node: &Value| {
            node["spec"]["taints"]
                .items()
                .iter()
                .any(|taint| taint["key"] == key)
        };
        history.wait(condition, |node| node.is(condition));
        history.wait(&key, tainted);
        pod
    }

    /// Waits until a pod has been evicted, with all of `words` in its message.
    #[track_caller]
    pub fn wait_for_eviction(&self, name: &str, words: &[&str]) -> Value {
        let pod = self.ns.ended(name);
        let message = pod["status"]["message"].text();
        println!("{name}: {message}");
        assert_eq!(
            (pod.phase(), pod["status"]["reason"].text()),
            ("Failed", "Evicted"),
            "{pod}"
        );
        assert!(
            words.iter().all(|words| message.contains(words)),
            "{message:?} lacks some of {words:?}"
        );
        pod
    }

    /// Once the pressure has gone, the idle pods and these others must be untouched.
    #[track_caller]
    pub fn assert_spared(&self, others: &[&Value]) {
        self.wait_for_no_pressure();
        for before in self.bystanders.iter().chain(others.iter().copied()) {
            let now = self.ns.pod(before.name());
            assert!(
                now.is_running("main") && now.condition("DisruptionTarget").is_null(),
                "{now}"
            );
            assert_eq!(now.container_id("main"), before.container_id("main"));
        }
    }
}

/// The number that follows `label` in an evicted pod's message, in bytes if it has a unit.
#[track_caller]
pub fn amount_in_message(pod: &Value, label: &str) -> i64 {
    let (_, rest) = pod["status"]["message"].text().split_once(label).unwrap();
    rest.split([',', '.', ' '])
        .next()
        .unwrap()
        .parse::<plimsoll_model::Quantity>()
        .unwrap()
        .value()
}
