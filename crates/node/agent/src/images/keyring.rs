//! Decides which registry credentials are tried for an image, by kubelet's rules.

use std::collections::BTreeMap;

use super::{
    credential::{Credential, Owner},
    docker_config::{DockerConfig, DockerConfigFormat, InvalidDockerConfig, InvalidEntry},
    reference::ImageReference,
};

/// The name that `docker login` gives Docker Hub.
const DOCKER_HUB_INDEX: &str = "index.docker.io";

/// Credentials by pattern. A pattern is a host, perhaps with wildcards, and may go on with a port
/// and the start of a repository's name.
#[derive(Default)]
pub struct Keyring(BTreeMap<String, Vec<Credential>>);

impl Keyring {
    /// Adds the entries of a Docker configuration, and returns those that it had to skip.
    pub fn add(
        &mut self,
        json: &[u8],
        format: DockerConfigFormat,
        owner: &Owner,
    ) -> Result<Vec<InvalidEntry>, InvalidDockerConfig> {
        let config = DockerConfig::parse(json, format, owner)?;
        self.extend(config.credentials);
        Ok(config.invalid)
    }

    /// Adds credentials, each with its registry's address or a pattern.
    pub fn extend(&mut self, credentials: Vec<(String, Credential)>) {
        for (address, credential) in credentials {
            self.0
                .entry(pattern(&address))
                .or_default()
                .push(credential);
        }
    }

    /// Returns the credentials to try for `image`, the most specific first.
    pub fn lookup(&self, image: &ImageReference) -> Vec<Credential> {
        // A pattern sorts after its own prefixes, and after a wildcard.
        let most_specific_first = self.0.iter().rev();
        let found: Vec<_> = most_specific_first
            .filter(|(pattern, _)| matches(pattern, image))
            .flat_map(|(_, credentials)| credentials)
            .cloned()
            .collect();
        if found.is_empty() && image.is_on_docker_hub() {
            return self.0.get(DOCKER_HUB_INDEX).cloned().unwrap_or_default();
        }
        found
    }
}

/// Turns an entry's address into a pattern, by dropping what says nothing about images: the scheme,
/// a user, a query, and the version of the registry's API.
fn pattern(address: &str) -> String {
    let address = address
        .strip_prefix("https://")
        .or(address.strip_prefix("http://"))
        .unwrap_or(address);
    let address = address.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = address.split_once('/').unwrap_or((address, ""));
    let host = authority.rsplit('@').next().unwrap_or_default();
    let without_version = path.strip_prefix("v1/").or(path.strip_prefix("v2/"));
    match without_version.unwrap_or(path) {
        "" => host.to_owned(),
        path => format!("{host}/{path}"),
    }
}

/// The ports must be equal, the hosts must match label by label, and the repository's name must
/// start with the pattern's path.
pub fn matches(pattern: &str, image: &ImageReference) -> bool {
    let (authority, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let (host, port) = split_port(authority);
    let (image_host, image_port) = split_port(&image.registry);
    let globs = host.split('.');
    let labels = image_host.split('.');
    port == image_port
        && globs.clone().count() == labels.clone().count()
        && globs
            .zip(labels)
            .all(|(glob, label)| label_matches(glob, label))
        && image.repository.starts_with(path)
}

fn split_port(authority: &str) -> (&str, &str) {
    authority.rsplit_once(':').unwrap_or((authority, ""))
}

/// Matches one label of a host against a `glob`, in which `*` stands for any text.
fn label_matches(glob: &str, label: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else {
        return glob == label;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = label
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end));
    let Some(mut remaining) = between else {
        return false;
    };
    for piece in middle.split('*') {
        match remaining.split_once(piece) {
            Some((_, after)) => remaining = after,
            None => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use plimsoll_cri::v1::AuthConfig;
    use serde_json::json;

    use super::*;

    /// Returns the users that are tried for `image`, given files that each list addresses. Each
    /// entry has its address as its user.
    fn tried(files: &[&[&str]], image: &str) -> Vec<String> {
        let mut keyring = Keyring::default();
        for addresses in files {
            let entries = serde_json::Value::from_iter(
                addresses.iter().map(|at| (*at, json!({"username": at}))),
            );
            keyring
                .add(
                    entries.to_string().as_bytes(),
                    DockerConfigFormat::Dockercfg,
                    &Owner::Node,
                )
                .unwrap();
        }
        keyring
            .lookup(&ImageReference::parse(image).unwrap())
            .into_iter()
            .map(|it| it.auth.username)
            .collect()
    }

    /// Adds a file with this one entry. Returns the outcome, and the credentials that it gave.
    fn add_entry(
        entry: &[u8],
    ) -> (
        Result<Vec<InvalidEntry>, InvalidDockerConfig>,
        Option<AuthConfig>,
    ) {
        let mut keyring = Keyring::default();
        let json = [br#"{"auths": {"r.example": "#, entry, b"}}"].concat();
        let added = keyring.add(&json, DockerConfigFormat::ConfigJson, &Owner::Node);
        let image = ImageReference::parse("r.example/app").unwrap();
        (added, keyring.lookup(&image).pop().map(|it| it.auth))
    }

    fn credentials(entry: &[u8]) -> AuthConfig {
        let (added, credentials) = add_entry(entry);
        added.unwrap();
        credentials.unwrap()
    }

    /// The message that a user sees for a bad entry.
    fn message(entry: &str) -> String {
        let (added, credentials) = add_entry(entry.as_bytes());
        assert_eq!(credentials, None);
        match added {
            Ok(skipped) => skipped[0].to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_password_goes_only_to_its_own_registry() {
        for (address, image, expected) in [
            ("*.example.org", "eu.example.org/app", true),
            ("*.example.org", "a.b.example.org/app", false),
            (
                "*-docker-*.example.org",
                "eu-docker-1.example.org/app",
                true,
            ),
            ("a*a.example.org", "a.example.org/app", false),
            ("example.org", "example.org.invalid/app", false),
            ("https://me@example.org/v2/", "example.org/app", true),
            ("localhost", "localhost:5000/app", false),
            ("localhost:5000/team", "localhost:5000/team/app", true),
            ("localhost:5000/team", "localhost:5000/other", false),
            ("index.docker.io", "example.org/app", false),
            ("docker.io", "Intranet/app", false),
        ] {
            assert_eq!(
                !tried(&[&[address]], image).is_empty(),
                expected,
                "{address} for {image}"
            );
        }
    }

    #[test]
    fn docker_hub_is_found_under_each_of_its_names() {
        for address in [
            "https://index.docker.io/v1/",
            "index.docker.io",
            "docker.io",
            "docker.io/library",
        ] {
            for image in [
                "nginx",
                "docker.io/nginx",
                "index.docker.io/nginx",
                "index.docker.io/library/nginx:1",
            ] {
                assert_eq!(tried(&[&[address]], image), [address], "{image}");
            }
        }
    }

    #[test]
    fn the_most_specific_entry_of_any_file_comes_first() {
        let files: [&[&str]; 2] = [
            &["r.example", "*.example"],
            &["http://r.example", "r.example/team"],
        ];
        let expected = [
            "r.example/team",
            "r.example",
            "http://r.example",
            "*.example",
        ];
        assert_eq!(tried(&files, "r.example/team/app"), expected);
    }

    #[test]
    fn entries_are_read_as_go_reads_them() {
        for entry in [
            r#"{"auth": "YWxsOnA6dw==", "username": "other"}"#,
            r#"{"auth": "YWxsOn\nA6dw"}"#,
            r#"{"auth": "YWxsOnA6dx==\r\n"}"#,
            r#"{"userName": "all", "Password": "p:w", "auth": null, "email": 5}"#,
        ] {
            let auth = credentials(entry.as_bytes());
            assert_eq!(
                (&*auth.username, &*auth.password),
                ("all", "p:w"),
                "{entry}"
            );
        }
    }

    #[test]
    fn a_password_that_is_not_utf8_arrives_unaltered() {
        let pair = BASE64_STANDARD.encode(b"me:caf\xe9");
        let expected = AuthConfig {
            auth: pair.clone(),
            ..AuthConfig::default()
        };
        assert_eq!(
            credentials(format!(r#"{{"auth": "{pair}"}}"#).as_bytes()),
            expected
        );
        assert_eq!(
            credentials(b"{\"username\": \"me\", \"password\": \"caf\xe9\"}"),
            expected
        );
    }

    #[test]
    fn a_bad_entry_is_named_and_never_quoted() {
        assert_eq!(
            message(r#"{"auth": "me:secret"}"#),
            "the auth field of r.example is not base64"
        );
        assert_eq!(
            message(r#"{"auth": "c2VjcmV0"}"#),
            "the auth field of r.example is not USER:PASSWORD in base64"
        );
        assert!(message(r#""secret""#).starts_with("not a Docker configuration, at line 1"));
    }
}
