//! Tests of the volume manager as a whole, with the kinds of volume that need no mount.

use std::{cell::RefCell, fs, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::events::Recorder;
use plimsoll_base::files;
use plimsoll_cri::RuntimeClient;
use plimsoll_model::Resources;
use plimsoll_node_objects::{ObjectManager, OfflineCache};
use plimsoll_node_pod::{Paths, PodExt};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{MountedVolume, PodVolumeStatus, VolumeHost, VolumeManager};

/// Returns the manager of a standalone node.
fn manager(root: &Path) -> Arc<VolumeManager> {
    VolumeManager::new(VolumeHost {
        node_name: "node".into(),
        paths: Paths {
            root: root.into(),
            pod_logs: root.join("logs"),
        },
        client: None,
        runtime: RuntimeClient::new(""),
        recorder: Recorder::default(),
        objects: ObjectManager::new(None, OfflineCache::default()),
        offline_cache: OfflineCache::default(),
        allocatable: Box::new(Resources::default),
    })
}

/// Returns a pod whose one container mounts all of `volumes`.
fn pod(volumes: &[Value]) -> Arc<Pod> {
    let mount = |volume: &Value| json!({"name": volume["name"], "mountPath": "/data"});
    let mounts: Vec<_> = volumes.iter().map(mount).collect();
    let spec = json!({"volumes": volumes, "containers": [{"name": "c", "volumeMounts": mounts}]});
    serde_json::from_value(json!({"metadata": {"uid": "uid"}, "spec": spec})).unwrap()
}

/// Makes one pass over the pod's volumes, and returns whether they became ready.
async fn sync_once(manager: &VolumeManager, pod: &Arc<Pod>) -> bool {
    let (_, pods) = watch::channel(pod.clone());
    let last_status = RefCell::new(None);
    manager
        .sync_pod(pods, |status| *last_status.borrow_mut() = Some(status))
        .await;
    matches!(last_status.take(), Some(PodVolumeStatus::Ready(_)))
}

#[tokio::test]
async fn tearing_down_removes_an_empty_dir_and_keeps_the_hosts_data() {
    let root = tempfile::tempdir().unwrap();
    let manager = manager(root.path());
    let host_dir = root.path().join("host");
    let pod = pod(&[
        json!({"name": "scratch", "emptyDir": {}}),
        json!({"name": "host", "hostPath": {"path": host_dir, "type": "DirectoryOrCreate"}}),
    ]);
    assert!(sync_once(&manager, &pod).await);
    let pod_dir = root.path().join("pods/uid");
    for volume in pod.spec().volumes.iter().flatten() {
        let mounted = MountedVolume::find(&pod_dir, volume).unwrap().unwrap();
        fs::write(mounted.path.join("file"), "").unwrap();
    }

    manager.tear_down(&pod.uid()).await.unwrap();
    assert_eq!(files::names(&pod_dir.join("volumes")), [""; 0]);
    manager.remove_pod_dir(&pod.uid()).await.unwrap();
    assert!(!pod_dir.exists());
    assert_eq!(files::names(&host_dir), ["file"]);
}

#[tokio::test]
async fn a_volume_that_fails_keeps_the_pod_waiting_but_not_its_other_volumes() {
    let root = tempfile::tempdir().unwrap();
    let manager = manager(root.path());
    let host_dir = root.path().join("host");
    let pod = pod(&[
        json!({"name": "host", "hostPath": {"path": host_dir, "type": "Directory"}}),
        json!({"name": "scratch", "emptyDir": {}}),
    ]);
    assert!(!sync_once(&manager, &pod).await);
    assert!(
        root.path()
            .join("pods/uid/volumes/kubernetes.io~empty-dir/scratch")
            .is_dir()
    );
    fs::create_dir(host_dir).unwrap();
    assert!(sync_once(&manager, &pod).await);
}

#[tokio::test]
async fn a_volume_that_only_kubelet_can_tear_down_is_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let manager = manager(root.path());
    let csi_volume = root.path().join("pods/uid/volumes/kubernetes.io~csi/data");
    fs::create_dir_all(&csi_volume).unwrap();
    manager.tear_down(&"uid".into()).await.unwrap();
    manager.remove_pod_dir(&"uid".into()).await.unwrap();
    assert!(csi_volume.is_dir());
}
