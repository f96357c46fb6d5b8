//! Limiting anonymous callers to the health routes. No flag can do that, so it takes an
//! authentication file.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{AUTHENTICATION_FLAG, Setup};
use crate::config::ExtraArgs;

const HEALTH_ROUTES: [&str; 3] = ["/healthz", "/livez", "/readyz"];

/// Does nothing if the user configures anonymous callers, by flag or by file.
pub fn limit_anonymous(setup: &mut Setup) -> Result<()> {
    if setup.given.has("anonymous-auth") {
        return Ok(());
    }
    let mut config = match setup.given_file(AUTHENTICATION_FLAG)? {
        Some((_, config)) if !config["anonymous"].is_null() => return Ok(()),
        Some((_, config)) => config,
        // A file can't limit the algorithms, and can't be combined with this flag. So no anonymous
        // caller is admitted at all.
        None if setup.given.has("oidc-signing-algs") => {
            setup.defaults.push("--anonymous-auth=false".into());
            return Ok(());
        }
        None => json!({
            // Kubernetes 1.33 has no later version of this kind.
            "apiVersion": "apiserver.config.k8s.io/v1beta1",
            "kind": "AuthenticationConfiguration",
            "jwt": Vec::from_iter(take_oidc_flags(&mut setup.given)?),
        }),
    };
    config["anonymous"] =
        json!({"enabled": true, "conditions": HEALTH_ROUTES.map(|path| json!({"path": path}))});
    setup.use_file(AUTHENTICATION_FLAG, "authentication.yaml", config);
    Ok(())
}

/// Turns the `--oidc-*` flags into a JWT authenticator, because the API server refuses them
/// together with an authentication file.
fn take_oidc_flags(given: &mut ExtraArgs) -> Result<Option<Value>> {
    let required = given.take("oidc-required-claim");
    let mut last = |name: &str| {
        given
            .take(&format!("oidc-{name}"))
            .pop()
            .unwrap_or_default()
    };
    let issuer = last("issuer-url");
    let client = last("client-id");
    let ca_file = last("ca-file");
    let user_claim = last("username-claim");
    let user_prefix = last("username-prefix");
    let groups_claim = last("groups-claim");
    let groups_prefix = last("groups-prefix");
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
