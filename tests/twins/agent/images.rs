//! The images that cases use: some with odd users, some that exit, hang or fail by themselves, one
//! in a registry, and some that can't be had.

use std::process::{Child, Stdio};

use plimsoll_harness::{IDLE, Image, Manifest, Run, Sandbox, eventually, json};

pub const REGISTRY: &str = "localhost:5000";
pub const IN_REGISTRY: &str = "localhost:5000/twin/pulled:1";

/// The first is the one that a step changes a container's image to.
pub const WITH_USERS: [&str; 5] = [
    "twin.local/numbered:1",
    "twin.local/named:1",
    "twin.local/root:1",
    "twin.local/huge-user:1",
    "twin.local/group-only:1",
];

/// These need no command. The first ignores its signal.
pub const SELF_STARTING: [&str; 5] = [
    "twin.local/hangs:1",
    "twin.local/exits:1",
    "twin.local/fails:1",
    "twin.local/own-signal:1",
    "twin.local/no-command:1",
];

/// A sandbox has no way out, so the pulls of these fail within it.
pub const UNAVAILABLE: [&str; 9] = [
    "localhost:5000/twin/absent",
    "localhost:1/closed:1",
    "absent:1",
    "index.docker.io/team/absent:1",
    "registry.invalid/absent@sha256:0000000000000000000000000000000000000000000000000000000000000000",
    "Upper/Case:1",
    "two words",
    "twin.local/a..b:1",
    "twin.local/short@sha256:00",
];

pub fn load(sandbox: &Sandbox) {
    let script = |script: &str| json!({"Entrypoint": ["sh", "-c", script], "Cmd": ["from-image"]});
    let configs = [
        json!({"User": "1000:2000", "WorkingDir": "/tmp", "Env": ["PATH=/bin", "FROM_IMAGE=1"]}),
        json!({"User": "app"}),
        json!({"User": "0", "Volumes": {"/data": {}}}),
        json!({"User": "4294967296"}),
        json!({"User": ":2000"}),
        script("trap '' TERM; sleep 99999 & wait"),
        script("echo done"),
        script("echo broken; exit 9"),
        script(&IDLE.replace("TERM", "USR1")).with(json!({"Cmd": null, "StopSignal": "SIGUSR1"})),
        json!({"Cmd": null}),
    ];
    for (tag, config) in WITH_USERS.iter().chain(&SELF_STARTING).zip(configs) {
        let image = Image::new(tag)
            .config(config)
            .file("etc/passwd", "root:x:0:0::/root:\napp:x:1000:1001::/app:\n")
            .file("etc/group", "root:x:0:\napp:x:1001:\nextra:x:1002:app\n");
        sandbox.load(&image);
    }
}

/// Starts a registry on the node's loopback address, which ends with the sandbox. It asks for no
/// password: the proxy sees which credentials an agent sends.
pub fn start_registry(sandbox: &Sandbox) -> Child {
    let config = sandbox.folder.join("registry.yaml");
    let settings = json!({
        "version": "0.1",
        "http": {"addr": REGISTRY.replace("localhost", "127.0.0.1")},
        "storage": {"inmemory": {}},
    });
    std::fs::write(&config, settings.to_string()).unwrap();
    let mut registry = sandbox.command("docker-registry");
    registry.arg("serve").arg(config).stdin(Stdio::null());
    let registry = registry
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut import = sandbox.command("ctr");
    import.args(["-n", "twin", "images", "import", "--no-unpack", "-"]);
    import
        .run_with(&Image::new(IN_REGISTRY).archive())
        .success();
    eventually("the registry to take an image", || {
        let mut push = sandbox.command("ctr");
        push.args(["-n", "twin", "images", "push", "--plain-http", IN_REGISTRY]);
        push.run().status.success().then_some(())
    });
    registry
}
