//! How our defaults combine with the flags and files that a user gives.

use serde_json::json;

use super::*;

const ADMISSION_FLAG: &str = "admission-control-config-file";

fn plan(mode: PodSecurity, given: &str) -> Setup {
    Setup::plan(mode, Path::new("/logs/audit.log"), ExtraArgs::split(given)).unwrap()
}

/// Plans with `text` as the user's file for `flag`, and also returns that file's path.
fn plan_with(flag: &str, text: &str) -> (Result<Setup>, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("own.yaml");
    std::fs::write(&path, text).unwrap();
    let given = ExtraArgs(vec![format!("--{flag}"), path.display().to_string()]);
    (
        Setup::plan(PodSecurity::Enforce, Path::new("/logs/audit.log"), given),
        path,
    )
}

fn file<'a>(setup: &'a Setup, flag: &str) -> Option<&'a Value> {
    setup
        .files
        .iter()
        .find(|file| file.flag == flag)
        .map(|file| &file.contents)
}

#[test]
fn only_an_enforcing_cluster_refuses_pods() {
    let defaults = |mode| {
        Some(
            file(&plan(mode, ""), ADMISSION_FLAG)?["plugins"][0]["configuration"]["defaults"]
                .clone(),
        )
    };
    assert_eq!(
        defaults(PodSecurity::Enforce).unwrap()["enforce"],
        "baseline"
    );
    let warning = defaults(PodSecurity::Warn).unwrap();
    assert_eq!(
        (&warning["enforce"], &warning["warn"]),
        (&json!("privileged"), &json!("baseline"))
    );
    assert_eq!(defaults(PodSecurity::Open), None);
}

#[test]
fn a_users_admission_file_gains_pod_security_unless_it_has_its_own() {
    let text = "\u{feff}kind: AdmissionConfiguration\r\nplugins:\r\n- {name: EventRateLimit, \
                path: limits.yaml}\r\n";
    let (setup, path) = plan_with(ADMISSION_FLAG, text);
    let setup = setup.unwrap();
    let plugins = &file(&setup, ADMISSION_FLAG).unwrap()["plugins"];
    assert_eq!(
        plugins[0],
        json!({"name": "EventRateLimit", "path": path.with_file_name("limits.yaml")})
    );
    assert_eq!(plugins[1]["name"], "PodSecurity");
    assert!(setup.given.0.is_empty());

    let (setup, path) = plan_with(
        ADMISSION_FLAG,
        "podNodeSelectorPluginConfig: {clusterDefaultNodeSelector: a=b}",
    );
    let plugins = file(&setup.unwrap(), ADMISSION_FLAG).unwrap()["plugins"].clone();
    assert_eq!(plugins[1], json!({"name": "PodNodeSelector", "path": path}));

    let setup = plan_with(ADMISSION_FLAG, "plugins: [{name: PodSecurity, path: own}]")
        .0
        .unwrap();
    assert!(file(&setup, ADMISSION_FLAG).is_none() && setup.given.has(ADMISSION_FLAG));
    for bad in ["", "[1]", "plugins: 3", "a: ["] {
        let error = format!("{:#}", plan_with(ADMISSION_FLAG, bad).0.unwrap_err());
        assert!(error.contains("own.yaml"), "{error}");
    }
}

#[test]
fn anonymous_callers_reach_only_health_routes_unless_the_user_says_otherwise() {
    let setup = plan_with(
        AUTHENTICATION_FLAG,
        "jwt: [{issuer: {url: 'https://a.test'}}]",
    )
    .0
    .unwrap();
    let config = file(&setup, AUTHENTICATION_FLAG).unwrap();
    assert_eq!(config["jwt"][0]["issuer"]["url"], "https://a.test");
    assert_eq!(config["anonymous"]["conditions"][2]["path"], "/readyz");

    let own_file = plan_with(AUTHENTICATION_FLAG, "anonymous: {enabled: false}")
        .0
        .unwrap();
    for setup in [
        own_file,
        plan(PodSecurity::Open, "--anonymous-auth=false"),
        plan(PodSecurity::Open, "--anonymous_auth"),
    ] {
        assert!(file(&setup, AUTHENTICATION_FLAG).is_none() && !setup.given.0.is_empty());
    }
}

#[test]
fn oidc_flags_mean_the_same_in_the_file() {
    let common = "--oidc-issuer-url https://a.test --oidc-client-id=k";
    let jwt = |more: &str| {
        let setup = plan(PodSecurity::Open, &format!("{common} {more}"));
        assert!(setup.given.0.is_empty());
        file(&setup, AUTHENTICATION_FLAG).unwrap()["jwt"][0].clone()
    };
    for (more, claim, prefix) in [
        ("", "sub", "https://a.test#"),
        ("--oidc-username-claim=email", "email", ""),
        ("--oidc-username-prefix=-", "sub", ""),
        (
            "--oidc-username-claim=email --oidc-username-prefix=p:",
            "email",
            "p:",
        ),
    ] {
        assert_eq!(
            jwt(more)["claimMappings"],
            json!({"username": {"claim": claim, "prefix": prefix}})
        );
    }
    let full = jwt("--oidc-groups-claim=g --oidc-required-claim=a=b=c");
    assert_eq!(
        full["claimMappings"]["groups"],
        json!({"claim": "g", "prefix": ""})
    );
    assert_eq!(
        full["claimValidationRules"],
        json!([{"claim": "a", "requiredValue": "b=c"}])
    );

    let setup = plan(
        PodSecurity::Open,
        &format!("{common} --oidc-signing-algs=ES256"),
    );
    assert!(
        setup.given.has("oidc-issuer-url")
            && setup.defaults.contains(&"--anonymous-auth=false".into())
    );
}

#[test]
fn our_bounds_never_apply_to_a_users_own_audit_log() {
    for (given, has_our_policy, has_our_log) in [
        ("", true, true),
        ("--audit-policy-file=p", false, true),
        ("--audit-log-path=l", true, false),
        ("--audit-webhook-config-file=w", true, true),
        (
            "--audit-policy-file=p --audit-webhook-config-file=w",
            false,
            false,
        ),
    ] {
        let setup = plan(PodSecurity::Open, given);
        assert_eq!(
            file(&setup, "audit-policy-file").is_some(),
            has_our_policy,
            "{given}"
        );
        assert_eq!(
            setup
                .defaults
                .iter()
                .any(|flag| flag.starts_with("--audit-log")),
            has_our_log,
            "{given}"
        );
    }
}
