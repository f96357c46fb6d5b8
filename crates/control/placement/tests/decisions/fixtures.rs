//! A scheduler's cache that tests fill with JSON, and builders for that JSON.

use std::rc::Rc;

use plimsoll_model::Interned;
use plimsoll_placement::objects::{Assignment, CachedObject, PodDecoder, PodInfo};
use plimsoll_placement::{
    Diagnosis, EquivalenceClass, Placer, ScheduleResult, SchedulerCache, SchedulerProfile,
};
use serde_json::{Value, from_value, json};

pub struct TestCluster {
    pub cache: SchedulerCache,
    pub placer: Placer,
    decoder: PodDecoder,
    profile: Interned<SchedulerProfile>,
}

/// A node with this many CPUs, and 4 GiB of memory for each.
pub fn node(name: &str, cpu: u32) -> Value {
    let memory = format!("{}Gi", 4 * cpu);
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": {"cpu": cpu.to_string(), "memory": memory, "pods": "250"}},
    })
}

/// A pod in the namespace `a` that requests this many CPUs. Its UID is its name.
pub fn pod(name: &str, cpu: u32) -> Value {
    let requests = match cpu {
        0 => json!({}),
        _ => json!({"cpu": cpu.to_string()}),
    };
    let main = json!({"name": "main", "image": "web", "resources": {"requests": requests}});
    json!({
        "metadata": {"namespace": "a", "name": name, "uid": name},
        "spec": {"containers": [main]},
    })
}

/// Sets the value at a path such as `spec/priority`.
pub fn set(mut object: Value, path: &str, value: Value) -> Value {
    let field = path
        .split('/')
        .fold(&mut object, |parent, key| &mut parent[key]);
    *field = value;
    object
}

impl TestCluster {
    pub fn new(nodes: impl IntoIterator<Item = Value>) -> Self {
        Self::with(SchedulerProfile::default(), nodes)
    }

    pub fn with(profile: SchedulerProfile, nodes: impl IntoIterator<Item = Value>) -> Self {
        let nodes = nodes.into_iter().map(|node| from_value(node).unwrap());
        let mut cache = SchedulerCache::default();
        cache.replace_nodes(nodes.collect(), []);
        Self {
            cache,
            placer: Placer::default(),
            decoder: PodDecoder::default(),
            profile: Interned::new(profile),
        }
    }

    pub fn add<T: CachedObject>(&mut self, object: Value) {
        self.cache
            .update::<T>(|lister| lister.put(from_value(object).unwrap()));
    }

    /// Puts a pod on a node, whether it fits or not.
    pub fn put(&mut self, pod: &Value, node: &str) {
        let decoded = self.decoder.decode(pod.to_string().as_bytes()).unwrap();
        self.cache.put_pod(decoded.pod, node);
    }

    pub fn decode_pending(&mut self, pod: &Value) -> (Rc<PodInfo>, Rc<EquivalenceClass>) {
        let decoded = self.decoder.decode(pod.to_string().as_bytes()).unwrap();
        let Assignment::Unbound(unbound) = decoded.assignment else {
            panic!("{pod} has a node")
        };
        let class = EquivalenceClass::new(
            &self.cache,
            &decoded.pod,
            &unbound.constraints,
            &self.profile,
        );
        (decoded.pod, Rc::new(class))
    }

    /// Schedules and assumes a pod. The error is the message that its FailedScheduling event has.
    pub fn place(&mut self, pod: &Value) -> Result<ScheduleResult, String> {
        let (pod, class) = self.decode_pending(pod);
        let Some(result) = self.placer.schedule_pod(&self.cache, &class) else {
            return Err(Diagnosis::new(&self.cache, &class).to_string());
        };
        self.cache.put_pod(pod, &result.node);
        self.cache
            .assume_volumes(&result.volume_bindings, &result.node);
        Ok(result)
    }

    pub fn node_for(&mut self, pod: &Value) -> String {
        self.place(pod).unwrap().node.to_string()
    }
}
