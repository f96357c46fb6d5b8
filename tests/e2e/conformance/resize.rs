//! Resizing the containers of a running pod.

use super::support::*;
use crate::harness::*;
use crate::pods::support::{Cgroup, MIB, resources};

/// A container's requests and limits, in thousandths of a CPU and in MiB. Zero means none.
#[derive(Clone, Copy)]
struct Size {
    cpu: [i64; 2],
    memory: [i64; 2],
}

/// Each pair is a request and its limit.
fn burstable(cpu: [i64; 2], memory: [i64; 2]) -> Size {
    Size { cpu, memory }
}

fn guaranteed(cpu: i64, memory: i64) -> Size {
    burstable([cpu; 2], [memory; 2])
}

impl Size {
    /// The fields of a container that has this size.
    fn fields(self) -> Value {
        let spell = |amount: i64, unit: &str| match amount {
            0 => String::new(),
            _ => format!("{amount}{unit}"),
        };
        let cpu = self.cpu.map(|amount| spell(amount, "m"));
        let memory = self.memory.map(|amount| spell(amount, "Mi"));
        resources([&cpu[0], &memory[0]], [&cpu[1], &memory[1]])
    }

    /// What a cgroup of this size is limited to. The kernel takes no CPU limit under 10m.
    fn limits(self) -> (Option<i64>, Option<i64>) {
        let [cpu, memory] = [self.cpu[1], self.memory[1]].map(|it| (it > 0).then_some(it));
        (cpu.map(|cpu| cpu.max(10)), memory.map(|mib| mib * MIB))
    }
}

fn name(index: usize) -> String {
    format!("c{index}")
}

/// Starts the pod `app` with a container for each size.
#[track_caller]
fn start(ns: &Namespace, sizes: &[Size]) -> Value {
    let sized = |(index, size): (usize, &Size)| {
        json!({"name": name(index), "image": PAUSE}).with(size.fields())
    };
    let containers: Vec<_> = sizes.iter().enumerate().map(sized).collect();
    let [pod] = run_all(
        ns,
        [idle_pod("app").spec(json!({"containers": containers}))],
    );
    assert_sizes(ns, &pod, sizes);
    pod
}

/// Waits until the pod claims that the resize is over. It must be by then, without a restart.
#[track_caller]
fn assert_sizes(ns: &Namespace, original: &Value, sizes: &[Size]) -> Value {
    let under_way = ["PodResizePending", "PodResizeInProgress"];
    let pod = ns.wait("app", "the end of the resize", |pod| {
        is_observed(pod) && pod.is("Ready") && !under_way.iter().any(|kind| pod.is(kind))
    });
    let cgroup = Cgroup::of_pod(ns, &pod);
    for (index, size) in sizes.iter().enumerate() {
        let name = name(index);
        let wanted = &size.fields()["resources"];
        for found in [&pod["spec"]["containers"][index], pod.container(&name)] {
            for list in ["requests", "limits"] {
                let amounts = found["resources"][list].as_object().cloned();
                assert_eq!(json!(amounts.unwrap_or_default()), wanted[list], "{found}");
            }
        }
        let id = pod.container_id(&name);
        assert_eq!((id, pod.restarts(&name)), (original.container_id(&name), 0));
        assert_eq!(cgroup.child(id).limits(), size.limits(), "{name}");
    }

    // The pod has a limit only if each of its containers has.
    let total = |amounts: fn(&Size) -> [i64; 2]| {
        let requests = sizes.iter().map(|size| amounts(size)[0]);
        let limits = sizes.iter().map(|size| amounts(size)[1]);
        let limit: Option<i64> = limits.map(|limit| (limit > 0).then_some(limit)).sum();
        [requests.sum(), limit.unwrap_or(0)]
    };
    let whole = burstable(total(|size| size.cpu), total(|size| size.memory));
    assert_eq!(cgroup.limits(), whole.limits());
    cgroup.assert_cpu_request(whole.cpu[0]);
    pod
}

/// Starts a pod with the first of these sets of sizes, and patches it to each of the others.
#[track_caller]
fn resize_through<const N: usize>(steps: &[[Size; N]]) {
    let ns = Namespace::shared();
    let original = start(&ns, &steps[0]);
    for sizes in &steps[1..] {
        let sized =
            |(index, size): (usize, &Size)| json!({"name": name(index)}).with(size.fields());
        let containers: Vec<_> = sizes.iter().enumerate().map(sized).collect();
        let patch = json!({"spec": {"containers": containers}});
        ns.sandbox.api.patch(&ns.path("pods/app/resize"), &patch);
        assert_sizes(&ns, &original, sizes);
    }
}

/// Resizes three equal containers of a Guaranteed pod to these CPUs and memory, and back.
#[track_caller]
fn resize_guaranteed(sizes: [(i64, i64); 3]) {
    let original = [guaranteed(60, 40); 3];
    let resized = sizes.map(|(cpu, memory)| guaranteed(cpu, memory));
    resize_through(&[original, resized, original]);
}

/// Upstream: In-place Pod Resize, guaranteed pods with multiple containers, net increase
#[test]
fn a_pod_grows_while_one_of_its_containers_shrinks() {
    resize_guaranteed([(80, 50), (70, 60), (50, 30)]);
}

/// Upstream: In-place Pod Resize, guaranteed pods with multiple containers, net decrease
#[test]
fn a_pod_shrinks_while_one_of_its_containers_grows() {
    resize_guaranteed([(70, 45), (40, 30), (50, 35)]);
}

/// Upstream: In-place Pod Resize, guaranteed pods with multiple containers, various operations
#[test]
fn cpu_and_memory_move_in_different_directions() {
    resize_guaranteed([(80, 40), (40, 50), (70, 60)]);
}

/// Upstream: In-place Pod Resize, burtable pod with multiple containers and various operations
#[test]
fn six_containers_gain_and_change_requests_and_limits() {
    let none = [0, 0];
    let changes = [
        (burstable(none, none), burstable(none, none)),
        (burstable(none, none), burstable([20, 200], [16, 48])),
        (burstable([20, 200], none), burstable([30, 100], none)),
        (burstable(none, [24, 48]), burstable(none, [16, 64])),
        (burstable([20, 0], none), burstable([10, 300], [16, 0])),
        (burstable(none, [16, 0]), burstable([10, 0], [24, 48])),
    ];
    resize_through(&[changes.map(|it| it.0), changes.map(|it| it.1)]);
}

/// Upstream: In-place Pod Resize, burstable pod resized with equivalents
///
/// Both sizes give the kernel's least weight and quota, so only the status can tell them apart.
#[test]
fn the_status_shows_a_resize_that_changes_no_cgroup() {
    let [larger, smaller] = [[2, 10], [1, 5]].map(|cpu| [burstable(cpu, [0, 0])]);
    resize_through(&[larger, smaller, larger]);
}

/// Upstream: In-place Pod Resize, read and replace endpoints
#[test]
fn the_resize_subresource_is_read_and_replaced() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let original = start(&ns, &[guaranteed(60, 40)]);
    let subresource = ns.path("pods/app/resize");
    let larger = guaranteed(80, 50);
    api.update(&subresource, |pod| pod.main(larger.fields()));
    assert_sizes(&ns, &original, &[larger]);

    let version = |pod: &Value| pod["metadata"]["resourceVersion"].clone();
    let (read, pod) = eventually("two reads with no write between them", || {
        Some((api.get(&subresource), ns.pod("app"))).filter(|(a, b)| version(a) == version(b))
    });
    assert_eq!(read, pod);
}
