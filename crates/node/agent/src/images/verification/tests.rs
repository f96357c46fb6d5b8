//! Tests of who may use an image, with the records in real files.

use std::{path::PathBuf, time::Duration};

use plimsoll_cri::v1::AuthConfig;
use plimsoll_node_config::ImageVerificationPolicy::{self, *};

use super::*;
use crate::images::{
    ImageReference,
    credential::{Credential, ObjectIdentity, Owner},
};

const NAME: &str = "r.example/app:1";
const ID: &str = "sha256:1234";

/// A node that has one image.
struct Node {
    root: tempfile::TempDir,
    records: Arc<PullRecords>,
    image: Image,
    policy: ImageVerificationPolicy,
}

impl Node {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self {
            records: PullRecords::load(root.path()),
            root,
            image: Image {
                id: ID.into(),
                repo_tags: vec![NAME.into()],
                ..Image::default()
            },
            policy: NeverVerifyPreloadedImages,
        }
    }

    fn restart(&mut self) {
        self.records.save();
        self.records = PullRecords::load(self.root.path());
    }

    fn file(&self, folder: &str, key: &str) -> PathBuf {
        let folder = self.root.path().join("image_manager").join(folder);
        fs::create_dir_all(&folder).unwrap();
        folder.join(file_name(key))
    }

    fn named<T>(&self, name: &str, act: impl FnOnce(&mut ledger::Ledger, NamedImage) -> T) -> T {
        let named = NamedImage {
            image: &self.image,
            name,
            reference: &ImageReference::parse(name).unwrap(),
        };
        act(&mut self.records.ledger(), named)
    }

    fn pull(&self, name: &str, credential: &Credential) {
        self.named(name, |ledger, named| {
            ledger.record_pull(named, credential, Instant::now());
        });
    }

    fn admits(&self, name: &str, credentials: &[Credential]) -> bool {
        self.named(name, |ledger, named| {
            ledger.is_open(named, &self.policy) || ledger.admit(named, credentials)
        })
    }
}

fn identity(uid: &str) -> ObjectIdentity {
    ObjectIdentity {
        uid: uid.into(),
        ..ObjectIdentity::default()
    }
}

fn secret(uid: &str, password: &str) -> Credential {
    Credential {
        auth: AuthConfig {
            password: password.into(),
            ..AuthConfig::default()
        },
        email: String::new(),
        owner: Owner::Secret(identity(uid)),
    }
}

fn account(uid: &str) -> Credential {
    Credential {
        owner: Owner::ServiceAccount(identity(uid)),
        ..Credential::default()
    }
}

#[test]
fn a_private_image_needs_the_same_password_secret_or_account() {
    let mut node = Node::new();
    node.pull(NAME, &secret("first", "right"));
    node.pull(NAME, &account("builder"));
    node.restart();
    assert!(!node.admits(NAME, &[]));
    assert!(!node.admits(NAME, &[Credential::default()]));
    assert!(!node.admits(NAME, &[secret("other", "guess"), account("other")]));
    assert!(!node.admits("elsewhere.example/app", &[secret("first", "right")]));
    assert!(node.admits("r.example/app:2", &[account("builder")]));
    assert!(node.admits(NAME, &[secret("copy", "right")]));
    assert!(node.admits(NAME, &[secret("copy", "rotated")]));
    node.pull(NAME, &Credential::default());
    node.restart();
    assert!(node.admits(NAME, &[]));
}

#[test]
fn a_token_is_part_of_what_must_match() {
    let with_token = |uid, token: &str| {
        let mut credential = secret(uid, "");
        credential.auth.identity_token = token.into();
        credential
    };
    let node = Node::new();
    node.pull(NAME, &with_token("first", "right"));
    assert!(!node.admits(NAME, &[with_token("other", "guess"), secret("empty", "")]));
}

#[test]
fn each_policy_exempts_what_its_name_says() {
    let listing = |entry: &str| NeverVerifyAllowlistedImages(vec![entry.into()]);
    for (policy, if_preloaded, if_pulled) in [
        (NeverVerify, true, true),
        (NeverVerifyPreloadedImages, true, false),
        (listing("r.example/app"), true, false),
        (listing("r.example/*"), true, false),
        (listing("r.example/ap"), false, false),
        (listing("r.example/app/*"), false, false),
        (AlwaysVerify, false, false),
    ] {
        let mut node = Node::new();
        node.policy = policy;
        assert_eq!(node.admits(NAME, &[]), if_preloaded, "{:?}", node.policy);
        node.pull(NAME, &secret("first", "right"));
        assert_eq!(node.admits(NAME, &[]), if_pulled, "{:?}", node.policy);
    }
}

#[test]
fn a_file_that_cannot_be_read_closes_its_image_until_the_next_pull() {
    for (folder, key) in [("pulled", ID), ("pulling", NAME)] {
        for content in ["", "{\"kind\":", "{}"] {
            let mut node = Node::new();
            fs::write(node.file(folder, key), content).unwrap();
            node.restart();
            assert!(!node.admits(NAME, &[secret("first", "right")]));
            assert!(!node.admits(ID, &[]));
            node.pull(NAME, &secret("first", "right"));
            node.restart();
            assert!(node.admits(NAME, &[secret("first", "right")]));
            assert!(!node.file("pulling", NAME).exists());
        }
    }
    let mut node = Node::new();
    fs::write(node.root.path().join("image_manager"), "").unwrap();
    node.restart();
    assert!(!node.admits(NAME, &[]));
}

#[tokio::test]
async fn a_pull_closes_its_image_under_every_name_even_if_the_agent_dies() {
    let mut node = Node::new();
    let guard = node.records.begin_pull(NAME, None).await.unwrap();
    assert!(!node.admits(NAME, &[]) && !node.admits(ID, &[]));
    std::mem::forget(guard);
    node.restart();
    assert!(!node.admits(NAME, &[]) && !node.admits(ID, &[]));

    let later = Instant::now() + Duration::from_secs(60);
    assert!(node.records.ledger().settled_pulls(later).contains(NAME));
    node.named(NAME, |ledger, named| {
        ledger.account_for_abandoned_pulls(named.image, NAME, later);
        ledger.end_settled_pull(NAME, later);
    });
    node.restart();
    assert!(!node.file("pulling", NAME).exists() && !node.admits(NAME, &[]));
}

#[tokio::test]
async fn a_pull_that_fails_or_is_cancelled_leaves_a_preloaded_image_open() {
    let mut node = Node::new();
    let guard = node.records.begin_pull(NAME, None).await.unwrap();
    guard.finish();
    node.restart();
    let guard = node.records.begin_pull(NAME, Some(ID.into())).await;
    assert!(node.admits(NAME, &[]));
    drop(guard);
    assert!(node.admits(NAME, &[]));
}

#[tokio::test]
async fn the_intent_stays_while_the_record_cannot_be_written() {
    let mut node = Node::new();
    let obstacle = node.file("pulled", ID).with_extension("new");
    fs::create_dir(&obstacle).unwrap();
    let guard = node.records.begin_pull(NAME, None).await.unwrap();
    node.pull(NAME, &secret("first", "right"));
    guard.finish();
    assert!(node.admits(NAME, &[secret("first", "right")]));
    node.restart();
    assert!(!node.file("pulled", ID).exists() && !node.admits(NAME, &[]));
}

#[test]
fn a_list_from_before_a_pull_does_not_drop_its_record() {
    let mut node = Node::new();
    let before = Instant::now();
    node.pull(NAME, &secret("first", "right"));
    node.records.ledger().forget(before, |_| true);
    node.restart();
    assert!(node.file("pulled", ID).exists());
    node.records.ledger().forget(Instant::now(), |_| true);
    node.restart();
    assert!(!node.file("pulled", ID).exists());
}

/// kubelet 1.34 keys a record by the image's full name, and later versions by the pod's spelling.
#[test]
fn a_short_name_is_found_in_the_records_of_every_kubelet() {
    for key in ["app", "docker.io/library/app"] {
        let mut node = Node::new();
        let record = serde_json::json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "imageRef": ID,
            "credentialMapping": {key: {"kubernetesSecrets": null, "nodePodsAccessible": true}},
        });
        fs::write(node.file("pulled", ID), record.to_string()).unwrap();
        node.restart();
        assert!(node.admits("app:1", &[]) && !node.admits("other:1", &[]));
    }
}
