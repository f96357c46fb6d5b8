//! A folder that pods write to and the test reads, even while the API server or the agent is away.

use std::path::PathBuf;

use crate::harness::*;

/// The folder. Each file in it is a note, to which a pod appends lines.
pub struct Notes(pub PathBuf);

impl Notes {
    pub fn new(ns: &Namespace) -> Self {
        let folder = ns.sandbox.folder.join("notes").join(&ns.name);
        std::fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    /// Mounts the folder at `/notes` in the pod's containers.
    pub fn attach(&self, pod: Value) -> Value {
        pod.volume("notes", json!({"hostPath": {"path": self.0}}))
    }

    /// A pod that adds a line to the note `NAME` each time that it starts, and exits with 1 when
    /// the test calls [`Self::crash`].
    pub fn crasher(&self, name: &str) -> Value {
        let wait = format!("until rm /notes/{name}.crash 2>/dev/null; do sleep 0.2; done");
        self.attach(pod(
            name,
            &format!("trap 'exit 0' TERM; echo started >>/notes/{name}; {wait}; exit 1"),
        ))
    }

    pub fn crash(&self, name: &str) {
        self.write(&format!("{name}.crash"), "");
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.0.join(file), text).unwrap();
    }

    /// The whole lines of a note. A note that doesn't exist has none.
    pub fn lines(&self, file: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.0.join(file)).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(str::to_owned)
            .collect()
    }

    /// Waits until a note has at least this many lines.
    #[track_caller]
    pub fn wait(&self, file: &str, lines: usize) -> Vec<String> {
        eventually(&format!("{lines} lines in {file}"), || {
            Some(self.lines(file)).filter(|all| all.len() >= lines)
        })
    }

    /// Waits until a note has gained this many lines.
    #[track_caller]
    pub fn wait_more(&self, file: &str, lines: usize) {
        self.wait(file, self.lines(file).len() + lines);
    }
}

/// A probe that runs `script` every second.
pub fn probe(script: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 60})
}
