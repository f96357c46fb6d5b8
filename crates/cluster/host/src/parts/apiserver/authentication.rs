//! Admitting anonymous callers to the health routes alone, which only an authentication file can
//! say.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{AUTHENTICATION_FLAG, Setup};
use crate::parts::ExtraArgs;

const HEALTH_ROUTES: [&str; 3] = ["/healthz", "/livez", "/readyz"];

/// A user who says what anonymous callers may do, by flag or by file, has the last word.
pub fn limit_anonymous(setup: &mut Setup) -> Result<()> {
    if setup.given.has("anonymous-auth") {
        return Ok(());
    }
    let mut config = match setup.given_file(AUTHENTICATION_FLAG)? {
        Some((_, config)) if !config["anonymous"].is_null() => return Ok(()),
        Some((_, config)) => config,
        // A file can't limit the algorithms, and can't stand beside this flag. So no anonymous
        // caller is admitted.
        None if setup.given.has("oidc-signing-algs") => {
            setup.defaults.push("--anonymous-auth=false".into());
            return Ok(());
        }
        None => json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration",
            "jwt": Vec::from_iter(take_oidc_flags(&mut setup.given)?),
        }),
    };
    config["anonymous"] =
        json!({"enabled": true, "conditions": HEALTH_ROUTES.map(|path| json!({"path": path}))});
    setup.use_file(AUTHENTICATION_FLAG, "authentication.yaml", config);
    Ok(())
}

/// The API server refuses `--oidc-*` beside an authentication file, so they become that file's JWT
/// authenticator.
fn take_oidc_flags(given: &mut ExtraArgs) -> Result<Option<Value>> {
    let required = given.take("oidc-required-claim");
    let mut last = |name: &str| {
        given
            .take(&format!("oidc-{name}"))
            .pop()
            .unwrap_or_default()
    };
    let (issuer, client, ca_file) = (last("issuer-url"), last("client-id"), last("ca-file"));
    let (user_claim, user_prefix) = (last("username-claim"), last("username-prefix"));
    let (groups_claim, groups_prefix) = (last("groups-claim"), last("groups-prefix"));
    if issuer.is_empty() && client.is_empty() {
        return Ok(None);
    }
    let user_claim = if user_claim.is_empty() {
        "sub"
    } else {
        &user_claim
    };
    let user_prefix = match &*user_prefix {
        "-" => String::new(),
        "" if user_claim != "email" => format!("{issuer}#"),
        _ => user_prefix,
    };
    let rule = |pair: &String| {
        let (claim, value) = pair
            .split_once('=')
            .context("--oidc-required-claim takes CLAIM=VALUE")?;
        anyhow::Ok(json!({"claim": claim, "requiredValue": value}))
    };
    let mut jwt = json!({
        "issuer": {"url": issuer, "audiences": [client]},
        "claimMappings": {"username": {"claim": user_claim, "prefix": user_prefix}},
        "claimValidationRules": required.iter().map(rule).collect::<Result<Vec<_>>>()?,
    });
    if !groups_claim.is_empty() {
        jwt["claimMappings"]["groups"] = json!({"claim": groups_claim, "prefix": groups_prefix});
    }
    if !ca_file.is_empty() {
        let authority = plimsoll_config::text::read(ca_file.as_ref());
        jwt["issuer"]["certificateAuthority"] =
            authority.context("cannot use --oidc-ca-file")?.into();
    }
    Ok(Some(jwt))
}
