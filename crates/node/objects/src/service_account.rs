//! Reads a pod's service account, and requests its tokens. The Node authorizer lets a node get an
//! account but not watch it, so each call makes a request.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use plimsoll_api::{Client, Error, escape};
use plimsoll_base::Backoff;
use plimsoll_node_pod::PodExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::manager::AUTHORIZER_LAG;

/// An object of which only the metadata matters.
#[derive(Deserialize)]
pub(crate) struct MetadataOnly {
    pub metadata: ObjectMeta,
}

/// Returns the metadata of the pod's service account.
pub async fn get(client: &Client, pod: &Pod) -> Result<ObjectMeta, Error> {
    let path = path(pod);
    let account = outlasting_authorizer_lag(|| client.get::<MetadataOnly>(&path));
    Ok(account.await?.metadata)
}

/// Requests a token that is valid only while the pod exists. By default it is for the API server,
/// and for an hour.
pub async fn request_token(
    client: &Client,
    pod: &Pod,
    audience: Option<&str>,
    expiration_seconds: Option<i64>,
) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct TokenRequest {
        status: TokenRequestStatus,
    }
    #[derive(Deserialize)]
    struct TokenRequestStatus {
        token: String,
    }

    let path = format!("{}/token", path(pod));
    let request = json!({"spec": {
        "audiences": audience.filter(|name| !name.is_empty()).as_slice(),
        "expirationSeconds": expiration_seconds,
        "boundObjectRef": {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": pod.name(),
            "uid": pod.uid().as_str(),
        },
    }});
    let response = outlasting_authorizer_lag(|| client.post::<TokenRequest>(&path, &request));
    Ok(response.await?.status.token)
}

fn path(pod: &Pod) -> String {
    let account = pod.spec().service_account_name.as_deref();
    format!(
        "/api/v1/namespaces/{}/serviceaccounts/{}",
        escape(pod.namespace()),
        escape(account.unwrap_or("default"))
    )
}

/// Repeats a request while it may be refused only because the API server hasn't seen the pod yet.
pub(crate) async fn outlasting_authorizer_lag<T, F: Future<Output = Result<T, Error>>>(
    request: impl Fn() -> F,
) -> Result<T, Error> {
    let began = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(2), AUTHORIZER_LAG);
    loop {
        let result = request().await;
        let code = result.as_ref().err().and_then(Error::code);
        if !matches!(code, Some(403 | 404)) || began.elapsed() >= AUTHORIZER_LAG {
            return result;
        }
        backoff.wait().await;
    }
}
