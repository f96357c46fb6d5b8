//! The settings that say which images on the node a pod may use without credentials for them.

use crate::error::InvalidValue;
use crate::layers::Layers;
use crate::{Error, syntax};

const POLICY: &str = "imagePullCredentialsVerificationPolicy";
const ALLOWLIST: &str = "preloadedImagesVerificationAllowlist";

/// `imagePullCredentialsVerificationPolicy`. An image is **preloaded** if it came to the node in
/// another way than by a pod's pull.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageVerificationPolicy {
    NeverVerify,
    NeverVerifyPreloadedImages,
    /// Holds the allowlist: images' names without a tag, and prefixes that end in `/*`.
    NeverVerifyAllowlistedImages(Vec<String>),
    AlwaysVerify,
}

pub(crate) fn policy(from: &Layers) -> Result<ImageVerificationPolicy, Error> {
    use ImageVerificationPolicy::*;
    let allowlist: Vec<String> = from.or_empty(ALLOWLIST)?;
    match from.text(POLICY)?.as_deref() {
        Some("NeverVerifyAllowlistedImages") => Ok(NeverVerifyAllowlistedImages(allowlist)),
        _ if !allowlist.is_empty() => Err(from
            .location(ALLOWLIST)
            .error(format!("needs {POLICY}: NeverVerifyAllowlistedImages"))),
        Some("NeverVerify") => Ok(NeverVerify),
        Some("AlwaysVerify") => Ok(AlwaysVerify),
        _ => Ok(NeverVerifyPreloadedImages),
    }
}

pub(crate) fn check_policy(text: &str) -> Result<(), InvalidValue> {
    let policies = [
        "NeverVerify",
        "NeverVerifyPreloadedImages",
        "NeverVerifyAllowlistedImages",
        "AlwaysVerify",
    ];
    syntax::one_of(text, &policies)
}

pub(crate) fn check_allowlist_entry(text: &str) -> Result<(), InvalidValue> {
    let name = text.strip_suffix("/*").unwrap_or(text);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:[]".contains(c);
    let is_part = |part: &str| !part.is_empty() && part.chars().all(is_allowed);
    // Only the registry may have a colon, before its port. In any other part, it starts a tag.
    let path = text.split_once('/').map_or(text, |(_, path)| path);
    if !name.split('/').all(is_part) || path.contains(':') {
        let expected = "an image's name without a tag or digest, nor a prefix that ends in /*";
        return Err(InvalidValue::malformed(text, expected));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::with_file;

    fn with_allowlist(entry: &str) -> Result<ImageVerificationPolicy, String> {
        let body = format!("{POLICY}: NeverVerifyAllowlistedImages\n{ALLOWLIST}: ['{entry}']");
        with_file(&body, "").map(|loaded| loaded.settings.image_verification)
    }

    #[test]
    fn preloaded_images_are_exempt_unless_the_file_says_otherwise() {
        for body in [String::new(), format!("{POLICY}: ''")] {
            assert_eq!(
                with_file(&body, "").unwrap().settings.image_verification,
                ImageVerificationPolicy::NeverVerifyPreloadedImages
            );
        }
    }

    #[test]
    fn the_allowlist_takes_names_and_prefixes() {
        for entry in ["app", "r.example:5000/team/app", "r.example:5000/*"] {
            let expected =
                ImageVerificationPolicy::NeverVerifyAllowlistedImages(vec![entry.into()]);
            assert_eq!(with_allowlist(entry), Ok(expected));
        }
        for entry in [
            "*",
            "/*",
            "r.example/app*",
            "app:1",
            "r.example/a@b",
            " app",
        ] {
            let error = with_allowlist(entry).unwrap_err();
            assert!(error.starts_with(&format!("k.yaml:4: {ALLOWLIST}[0]: ")));
        }
    }
}
