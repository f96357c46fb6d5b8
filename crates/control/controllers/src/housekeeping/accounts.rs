//! Each namespace's default service account and copy of the cluster's authority, and the tokens
//! that Secrets ask for.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};

use crate::engine::*;

const AUTHORITY_PERIOD: std::time::Duration = std::time::Duration::from_secs(10);
const ROOT_CA: &str = "kube-root-ca.crt";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

/// Wakes a namespace's key for itself, and for the object of this name in it.
fn follow_namespaces(cx: &Rc<Context>, resource: &'static Resource, name: &'static str) {
    cx.follow(NAMESPACES);
    cx.on(resource, move |cx, change| {
        if change.object.name() == name {
            cx.wake(Key::new("", &change.object.key.namespace));
        }
    });
}

pub fn start(cx: &Rc<Context>) {
    follow_namespaces(cx, ACCOUNTS, "default");
    cx.reconcile(NAMESPACES, async |cx, namespace| {
        if namespace.deleted.is_some()
            || cx
                .store
                .get(ACCOUNTS, &Key::new(namespace.name(), "default"))
                .is_some()
        {
            return Ok(());
        }
        ignore(
            409,
            cx.create(
                ACCOUNTS,
                namespace.name(),
                &json!({"metadata": {"name": "default"}}),
            )
            .await,
        )
    });
}

fn authority(cx: &Context) -> Result<String, Error> {
    cx.args
        .root_ca()
        .unwrap_or_else(|| Ok(cx.store.authority()))
        .map_err(|cause| Error::Malformed(cause.to_string()))
}

/// Wakes all of these when the authority's file has changed. A file that is half written is passed
/// over.
fn follow_authority(cx: &Rc<Context>, resource: &'static Resource) {
    let cx = cx.clone();
    tokio::task::spawn_local(async move {
        let mut known = authority(&cx).ok();
        loop {
            tokio::time::sleep(AUTHORITY_PERIOD).await;
            if let Some(new) = authority(&cx)
                .ok()
                .filter(|new| Some(new) != known.as_ref())
            {
                known = Some(new);
                cx.wake_all(cx.store.all(resource));
            }
        }
    });
}

pub fn start_root_ca(cx: &Rc<Context>) {
    follow_authority(cx, NAMESPACES);
    follow_namespaces(cx, ROOT_CAS, ROOT_CA);
    cx.reconcile(NAMESPACES, async |cx, namespace| {
        let data = json!({"ca.crt": authority(cx)?});
        match cx
            .store
            .get(ROOT_CAS, &Key::new(namespace.name(), ROOT_CA))
            .map(|map| (map.json(), map))
        {
            _ if namespace.deleted.is_some() => Ok(()),
            None => cx
                .create(
                    ROOT_CAS,
                    namespace.name(),
                    &json!({"metadata": {"name": ROOT_CA}, "data": data}),
                )
                .await
                .map(drop),
            Some((whole, _)) if whole["data"] == data => Ok(()),
            Some((mut whole, map)) => {
                whole["data"] = data;
                cx.put(&map, "", &whole).await.map(drop)
            }
        }
    });
}

pub fn start_tokens(cx: &Rc<Context>) {
    if cx.args.service_account_private_key_file.is_none() {
        return tracing::warn!(
            "Secrets get no service account tokens: there is no --service-account-private-key-file"
        );
    }
    cx.follow(ACCOUNT_TOKENS);
    follow_authority(cx, ACCOUNT_TOKENS);
    cx.on(ACCOUNTS, |cx, change| {
        if change.new.is_none() {
            cx.wake_all(
                cx.store
                    .within(ACCOUNT_TOKENS, &change.object.key.namespace),
            );
        }
    });
    cx.reconcile(ACCOUNT_TOKENS, fill_token);
}

async fn fill_token(cx: &Context, secret: &Rc<Object>) -> Outcome {
    let whole = secret.json();
    let (notes, namespace) = (&whole["metadata"]["annotations"], &*secret.key.namespace);
    let (account, wanted) = (
        secret.key.beside(notes[ACCOUNT_NAME].text()),
        notes[ACCOUNT_UID].text(),
    );
    let suits = |uid: &String| wanted.is_empty() || wanted == uid;
    let mut uid = cx
        .store
        .get(ACCOUNTS, &account)
        .map(|found| found.uid.to_string())
        .filter(suits);
    if uid.is_none() {
        uid = cx
            .live(ACCOUNTS, &account)
            .await?
            .map(|found| found["uid"].text().to_owned())
            .filter(suits);
    }
    let Some(uid) = uid else {
        return cx.delete(secret).await;
    };
    let mut edited = whole.clone();
    if let Some(authority) = Some(authority(cx)?).filter(|authority| !authority.is_empty()) {
        edited["data"]["ca.crt"] = json!(BASE64_STANDARD.encode(authority));
    }
    if whole["data"]["namespace"].text().is_empty() {
        edited["data"]["namespace"] = json!(BASE64_STANDARD.encode(namespace));
    }
    if let Some(key) = whole["data"]["token"]
        .text()
        .is_empty()
        .then(|| cx.args.token_key())
        .flatten()
    {
        let claims = json!({
            "iss": "kubernetes/serviceaccount", "sub": format!("system:serviceaccount:{namespace}:{}", account.name),
            "kubernetes.io/serviceaccount/namespace": namespace, "kubernetes.io/serviceaccount/secret.name": secret.name(),
            "kubernetes.io/serviceaccount/service-account.name": account.name, "kubernetes.io/serviceaccount/service-account.uid": uid,
        });
        let token = key.and_then(|key| {
            let parts = [json!({"alg": key.token_algorithm()?}), claims]
                .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
            let signed = parts.join(".");
            Ok(format!(
                "{signed}.{}",
                BASE64_URL_SAFE_NO_PAD.encode(key.sign_token(signed.as_bytes())?)
            ))
        });
        edited["data"]["token"] = json!(
            BASE64_STANDARD.encode(token.map_err(|cause| Error::Malformed(cause.to_string()))?)
        );
    }
    if edited.says_the_same(&whole) {
        return Ok(());
    }
    edited["metadata"]["annotations"][ACCOUNT_UID] = json!(uid);
    cx.put(secret, "", &edited).await.map(drop)
}
