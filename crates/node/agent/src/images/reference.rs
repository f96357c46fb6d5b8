//! Parses image names, such as `registry.example:5000/team/app:1.2`.

const DOCKER_HUB: &str = "docker.io";
const MAX_PATH: usize = 255;
const MAX_TAG: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum InvalidReference {
    #[error("invalid reference format")]
    Malformed,
    #[error("invalid reference format: repository name must be lowercase")]
    Uppercase,
}

/// An image's name, with Docker's defaults filled in.
#[derive(Debug, PartialEq)]
pub struct ImageReference {
    /// The name as it was given, with `:latest` added if it had neither a tag nor a digest.
    pub tagged: String,
    /// The registry's host, and its port if the name has one.
    pub registry: String,
    pub repository: String,
}

impl ImageReference {
    pub fn parse(name: &str) -> Result<Self, InvalidReference> {
        let (rest, digest) = match name.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest)),
            None => (name, None),
        };
        // A colon before the last slash belongs to the registry's port.
        let (path, tag) = match rest.rsplit_once(':') {
            Some((path, tag)) if !tag.contains('/') => (path, Some(tag)),
            _ => (rest, None),
        };
        let (registry, repository) = split_registry(path);
        let is_valid = path.len() <= MAX_PATH
            && is_component(registry, ".-:[]")
            && repository.split('/').all(|part| is_component(part, "._-"))
            && tag.is_none_or(|tag| consists_of(tag, "._-") && tag.len() <= MAX_TAG)
            && digest.is_none_or(|digest| consists_of(digest, ":+._-") && digest.contains(':'));
        if !is_valid {
            return Err(InvalidReference::Malformed);
        }
        if repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(InvalidReference::Uppercase);
        }
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        let namespace = if is_official { "library/" } else { "" };
        let is_untagged = tag.is_none() && digest.is_none();
        let default_tag = if is_untagged { ":latest" } else { "" };
        Ok(Self {
            tagged: format!("{name}{default_tag}"),
            registry: registry.into(),
            repository: format!("{namespace}{repository}"),
        })
    }

    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == DOCKER_HUB
    }

    /// Returns the `imagePullPolicy` that the API server would default to. A static pod needs it.
    pub fn default_pull_policy(&self) -> &'static str {
        if self.tagged.ends_with(":latest") {
            "Always"
        } else {
            "IfNotPresent"
        }
    }
}

/// Splits a name without tag or digest into its registry and its repository.
fn split_registry(path: &str) -> (&str, &str) {
    // A repository's name has no capitals, so a first part with one is a host too.
    let is_host = |part: &str| {
        part == "localhost" || part.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
    };
    match path.split_once('/') {
        Some(("index.docker.io", repository)) => (DOCKER_HUB, repository),
        Some((host, repository)) if is_host(host) => (host, repository),
        _ => (DOCKER_HUB, path),
    }
}

/// Whether `text` isn't empty, and has only ASCII letters, digits and the given `punctuation`.
fn consists_of(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

/// Like [`consists_of`], but a separator may not come first or last.
fn is_component(text: &str, punctuation: &str) -> bool {
    consists_of(text, punctuation) && text.trim_matches(['.', '_', '-']) == text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_names() {
        for (name, tagged, registry, repository) in [
            ("nginx", "nginx:latest", "docker.io", "library/nginx"),
            ("team/app:1", "team/app:1", "docker.io", "team/app"),
            (
                "index.docker.io/nginx:1",
                "index.docker.io/nginx:1",
                "docker.io",
                "library/nginx",
            ),
            ("Intranet/app:1", "Intranet/app:1", "Intranet", "app"),
            (
                "localhost:5000/app",
                "localhost:5000/app:latest",
                "localhost:5000",
                "app",
            ),
            (
                "a.example/b/c@sha256:ab",
                "a.example/b/c@sha256:ab",
                "a.example",
                "b/c",
            ),
        ] {
            let parsed = ImageReference::parse(name).unwrap();
            assert_eq!(
                (&*parsed.tagged, &*parsed.registry, &*parsed.repository),
                (tagged, registry, repository)
            );
        }
        for name in ["", "App", "a b", "a:", "a//b", "../a", "a@b"] {
            assert!(ImageReference::parse(name).is_err(), "{name}");
        }
    }
}
