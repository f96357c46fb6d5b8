//! The objects that our own controllers need. They come from the manifests in `deploy/`, which
//! operators of other clusters apply by hand.

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use http::Method;
use plimsoll_api::Client;

use crate::util::wait_until;

const MANIFESTS: [&str; 3] = [
    include_str!("../../../../../deploy/deployment-config.yaml"),
    include_str!("../../../../../deploy/local-storage.yaml"),
    include_str!("../../../../../deploy/performance-profile.yaml"),
];
/// The collections that the manifests' CustomResourceDefinitions add.
const CUSTOM_RESOURCES: [&str; 2] = [
    "/apis/apps.openshift.io/v1/deploymentconfigs",
    "/apis/performance.openshift.io/v2/performanceprofiles",
];

/// Creates or updates the objects, and waits until the custom resources are served.
pub async fn install(client: &Client) -> Result<()> {
    let objects = MANIFESTS.iter().flat_map(|file| file.split("\n---\n"));
    try_join_all(objects.map(|object| apply(client, object))).await?;
    for collection in CUSTOM_RESOURCES {
        wait_until(|| async { client.get_text(collection).await.is_ok() }).await;
    }
    Ok(())
}

/// `object` is one YAML document.
async fn apply(client: &Client, object: &str) -> Result<()> {
    let collection = match top_level_field(object, "kind: ") {
        "StorageClass" => "storageclasses".into(),
        "" => bail!("a built-in manifest has no kind"),
        kind => kind.to_lowercase() + "s",
    };
    let version = top_level_field(object, "apiVersion: ");
    let path = format!("/apis/{version}/{collection}");
    let created = client
        .call(Method::POST, &path, "application/yaml", object.into())
        .await;
    let written = match created {
        // An existing class is left alone, since the operator may have changed which class is the
        // default.
        Err(error) if error.code() == Some(409) && collection == "storageclasses" => return Ok(()),
        Err(error) if error.code() == Some(409) => {
            let name = object_name(object).unwrap_or_default();
            let path = format!("{path}/{name}?fieldManager=plimsoll&force=true");
            let content_type = "application/apply-patch+yaml";
            client
                .call(Method::PATCH, &path, content_type, object.into())
                .await
        }
        outcome => outcome,
    };
    written.with_context(|| format!("cannot create one of {collection}"))?;
    Ok(())
}

fn top_level_field<'a>(object: &'a str, prefix: &str) -> &'a str {
    let value = object.lines().find_map(|line| line.strip_prefix(prefix));
    value.unwrap_or_default()
}

fn object_name(object: &str) -> Option<&str> {
    let (_, metadata) = object.split_once("\nmetadata:")?;
    let (_, rest) = metadata.split_once("name: ")?;
    rest.split([',', '}', '\n']).next()
}
