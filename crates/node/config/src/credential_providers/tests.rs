//! Tests of reading providers from real files.

use super::*;
use crate::{LoadedSettings, load, tests::parse};

const SAMPLE: &str = "\
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- name: sh
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  matchImages: ['*.example:5000/team']
  defaultCacheDuration: 1h30m
  args: [get]
  env: [{name: REGION, value: north}]
  tokenAttributes:
    serviceAccountTokenAudience: registry
    cacheType: Token
    requireServiceAccount: true
    requiredServiceAccountAnnotationKeys: [example.org/Role]
";

/// Loads a folder with these files. Its path is removed from an error.
fn load_folder(files: &[(&str, &str)]) -> Result<LoadedSettings, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let folder = folder.path().display();
    let flags = parse(&format!("--{CONFIG_FLAG}={folder} --{BIN_DIR_FLAG}=/bin")).unwrap();
    load(&flags).map_err(|error| error.to_string().replace(&format!("{folder}/"), ""))
}

#[test]
fn a_provider_is_the_same_however_its_file_was_saved() {
    let expected = [CredentialProvider {
        name: "sh".into(),
        program: "/bin/sh".into(),
        match_images: vec!["*.example:5000/team".into()],
        default_cache_duration: Duration::from_mins(90),
        api_version: "credentialprovider.kubelet.k8s.io/v1".into(),
        args: vec!["get".into()],
        env: vec![("REGION".into(), "north".into())],
        token_attributes: Some(TokenAttributes {
            service_account_token_audience: "registry".into(),
            cache_type: TokenCacheType::Token,
            require_service_account: true,
            required_service_account_annotation_keys: Some(vec!["example.org/Role".into()]),
            optional_service_account_annotation_keys: None,
        }),
    }];
    let from_windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    for text in [SAMPLE, &from_windows] {
        let loaded = load_folder(&[("p.yaml", text)]).unwrap();
        assert_eq!(loaded.settings.credential_providers, expected);
        assert_eq!(loaded.warnings, [""; 0]);
    }
}

#[test]
fn a_folder_is_read_in_the_order_of_its_names() {
    let other = SAMPLE.replace("name: sh", "name: env");
    let loaded = load_folder(&[("b.yml", SAMPLE), ("a.json", &other), ("c.bak", "")]).unwrap();
    let providers = &loaded.settings.credential_providers;
    assert_eq!([&providers[0].name, &providers[1].name], ["env", "sh"]);
    assert!(loaded.warnings[0].contains("c.bak: skipped"));
    assert_eq!(
        load_folder(&[("a.yaml", SAMPLE), ("b.yaml", SAMPLE)]).unwrap_err(),
        "b.yaml:4: providers[0].name: there is already a provider \"sh\""
    );
    assert!(load_folder(&[]).unwrap_err().ends_with("names no provider"));
}

#[test]
fn a_mistake_is_refused_with_its_line_and_field() {
    for (right, wrong, start) in [
        ("kind: Cred", "kind: Bread", "2: kind"),
        ("name: sh", "name: ../sh", "4: providers[0].name"),
        ("kubelet.k8s.io/v1", "k8s.io/v1", "5: providers[0].apiV"),
        (":5000", ":*", "6: providers[0].matchImages[0]"),
        ("1h30m", "-1h", "7: providers[0].defaultCacheDuration"),
        ("tokenAttributes", "token", "10: providers[0].token: there"),
        ("Type: Token", "Type: Pod", "12: providers[0].tokenAttr"),
        ("Account: true", "Account: false", "14: providers[0].token"),
        ("/Role]", "/Role, a b]", "14: providers[0].tokenAttributes"),
    ] {
        let error = load_folder(&[("p.yaml", &SAMPLE.replace(right, wrong))]).unwrap_err();
        assert!(error.starts_with(&format!("p.yaml:{start}")), "{error}");
    }
}

#[test]
fn what_can_never_give_credentials_gets_a_warning() {
    for (right, wrong, words) in [
        ("'*.example", "'https://*.example", "matches no image"),
        ("/team", "/*", "matches no image"),
        ("name: sh", "name: absent", "/bin/absent is not a program"),
    ] {
        let loaded = load_folder(&[("p.yaml", &SAMPLE.replace(right, wrong))]).unwrap();
        assert!(loaded.warnings[0].contains(words), "{:?}", loaded.warnings);
    }
}
