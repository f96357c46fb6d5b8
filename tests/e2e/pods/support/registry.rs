//! Debian's docker-registry, with a password, on the node's loopback address.

use std::process::{Child, Stdio};

use crate::harness::*;

pub const USER: &str = "sailor";
pub const PASSWORD: &str = "open sesame";
/// The user and the password, as `htpasswd -nB -C 4` writes them.
const HTPASSWD: &str = "sailor:$2y$04$RGfdslud061tQtjCPpll5.1WrBWKVuH5oNiZp/mUI1LDTh2pkO7Li\n";

/// A program that listens on the node until this is dropped.
pub struct Daemon(Child);

impl Daemon {
    #[track_caller]
    pub fn start(ns: &Namespace, port: u16, command: &str) -> Self {
        let script = format!("{command} >/dev/null 2>&1 & read -r _; kill $!");
        let daemon = Self(
            ns.sandbox
                .command("sh")
                .args(["-c", &script])
                .stdin(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        ns.sandbox.sh(&format!(
            "until busybox netstat -ltn | grep -q ':{port} '; do sleep 0.1; done"
        ));
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Waiting closes the script's input first, which makes it kill the program.
        self.0.wait().ok();
    }
}

pub struct Registry<'a> {
    ns: &'a Namespace<'a>,
    pub address: String,
    _daemon: Daemon,
}

impl<'a> Registry<'a> {
    #[track_caller]
    pub fn start(ns: &'a Namespace, port: u16) -> Self {
        let found = ns.sandbox.command("docker-registry").arg("--version").run();
        assert!(
            found.status.success(),
            "this test needs the docker-registry package: {}",
            found.stderr
        );
        let folder = ns.sandbox.folder.join(format!("registry-{port}"));
        let config = json!({
            "version": "0.1",
            "http": {"addr": format!("127.0.0.1:{port}")},
            "storage": {"filesystem": {"rootdirectory": folder.join("data")}},
            "auth": {"htpasswd": {"realm": "test", "path": folder.join("htpasswd")}},
        });
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("htpasswd"), HTPASSWD).unwrap();
        std::fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
        let daemon = Daemon::start(
            ns,
            port,
            &format!("docker-registry serve '{}/config.yaml'", folder.display()),
        );
        Self {
            ns,
            address: format!("localhost:{port}"),
            _daemon: daemon,
        }
    }

    pub fn image(&self, name: &str) -> String {
        format!("{}/{name}", self.address)
    }

    /// Pushes an image whose `$VERSION` is `version`. The node's own images don't change.
    #[track_caller]
    pub fn push(&self, name: &str, version: &str) {
        let tag = self.image(name);
        let space = self.address.replace(':', "-");
        let image =
            Image::new(&tag).config(json!({"Env": ["PATH=/bin", format!("VERSION={version}")]}));
        let script = format!(
            "ctr -n {space} images import --no-unpack -
             ctr -n {space} images push --plain-http --user '{USER}:{PASSWORD}' {tag}"
        );
        self.ns
            .sandbox
            .command("sh")
            .args(["-ec", &script])
            .run_with(&image.archive())
            .success();
    }

    /// A pull secret for this registry.
    pub fn secret(&self, name: &str, password: &str) -> Value {
        let config = json!({"auths": {&self.address: {"username": USER, "password": password}}});
        super::secret(name, json!({".dockerconfigjson": config.to_string()}))
            .with(json!({"type": "kubernetes.io/dockerconfigjson"}))
    }
}
