//! A cluster that is told things in JSON.

use std::rc::Rc;

use plimsoll_model::Interned;
use plimsoll_placement::catalog::Object;
use plimsoll_placement::{
    Choice, Cluster, Diagnosis, Placer, Pod, Profile, Question, Reader, Standing,
};
use serde_json::{Value, from_value, json};

pub struct World {
    pub cluster: Cluster,
    pub placer: Placer,
    reader: Reader,
    profile: Interned<Profile>,
}

pub fn node(name: &str, cpu: u32) -> Value {
    let allocatable =
        json!({"cpu": cpu.to_string(), "memory": format!("{}Gi", 4 * cpu), "pods": "250"});
    json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": {"allocatable": allocatable}})
}

pub fn pod(name: &str, cpu: u32) -> Value {
    let requests = if cpu == 0 {
        json!({})
    } else {
        json!({"cpu": cpu.to_string()})
    };
    let main = json!({"name": "main", "image": "web", "resources": {"requests": requests}});
    json!({"metadata": {"namespace": "a", "name": name, "uid": name}, "spec": {"containers": [main]}})
}

/// Sets the value at a path such as `spec/priority`.
pub fn set(mut object: Value, path: &str, value: Value) -> Value {
    *path
        .split('/')
        .fold(&mut object, |parent, key| &mut parent[key]) = value;
    object
}

impl World {
    pub fn new(nodes: impl IntoIterator<Item = Value>) -> Self {
        Self::with(Profile::default(), nodes)
    }

    pub fn with(profile: Profile, nodes: impl IntoIterator<Item = Value>) -> Self {
        let mut cluster = Cluster::default();
        cluster.replace_nodes(
            nodes
                .into_iter()
                .map(|node| from_value(node).unwrap())
                .collect(),
            [],
        );
        Self {
            cluster,
            placer: Placer::default(),
            reader: Reader::default(),
            profile: Interned::new(profile),
        }
    }

    pub fn add<T: Object>(&mut self, object: Value) {
        self.cluster
            .edit::<T>(|table| table.put(from_value(object).unwrap()));
    }

    pub fn put(&mut self, pod: &Value, node: &str) {
        self.cluster.put_pod(
            self.reader.pod(pod.to_string().as_bytes()).unwrap().pod,
            node,
        );
    }

    pub fn ask(&mut self, pod: &Value) -> (Rc<Pod>, Rc<Question>) {
        let sighting = self.reader.pod(pod.to_string().as_bytes()).unwrap();
        let Standing::Unbound(unbound) = sighting.standing else {
            panic!("{pod} has a node")
        };
        let question = Question::new(&self.cluster, &sighting.pod, &unbound.wishes, &self.profile);
        (sighting.pod, Rc::new(question))
    }

    /// The choice, which then holds, or the message that says why there is none.
    pub fn place(&mut self, pod: &Value) -> Result<Choice, String> {
        let (pod, question) = self.ask(pod);
        let choice = self.placer.choose(&self.cluster, &question);
        let choice = choice.ok_or_else(|| Diagnosis::new(&self.cluster, &question).to_string())?;
        self.cluster.put_pod(pod, &choice.node);
        choice
            .reservations
            .iter()
            .for_each(|reservation| self.cluster.assume(reservation, Some(&choice.node)));
        Ok(choice)
    }

    pub fn node_for(&mut self, pod: &Value) -> String {
        self.place(pod).unwrap().node.to_string()
    }
}
