//! What a running container sees. It is read from the node's `/proc`, so it costs no process, and
//! is the same whatever the container may or may not do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use plimsoll_harness::{ObjectExt, Value, block_on, json};

use crate::node::Node;
use crate::record::Record;

const STATUS_FIELDS: [&str; 9] = [
    "Uid",
    "Gid",
    "Groups",
    "Umask",
    "Cap",
    "NoNewPrivs",
    "Seccomp",
    "Cpus_allowed_list",
    "SigCgt",
];
/// The settings of a cgroup, each after its hierarchy. Only those of v1 or of v2 exist.
const CGROUP_FILES: [(&str, &str); 15] = [
    ("cpu", "cpu.shares"),
    ("cpu", "cpu.cfs_quota_us"),
    ("cpu", "cpu.cfs_period_us"),
    ("memory", "memory.limit_in_bytes"),
    ("memory", "memory.memsw.limit_in_bytes"),
    ("pids", "pids.max"),
    ("hugetlb", "hugetlb.2MB.limit_in_bytes"),
    ("hugetlb", "hugetlb.1GB.limit_in_bytes"),
    ("", "cpu.weight"),
    ("", "cpu.max"),
    ("", "memory.max"),
    ("", "memory.swap.max"),
    ("", "memory.oom.group"),
    ("", "pids.max"),
    ("", "hugetlb.2MB.max"),
];

/// Returns null if the container has ended meanwhile.
pub fn look(node: &Node, record: &Record, name: &str) -> Value {
    let id = record.pod.container_id(name);
    let Some(pid) = pid(node, id) else {
        return Value::Null;
    };
    let process = node.path(&format!("/proc/{pid}"));
    let text = |file: &str| read(&process.join(file)).unwrap_or_default();
    let link = |file: &str| fs::read_link(process.join(file)).ok();
    let is_the_nodes = |kind| {
        let file = format!("ns/{kind}");
        (
            kind,
            link(&file) == fs::read_link(node.path("/proc/1").join(&file)).ok(),
        )
    };
    let is_wanted = |line: &&str| STATUS_FIELDS.iter().any(|field| line.starts_with(field));
    let calls = record
        .names
        .get(id)
        .map(|run| &record.runs[run]["request"])
        .unwrap_or_default();
    let mut paths = vec!["/etc/resolv.conf", "/etc/hostname"];
    paths.extend(
        calls["config"]["mounts"]
            .items()
            .iter()
            .map(|own| own["container_path"].text()),
    );
    let mut files = json!({});
    for path in paths {
        add_files(&mut files, &process.join("root"), &plain_path(path));
    }
    let mut variables: Vec<_> = text("environ").split('\0').map(String::from).collect();
    variables.sort();
    let pod_cgroup = calls["sandbox_config"]["linux"]["cgroup_parent"].text();
    let view = json!({
        "command": text("cmdline"),
        "environment": variables.into_iter().map(|own| (own, true)).collect::<Value>(),
        "folder": link("cwd"),
        "identity": text("status").lines().filter(is_wanted).collect::<Vec<_>>(),
        "limits": text("limits").lines().collect::<Vec<_>>(),
        "oomScore": text("oom_score_adj"),
        "sharesWithNode": Value::from_iter(["net", "pid", "ipc", "uts"].map(is_the_nodes)),
        "mounts": text("mountinfo").lines().filter_map(mount).collect::<Value>(),
        "files": files,
        "cgroup": cgroup(node, &format!("{pod_cgroup}/{id}")),
        "podCgroup": cgroup(node, pod_cgroup),
    });
    with_own_address_named(&view, record.pod["status"]["podIP"].text())
}

/// A mount's path as the container sees it.
pub fn plain_path(path: &str) -> String {
    let parts = path.split('/').filter(|part| !part.is_empty());
    parts.map(|part| format!("/{part}")).collect()
}

fn pid(node: &Node, id: &str) -> Option<u64> {
    let status = block_on(node.runtime.inspect_container(id, true)).ok()?;
    let info: Value = serde_json::from_str(status.info.get("info")?).ok()?;
    info["pid"].as_u64().filter(|pid| *pid > 0)
}

/// Other pod addresses, such as that of an earlier sandbox, all look alike.
fn with_own_address_named(view: &Value, address: &str) -> Value {
    if !address.starts_with("10.244.") {
        return view.clone();
    }
    serde_json::from_str(&view.to_string().replace(address, "POD_IP")).unwrap()
}

/// Bytes that aren't text are kept, as escapes.
fn read(path: &Path) -> Option<String> {
    let text = String::from_utf8(fs::read(path).ok()?);
    Some(text.unwrap_or_else(|error| error.as_bytes().escape_ascii().to_string()))
}

/// A line of `mountinfo`, by its mount point.
fn mount(line: &str) -> Option<(String, Value)> {
    let (own, of_file_system) = line.split_once(" - ")?;
    let mut own = own.split(' ').skip(4);
    let (point, flags) = (own.next()?, own.next()?);
    let propagation: Vec<_> = own.filter_map(|tag| tag.split(':').next()).collect();
    let (kind, rest) = of_file_system.split_once(' ')?;
    // The top folder's mode and group show among the files, however they were set.
    let is_wanted = |option: &&str| !option.starts_with("mode=") && !option.starts_with("gid=");
    let options =
        (kind == "tmpfs").then(|| Vec::from_iter(rest.split(',').filter(is_wanted)).join(","));
    let mount =
        json!({"flags": flags, "propagation": propagation, "kind": kind, "options": options});
    Some((point.into(), mount))
}

pub fn add_files(files: &mut Value, root: &Path, path: &str) {
    let file = root.join(&path[1..]);
    let Ok(metadata) = fs::symlink_metadata(&file) else {
        return;
    };
    files[path] = json!({
        "mode": format!("{:o}", metadata.mode()),
        "owner": format!("{}:{}", metadata.uid(), metadata.gid()),
        "target": fs::read_link(&file).ok(),
        "content": metadata.is_file().then(|| read(&file).map(|text| content(&text))),
    });
    if metadata.is_dir() {
        for entry in fs::read_dir(file).into_iter().flatten().flatten() {
            add_files(
                files,
                root,
                &format!("{path}/{}", entry.file_name().display()),
            );
        }
    }
}

/// A file's text, without what is different in each cluster.
fn content(text: &str) -> Value {
    if text.starts_with("-----BEGIN CERTIFICATE") {
        return "a certificate".into();
    }
    if let Some(claims) = token_claims(text) {
        let seconds = |claim: &str| claims[claim].as_i64().unwrap_or(0);
        return json!({
            "audience": claims["aud"], "subject": claims["sub"],
            "pod": claims["kubernetes.io"]["pod"], "seconds": seconds("exp") - seconds("iat"),
        });
    }
    let line = |line: &str| match line.strip_prefix("options ") {
        // kubelet has a resolver's options in a map.
        Some(options) => {
            json!({"options": options.split(' ').collect::<std::collections::BTreeSet<_>>()})
        }
        None => line.into(),
    };
    text.split('\n').map(line).collect()
}

fn token_claims(text: &str) -> Option<Value> {
    let claims = text.strip_prefix("ey")?.split('.').nth(1)?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
}

fn cgroup(node: &Node, path: &str) -> Value {
    let setting = |(hierarchy, file)| {
        let text = read(&node.path(&format!("/sys/fs/cgroup/{hierarchy}{path}/{file}")))?;
        Some((file, text.trim().to_owned()))
    };
    CGROUP_FILES.into_iter().filter_map(setting).collect()
}
