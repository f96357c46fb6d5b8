//! Tests of providers whose programs are shell scripts.

use std::fs;

use serde_json::{Value, json};

use super::*;

const PROTOCOL: &str = "credentialprovider.kubelet.k8s.io/v1";

struct Script {
    provider: Provider,
    folder: tempfile::TempDir,
}

impl Script {
    /// The script runs in a folder of its own, after its request was added to `requests` there.
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = CredentialProvider {
            name: "sh".into(),
            program: "/bin/sh".into(),
            match_images: vec!["*.example".into()],
            default_cache_duration: Duration::from_hours(1),
            api_version: PROTOCOL.into(),
            args: vec!["-c".into(), format!("cd $DIR; cat >>requests; {script}")],
            env: vec![("DIR".into(), folder.path().display().to_string())],
            token_attributes: None,
        };
        let provider = Provider::new(config, None);
        Self { provider, folder }
    }

    fn answering(fields: Value) -> Self {
        let mut response = json!({
            "apiVersion": PROTOCOL,
            "kind": "CredentialProviderResponse",
            "cacheKeyType": "Image",
            "auth": {"*.example": {"username": "me", "password": "hunter2"}},
        });
        let members = response.as_object_mut().unwrap();
        members.extend(fields.as_object().unwrap().clone());
        Self::new(&format!("echo '{response}'"))
    }

    /// Returns the number of credentials, or the error's message.
    async fn provide(&self, image: &str) -> Result<usize, String> {
        let image = ImageReference::parse(image).unwrap();
        let provided = self.provider.provide(&image, &Pod::default()).await;
        provided.map(|all| all.len()).map_err(|it| it.to_string())
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    fn runs(&self) -> usize {
        self.read("requests").lines().count()
    }
}

#[tokio::test]
async fn a_response_is_used_again_as_far_as_it_says() {
    for (fields, runs) in [
        (json!({"cacheDuration": "0s"}), 4),
        (json!({"cacheKeyType": "Image"}), 3),
        (json!({"cacheKeyType": "Registry"}), 2),
        (json!({"cacheKeyType": "Global"}), 1),
    ] {
        let script = Script::answering(fields.clone());
        for image in [
            "a.example/x:1",
            "a.example/x:2",
            "a.example/y",
            "b.example/x",
        ] {
            assert_eq!(script.provide(image).await, Ok(1));
        }
        assert_eq!(script.provide("a.invalid/x").await, Ok(0));
        assert_eq!(script.runs(), runs, "{fields}");
    }
}

#[tokio::test]
async fn a_response_expires_after_its_own_duration_or_else_the_default() {
    for (duration, minutes) in [(json!("10m"), 10), (Value::Null, 60)] {
        let script = Script::answering(json!({"cacheDuration": duration}));
        for (wait, runs) in [(0, 1), (minutes - 1, 1), (2, 2)] {
            tokio::time::pause();
            tokio::time::advance(Duration::from_mins(wait)).await;
            tokio::time::resume();
            assert_eq!(script.provide("a.example/x").await, Ok(1));
            assert_eq!(script.runs(), runs);
        }
    }
}

#[tokio::test]
async fn pods_that_ask_together_share_one_run() {
    let script = Script::answering(json!({"cacheDuration": "0s"}));
    let both = tokio::join!(script.provide("a.example/x"), script.provide("a.example/x"));
    assert_eq!((both, script.runs()), ((Ok(1), Ok(1)), 1));
}

#[tokio::test]
async fn a_failure_is_named_and_quotes_nothing() {
    let with = |field: &str| Script::answering(json!({field: "hunter2"}));
    for (script, words) in [
        (Script::new("echo hunter2 >&2; exit 3"), "exit status: 3"),
        (Script::new("yes hunter2"), "more than 1048576 bytes"),
        (with("auth"), "not a CredentialProviderResponse"),
        (with("cacheKeyType"), "not a CredentialProviderResponse"),
        (with("kind"), "invalid kind"),
        (with("apiVersion"), "invalid apiVersion"),
        (with("cacheDuration"), "invalid cacheDuration"),
    ] {
        let error = script.provide("a.example/x").await.unwrap_err();
        assert!(
            error.contains(words) && !error.contains("hunter"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_program_that_hangs_is_killed_with_its_children() {
    let script = Script::new("sleep 999 & echo $! >child; wait");
    let pass_a_minute = async {
        while !script.read("child").ends_with('\n') {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60)).await;
        tokio::time::resume();
    };
    let (result, ()) = tokio::join!(script.provide("a.example/x"), pass_a_minute);
    assert_eq!(result, Err("its program didn't end within 60s".into()));
    let command = format!("/proc/{}/cmdline", script.read("child").trim());
    let child_ends = async {
        while fs::read(&command).is_ok_and(|command| !command.is_empty()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let ended = tokio::time::timeout(Duration::from_secs(30), child_ends).await;
    assert!(ended.is_ok());
}

#[test]
fn an_account_opts_in_and_shares_only_as_the_cache_type_says() {
    let subject = |cache_type, pod: &str, annotations: Value| {
        let attributes = TokenAttributes {
            service_account_token_audience: "registry".into(),
            cache_type,
            require_service_account: true,
            required_service_account_annotation_keys: Some(vec!["role".into()]),
            optional_service_account_annotation_keys: Some(vec!["zone".into()]),
        };
        let account = json!({"name": "builder", "uid": "1", "annotations": annotations});
        let pod = serde_json::from_value(json!({"metadata": {"uid": pod}})).unwrap();
        account_subject(&attributes, serde_json::from_value(account).unwrap(), &pod)
    };
    let (by_account, by_token) = (TokenCacheType::ServiceAccount, TokenCacheType::Token);
    let role = || json!({"role": "reader"});
    assert!(subject(by_account, "a", json!({"zone": "north"})).is_none());
    let first = subject(by_account, "a", role());
    assert!(first == subject(by_account, "b", json!({"role": "reader", "other": ""})));
    assert!(first != subject(by_account, "a", json!({"role": "reader", "zone": "north"})));
    assert!(subject(by_token, "a", role()) != subject(by_token, "b", role()));
}
