//! Fills in the Secrets of type `kubernetes.io/service-account-token`, and deletes those whose
//! service account is gone. One that is deleted leaves its account's list of Secrets.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use plimsoll_pki::PrivateKey;

use super::root_ca::{enqueue_on_new_root_ca, read_root_ca};
use crate::cache::resource::{SERVICE_ACCOUNT_TOKENS, SERVICE_ACCOUNTS};
use crate::cache::{Key, Object, Typed, Update};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::json::Preserved;
use crate::views::secret::Secret;
use crate::views::service_account::ServiceAccount;

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub fn start(cx: &Rc<Context>) {
    if cx.args.service_account_private_key_file.is_none() {
        tracing::warn!(
            "Secrets get no service account tokens: there is no --service-account-private-key-file"
        );
        return;
    }
    cx.enqueue_on_change(SERVICE_ACCOUNT_TOKENS);
    enqueue_on_new_root_ca(cx, SERVICE_ACCOUNT_TOKENS);
    cx.on_change(SERVICE_ACCOUNTS, |cx, change| {
        if change.new.is_none() {
            cx.enqueue_all(
                cx.cache
                    .list_in(SERVICE_ACCOUNT_TOKENS, change.object.namespace()),
            );
        }
    });
    let deleted = Rc::new(RefCell::new(HashMap::new()));
    cx.on_change(SERVICE_ACCOUNT_TOKENS, {
        let deleted = deleted.clone();
        move |cx, change| {
            if let Some(old) = change.old.filter(|_| change.new.is_none()) {
                deleted.borrow_mut().insert(old.key.clone(), old.clone());
                cx.enqueue(old.key.clone());
            }
        }
    });
    cx.run_keys(async move |cx, key| {
        let gone = deleted.borrow_mut().remove(key);
        if let Some(secret) = cx.cache.get(SERVICE_ACCOUNT_TOKENS, key) {
            return reconcile(cx, &secret).await;
        }
        let Some(secret) = gone else { return Ok(()) };
        let result = unlist(cx, &Typed::new(&secret)?).await;
        if result.is_err() {
            deleted.borrow_mut().entry(key.clone()).or_insert(secret);
        }
        result
    });
}

/// Removes a deleted Secret from its account's `secrets`, where a later Secret of that name would
/// pass for it.
async fn unlist(cx: &Context, secret: &Typed<Secret>) -> Result {
    let key = account_key(secret);
    let account = cx.cache.get(SERVICE_ACCOUNTS, &key);
    if !account.is_some_and(|it| accepts_account(secret, it.uid.as_str())) {
        return Ok(());
    }
    let path = SERVICE_ACCOUNTS.path(&key);
    let mut account: Preserved<ServiceAccount> = cx.get(&path).await?;
    let listed = account.secrets.len();
    account.secrets.retain(|it| it.name != secret.object.name());
    if account.secrets.len() < listed {
        cx.put(&path, &account).await?;
    }
    Ok(())
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let secret = Typed::new(object)?;
    let Some(account_uid) = find_account(cx, &secret).await? else {
        return cx.delete(object).await;
    };
    let root_ca = read_root_ca(cx)?;
    let mut new_token = None;
    if secret.value("token").is_empty()
        && let Some(key) = cx.args.token_key().map_err(Error::controller)?
    {
        new_token = Some(sign_token(&secret, &account_uid, &key)?);
    }
    if let Some(update) = plan(&secret, &account_uid, &root_ca, new_token.as_deref()) {
        cx.update(&update).await?;
    }
    Ok(())
}

/// The UID of the Secret's service account. Only the API server's word makes that absent.
async fn find_account(cx: &Context, secret: &Typed<Secret>) -> Result<Option<String>> {
    let key = account_key(secret);
    let cached = cx
        .cache
        .get(SERVICE_ACCOUNTS, &key)
        .map(|account| account.uid.to_string());
    if cached
        .as_ref()
        .is_some_and(|uid| accepts_account(secret, uid))
    {
        return Ok(cached);
    }
    let live = cx.live_metadata(SERVICE_ACCOUNTS, &key).await?;
    Ok(live
        .map(|account| account.uid)
        .filter(|uid| accepts_account(secret, uid)))
}

pub(super) fn account_key(secret: &Typed<Secret>) -> Key {
    let name = secret.metadata.annotation(ACCOUNT_NAME).unwrap_or_default();
    secret.object.key.with_name(name)
}

/// A Secret that names a UID doesn't belong to a later account of the same name.
pub(super) fn accepts_account(secret: &Secret, uid: &str) -> bool {
    let wanted = secret.metadata.annotation(ACCOUNT_UID).unwrap_or_default();
    wanted.is_empty() || wanted == uid
}

/// A JSON Web Token with the claims of upstream's legacy tokens.
fn sign_token(secret: &Typed<Secret>, account_uid: &str, key: &PrivateKey) -> Result<String> {
    let Key { namespace, name } = account_key(secret);
    let subject = format!("system:serviceaccount:{namespace}:{name}");
    let header = BTreeMap::from([("alg", key.token_algorithm().map_err(Error::controller)?)]);
    let claims = BTreeMap::from([
        ("iss", "kubernetes/serviceaccount"),
        ("sub", &subject),
        ("kubernetes.io/serviceaccount/namespace", &namespace),
        (
            "kubernetes.io/serviceaccount/secret.name",
            secret.object.name(),
        ),
        ("kubernetes.io/serviceaccount/service-account.name", &name),
        (
            "kubernetes.io/serviceaccount/service-account.uid",
            account_uid,
        ),
    ]);
    let header = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&header)?);
    let claims = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&claims)?);
    let signed = format!("{header}.{claims}");
    let signature = key
        .sign_token(signed.as_bytes())
        .map_err(Error::controller)?;
    Ok(format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signature)
    ))
}

/// Keeps the root CA up to date, and fills in what the Secret lacks.
fn plan(
    secret: &Typed<Secret>,
    account_uid: &str,
    root_ca: &str,
    new_token: Option<&str>,
) -> Option<Update<Secret>> {
    let mut update = secret.edit(|wanted| {
        if !root_ca.is_empty() {
            wanted.set_value("ca.crt", root_ca);
        }
        if wanted.value("namespace").is_empty() {
            wanted.set_value("namespace", secret.object.namespace());
        }
        if let Some(token) = new_token {
            wanted.set_value("token", token);
        }
    })?;
    update
        .wanted
        .metadata
        .set_annotation(ACCOUNT_UID, account_uid);
    Some(update)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing;

    #[test]
    fn a_secret_gets_what_it_lacks_and_then_stays() {
        // In base64, these are "n", "t" and "ca".
        let full = json!({"namespace": "bg==", "token": "dA==", "ca.crt": "Y2E="});
        for (data, root_ca, new_token, is_written) in [
            (json!({}), "ca", Some("t"), true),
            (
                testing::with(full.clone(), json!({"ca.crt": "b2xk"})),
                "ca",
                None,
                true,
            ),
            (full.clone(), "ca", None, false),
            (full.clone(), "", None, false),
        ] {
            let secret = json!({"metadata": {"namespace": "n"}, "data": data});
            let secret = testing::typed(SERVICE_ACCOUNT_TOKENS, &secret);
            let written = plan(&secret, "u", root_ca, new_token).map(|it| testing::written(&it));
            let metadata = json!({"namespace": "n", "annotations": {ACCOUNT_UID: "u"}});
            assert_eq!(
                written,
                is_written.then(|| json!({"metadata": metadata, "data": full}))
            );
        }
    }

    #[test]
    fn a_secret_that_names_a_uid_accepts_no_other_account() {
        for (named, is_accepted) in [("", true), ("u", true), ("earlier", false)] {
            let secret = testing::view(&json!({"metadata": {"annotations": {ACCOUNT_UID: named}}}));
            assert_eq!(accepts_account(&secret, "u"), is_accepted, "{named}");
        }
    }
}
