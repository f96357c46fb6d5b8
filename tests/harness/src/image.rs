//! Builds container images for tests, from the host's static busybox.

use std::process::Command;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::{Manifest, Run};

/// An image with busybox's programs in `/bin`.
pub struct Image {
    tag: String,
    config: Value,
    files: Vec<(String, Vec<u8>)>,
}

impl Image {
    pub fn new(tag: &str) -> Self {
        // The label gives each tag its own image ID.
        let config = json!({"Cmd": ["sh"], "Env": ["PATH=/bin"], "Labels": {"tag": tag}});
        Self {
            tag: tag.to_owned(),
            config,
            files: Vec::new(),
        }
    }

    /// Sets fields of the image's configuration, such as `User`, `Entrypoint` or `StopSignal`.
    pub fn config(mut self, fields: Value) -> Self {
        self.config = self.config.with(fields);
        self
    }

    /// Adds an executable file. The path is relative to the root.
    pub fn file(mut self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.to_owned(), contents.into()));
        self
    }

    /// The image as `docker save` would write it.
    pub fn archive(&self) -> Vec<u8> {
        let layer = self.layer();
        let hash: String = digest(&SHA256, &layer)
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let config = json!({
            "architecture": architecture, "os": "linux", "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{hash}")]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [self.tag], "Layers": ["layer.tar"]}]);
        let mut archive = Builder::new(Vec::new());
        add_file(&mut archive, "layer.tar", &layer);
        add_file(&mut archive, "config.json", config.to_string().as_bytes());
        add_file(
            &mut archive,
            "manifest.json",
            manifest.to_string().as_bytes(),
        );
        archive.into_inner().unwrap()
    }

    fn layer(&self) -> Vec<u8> {
        let busybox = Command::new("sh")
            .args(["-c", "command -v busybox"])
            .run()
            .success();
        let mut layer = Builder::new(Vec::new());
        layer
            .append_data(
                &mut header(EntryType::Directory, 0o1777, 0),
                "tmp",
                std::io::empty(),
            )
            .unwrap();
        add_file(&mut layer, "bin/busybox", &std::fs::read(&busybox).unwrap());
        for applet in Command::new(&busybox)
            .arg("--list")
            .run()
            .success()
            .lines()
            .filter(|name| *name != "busybox")
        {
            layer
                .append_link(
                    &mut header(EntryType::Symlink, 0o777, 0),
                    format!("bin/{applet}"),
                    "busybox",
                )
                .unwrap();
        }
        for (path, contents) in &self.files {
            add_file(&mut layer, path, contents);
        }
        layer.into_inner().unwrap()
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size as u64);
    header
}

fn add_file(archive: &mut Builder<Vec<u8>>, path: &str, contents: &[u8]) {
    archive
        .append_data(
            &mut header(EntryType::Regular, 0o755, contents.len()),
            path,
            contents,
        )
        .unwrap();
}
