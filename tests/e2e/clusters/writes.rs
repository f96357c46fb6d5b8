//! Writes that go on during a fault or an upgrade, and the check that none was lost.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::machine::Machine;
use crate::harness::*;

/// Tries to create an object, and returns whether it is known to exist now.
pub fn write(ns: &Namespace, path: &str, object: &Value) -> bool {
    let answer = block_on(ns.sandbox.api.client.post::<Value>(path, object));
    answer.map_or_else(|error| error.code() == Some(409), |_| true)
}

/// A steady stream of new ConfigMaps and pods, with the names of those that were acknowledged.
#[derive(Default)]
pub struct Load {
    pub config_maps: Mutex<Vec<String>>,
    pods: Mutex<Vec<String>>,
    ended: AtomicBool,
}

/// Sets a flag when it is dropped, which stops a background thread even if the test has failed.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Load {
    pub fn start<'a>(
        &'a self,
        scope: &'a std::thread::Scope<'a, '_>,
        ns: &'a Namespace,
        worker: &'a Machine,
    ) -> SetOnDrop<'a> {
        let run = jiff::Timestamp::now().as_second();
        scope.spawn(move || {
            for number in (0..).take_while(|_| !self.ended.load(Ordering::Relaxed)) {
                let name = format!("w{run}-{number}");
                if write(ns, &ns.path("configmaps"), &object("ConfigMap", &name)) {
                    self.config_maps.lock().unwrap().push(name.clone());
                }
                if number % 25 == 0
                    && write(
                        ns,
                        &ns.path("pods"),
                        &idle_pod(&name).spec(worker.node_selector()),
                    )
                {
                    self.pods.lock().unwrap().push(name);
                }
                // This sets the rate of the writes.
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        SetOnDrop(&self.ended)
    }

    /// Every acknowledged write must be in the victim's own copy of the data, and each pod must
    /// run.
    pub fn assert_nothing_was_lost(self, ns: &Namespace, pods: &History, victim: &Machine) {
        let mut list = victim.command(&["kubectl", "--server=https://127.0.0.1:6443"]);
        list.args(["-n", &ns.name, "get", "configmaps,pods", "-o", "name"]);
        let listed = eventually("its API server", || {
            Some(list.run()).filter(|outcome| outcome.status.success())
        });
        let config_maps = self.config_maps.into_inner().unwrap();
        let created_pods = self.pods.into_inner().unwrap();
        for (kind, names) in [("configmap", &config_maps), ("pod", &created_pods)] {
            for name in names {
                let object = format!("{kind}/{name}");
                assert!(
                    listed.stdout.lines().any(|line| line == object),
                    "{object} was lost"
                );
            }
        }
        pods.wait_all("the load's pods", |all| {
            let is_ready = |name| all.iter().any(|pod| pod.name() == name && pod.is("Ready"));
            created_pods.iter().all(is_ready)
        });
    }

    /// Waits until the load has made one more pod, and that pod is Ready.
    pub fn wait_for_more(&self, pods: &History) {
        let count = self.pods.lock().unwrap().len();
        let name = eventually("the load to make a pod", || {
            self.pods.lock().unwrap().get(count).cloned()
        });
        pods.wait("the load's pod to be Ready", |pod| {
            pod.name() == name && pod.is("Ready")
        });
    }
}
