//! Which pods may use an image that is already on the node.

use super::node::*;
use crate::{harness::*, pods::support::*};

pub fn a_private_image_is_only_for_pods_with_its_credentials(node: &Node) {
    let image = node.push("private");
    // These two want the image at the same time.
    node.ns.create([
        node.registry.secret("copy", PASSWORD),
        node.registry.secret("wrong", "guess"),
        with_secret(pulling("owner", &image, "IfNotPresent"), "login"),
        pulling("rival", &image, "IfNotPresent"),
    ]);
    node.assert_runs("owner");
    node.assert_refused("rival");
    let owner = node.ns.pod("owner");
    let by_digest = owner.container("main")["imageID"].text();
    node.ns.create([
        with_secret(pulling("same-password", &image, "Never"), "copy"),
        with_secret(pulling("guess", &image, "IfNotPresent"), "wrong"),
        pulling("by-digest", by_digest, "Never"),
    ]);
    node.assert_runs("same-password");
    node.assert_refused("guess");
    node.assert_refused("by-digest");
}

pub fn records_outlast_the_agent_and_a_torn_one_opens_nothing(node: &Node) {
    let [whole, torn] = ["whole", "torn"].map(|name| node.push(name));
    node.ns.create([
        with_secret(pulling("whole", &whole, "IfNotPresent"), "login"),
        with_secret(pulling("torn", &torn, "IfNotPresent"), "login"),
    ]);
    node.assert_runs("whole");
    node.assert_runs("torn");
    let record = node.record(&torn);
    node.sandbox.kill("node");
    node.sandbox.sh(&format!("truncate -s 40 {record}"));
    node.sandbox.start("node");
    node.ns.create([
        with_secret(pulling("whole-owner", &whole, "Never"), "login"),
        pulling("whole-rival", &whole, "Never"),
        pulling("torn-rival", &torn, "Never"),
        with_secret(pulling("torn-owner", &torn, "IfNotPresent"), "login"),
    ]);
    node.assert_refused("whole-rival");
    node.assert_refused("torn-rival");
    node.assert_runs("whole-owner");
    node.assert_runs("torn-owner");
    node.ns.event("torn-owner", "Pulled", "Successfully pulled");
}

pub fn the_policy_says_which_preloaded_images_are_open(node: &Node) {
    let [listed, unlisted] = ["listed", "unlisted"].map(|team| {
        let name = format!("localhost/{team}/app:1");
        let config = json!({"Env": ["PATH=/bin", "VERSION=pulled"]});
        node.sandbox.load(&Image::new(&name).config(config));
        name
    });
    node.sandbox.reconfigure_agent(json!({
        "imagePullCredentialsVerificationPolicy": "NeverVerifyAllowlistedImages",
        "preloadedImagesVerificationAllowlist": ["localhost/listed/*"],
    }));
    node.ns.create([
        pulling("listed", &listed, "Never"),
        pulling("unlisted", &unlisted, "Never"),
    ]);
    node.assert_runs("listed");
    node.assert_refused("unlisted");
    node.sandbox.reconfigure_agent(json!({}));
    node.ns.create([pulling("by-default", &unlisted, "Never")]);
    node.assert_runs("by-default");
}
