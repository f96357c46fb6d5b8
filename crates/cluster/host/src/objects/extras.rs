//! The objects that our own controllers need, from the manifests that other clusters apply by hand.

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use plimsoll_api::Client;

const MANIFESTS: [&str; 3] = [
    include_str!("../../../../../deploy/deployment-config.yaml"),
    include_str!("../../../../../deploy/local-storage.yaml"),
    include_str!("../../../../../deploy/performance-profile.yaml"),
];

pub async fn install(client: &Client) -> Result<()> {
    try_join_all(
        MANIFESTS
            .iter()
            .flat_map(|file| file.split("\n---\n"))
            .map(|object| create(client, object)),
    )
    .await?;
    for kind in [
        "/apis/apps.openshift.io/v1/deploymentconfigs",
        "/apis/performance.openshift.io/v2/performanceprofiles",
    ] {
        crate::util::until(|| async { client.get_text(kind).await.is_ok() }).await;
    }
    Ok(())
}

async fn create(client: &Client, object: &str) -> Result<()> {
    let field = |name| {
        object
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
    };
    let collection = match field("kind: ") {
        "StorageClass" => "storageclasses".into(),
        "" => bail!("a built-in manifest has no kind"),
        kind => kind.to_lowercase() + "s",
    };
    let path = format!("/apis/{}/{collection}", field("apiVersion: "));
    let created = match client
        .call(http::Method::POST, &path, "application/yaml", object.into())
        .await
    {
        // Which class is the default is the operator's to change.
        Err(error) if error.code() == Some(409) && collection == "storageclasses" => return Ok(()),
        Err(error) if error.code() == Some(409) => {
            let name = object
                .split_once("\nmetadata:")
                .and_then(|(_, rest)| rest.split_once("name: "));
            let name = name
                .and_then(|(_, rest)| rest.split([',', '}', '\n']).next())
                .unwrap_or_default();
            let path = format!("{path}/{name}?fieldManager=plimsoll&force=true");
            client
                .call(
                    http::Method::PATCH,
                    &path,
                    "application/apply-patch+yaml",
                    object.into(),
                )
                .await
        }
        outcome => outcome,
    };
    created
        .map(drop)
        .with_context(|| format!("cannot create one of {collection}"))
}
