//! A test's own namespace, and the pods in it. Changes go through kubectl, as a user's would.
//! Waiting goes through a watch.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::{DEADLINE, History, ObjectExt, Outcome, Run, Sandbox, block_on, object, report};

/// A namespace that one test has to itself. If the test fails, its pods and events are printed.
pub struct Namespace<'a> {
    pub sandbox: &'a Sandbox,
    pub name: String,
    shared: bool,
}

impl Sandbox {
    /// Creates a namespace that is named after the test, and waits until it can take pods.
    #[track_caller]
    pub fn namespace(&self) -> Namespace<'_> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let thread = std::thread::current();
        let test = thread
            .name()
            .and_then(|name| name.rsplit("::").next())
            .unwrap_or("test")
            .replace('_', "-");
        let name = format!("{test:.24}-{:03}", MADE.fetch_add(1, Ordering::Relaxed));
        self.api
            .post("/api/v1/namespaces", &object("Namespace", &name));
        let namespace = Namespace {
            sandbox: self,
            name,
            shared: false,
        };
        // A pod needs the service account and the ConfigMap, which the controllers create.
        self.api.wait(
            &namespace.path("serviceaccounts"),
            "default",
            "the service account",
            |_| true,
        );
        self.api.wait(
            &namespace.path("configmaps"),
            "kube-root-ca.crt",
            "the cluster's authority",
            |_| true,
        );
        namespace
    }
}

impl Namespace<'_> {
    /// A new namespace in the shared sandbox. Its workloads are deleted when it is dropped.
    #[track_caller]
    pub fn shared() -> Namespace<'static> {
        let mut namespace = Sandbox::shared().namespace();
        namespace.shared = true;
        namespace
    }

    /// The API path of something in the core group, such as `pods` or `pods/web/status`.
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name)
    }

    /// The API path of a collection in version `v1` of another group, such as `apps`.
    pub fn collection(&self, group: &str, plural: &str) -> String {
        format!("/apis/{group}/v1/namespaces/{}/{plural}", self.name)
    }

    pub fn kubectl_command(&self) -> Command {
        let mut command = self.sandbox.kubectl_command();
        command.args(["--namespace", &self.name]);
        command
    }

    /// The output of a kubectl call that must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.kubectl_command().args(args).run().success()
    }

    /// Creates the objects in order, with one kubectl call.
    #[track_caller]
    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)})
            .to_string();
        // To validate, kubectl would parse the API's whole schema on each call.
        self.kubectl_command()
            .args(["create", "--validate=false", "-f", "-"])
            .run_with(list.as_bytes())
            .success();
    }

    /// Sends a strategic merge patch to `object`, given as `KIND/NAME`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        self.kubectl(&["patch", object, "-p", &patch.to_string()]);
    }

    /// Waits until a new role binding lets this service account get a subresource of the node. A
    /// request that came earlier would be refused, and the agent would cache the refusal.
    #[track_caller]
    pub fn wait_for_node_access(&self, account: &str, subresource: &str) {
        let user = format!("system:serviceaccount:{}:{account}", self.name);
        let access = json!({
            "verb": "get",
            "resource": "nodes",
            "subresource": subresource,
            "name": super::NODE,
        });
        let review = json!({"spec": {"user": user, "resourceAttributes": access}});
        super::eventually("the binding to count", || {
            let answer = self.sandbox.api.post(
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            );
            (answer["status"]["allowed"] == true).then_some(())
        });
    }

    /// Creates a pod, and waits until it is Ready.
    #[track_caller]
    pub fn run(&self, pod: Value) -> Value {
        let name = pod.name().to_owned();
        self.create([pod]);
        self.ready(&name)
    }

    /// Creates a pod, and returns what [`Self::output`] does.
    #[track_caller]
    pub fn output_of(&self, pod: Value) -> String {
        let name = pod.name().to_owned();
        self.create([pod]);
        self.output(&name)
    }

    /// Waits until a pod has succeeded, and returns the log of its first container.
    #[track_caller]
    pub fn output(&self, pod: &str) -> String {
        let ended = self.ended(pod);
        let log = self.logs(pod);
        assert_eq!(ended.phase(), "Succeeded", "{pod} wrote:\n{log}");
        log
    }

    /// Deletes a pod, and waits until it is gone.
    #[track_caller]
    pub fn delete(&self, pod: &str) {
        self.kubectl(&["delete", "pod", pod, "--wait=false"]);
        self.gone(pod);
    }

    #[track_caller]
    pub fn pod(&self, name: &str) -> Value {
        self.sandbox.api.get(&self.path(&format!("pods/{name}")))
    }

    /// Starts recording a pod, which need not exist yet.
    #[track_caller]
    pub fn history(&self, pod: &str) -> History {
        self.sandbox.api.history_of(&self.path("pods"), pod)
    }

    /// Starts recording all the pods.
    #[track_caller]
    pub fn pods(&self) -> History {
        self.sandbox.api.history(&self.path("pods"))
    }

    /// Waits until the pod exists and passes `check`.
    #[track_caller]
    pub fn wait(&self, pod: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.history(pod).wait(what, check)
    }

    /// Waits until the pod is Ready. It fails at once if the pod ends first.
    #[track_caller]
    pub fn ready(&self, pod: &str) -> Value {
        let found = self.wait(pod, "Ready", |pod| pod.is("Ready") || has_ended(pod));
        assert!(found.is("Ready"), "{pod} ended instead of becoming Ready");
        found
    }

    /// Waits until the pod has succeeded or failed.
    #[track_caller]
    pub fn ended(&self, pod: &str) -> Value {
        self.wait(pod, "the pod's end", has_ended)
    }

    /// Waits until the pod has left the API.
    #[track_caller]
    pub fn gone(&self, pod: &str) {
        self.history(pod)
            .wait_all("the pod to go", <[Value]>::is_empty);
    }

    /// Starts recording the events about an object.
    #[track_caller]
    pub fn events(&self, about: &str) -> History {
        self.sandbox.api.history(&self.path(&format!(
            "events?fieldSelector=involvedObject.name%3D{about}"
        )))
    }

    /// Waits for an event with this reason, whose message contains `words`.
    #[track_caller]
    pub fn event(&self, about: &str, reason: &str, words: &str) -> Value {
        let matches =
            |event: &Value| event["reason"] == reason && event["message"].text().contains(words);
        self.events(about)
            .wait(&format!("a {reason} event with {words:?}"), matches)
    }

    /// The log of a pod's first container.
    #[track_caller]
    pub fn logs(&self, pod: &str) -> String {
        self.kubectl(&["logs", pod])
    }

    /// Runs a script in `POD` (its first container) or `POD/CONTAINER`.
    #[track_caller]
    pub fn try_exec(&self, target: &str, script: &str) -> Outcome {
        let mut command = self.kubectl_command();
        match target.split_once('/') {
            Some((pod, container)) => command.args(["exec", pod, "-c", container]),
            None => command.args(["exec", target]),
        };
        command.args(["--", "sh", "-ec", script]).run()
    }

    /// Runs a script that must succeed, and returns its output. The script stops at the first
    /// command that fails.
    #[track_caller]
    pub fn exec(&self, target: &str, script: &str) -> String {
        self.try_exec(target, script).success()
    }

    /// Repeats a shell command in a container until it succeeds, and returns its output. The loop
    /// runs within one kubectl call.
    #[track_caller]
    pub fn until(&self, target: &str, condition: &str) -> String {
        self.exec(
            target,
            &format!("until out=$({condition} 2>/dev/null); do sleep 0.2; done; echo \"$out\""),
        )
    }

    /// The namespace itself stays, since deleting it would make the controllers list every kind
    /// many times over.
    fn delete_workloads(&self) {
        for path in [
            self.collection("apps", "deployments"),
            self.collection("apps", "daemonsets"),
            self.collection("apps", "statefulsets"),
            self.collection("batch", "jobs"),
            self.path("services"),
            self.path("pods"),
        ] {
            let options = json!({"propagationPolicy": "Background"});
            let delete = async {
                tokio::time::timeout(DEADLINE, self.sandbox.api.client.delete(&path, &options))
                    .await
            };
            if !matches!(block_on(delete), Ok(Ok(_))) {
                eprintln!("couldn't delete {path}");
            }
        }
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            report::namespace(self.sandbox, &self.name);
            if self.shared {
                report::agent_log(self.sandbox);
            }
        }
        if self.shared {
            self.delete_workloads();
        }
        if !std::thread::panicking() {
            self.sandbox.assert_no_write_was_refused();
        }
    }
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod.phase(), "Succeeded" | "Failed")
}
