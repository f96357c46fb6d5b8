//! Reads the user whom Kubernetes sees in an X.509 subject.

use x509_parser::der_parser::Oid;
use x509_parser::error::X509Error;
use x509_parser::x509::X509Name;

/// The attribute from which Kubernetes reads a user's UID.
pub(crate) const UID_ATTRIBUTE: [u64; 8] = [1, 3, 6, 1, 4, 1, 57683, 2];

/// The user's name, or an empty string. Of several common names the last counts, as in Go.
pub fn user(subject: &X509Name) -> Result<String, X509Error> {
    match subject.iter_common_name().last() {
        Some(name) => Ok(name.as_str()?.to_owned()),
        None => Ok(String::new()),
    }
}

/// The user's groups, which are the subject's organizations.
pub fn groups(subject: &X509Name) -> Result<Vec<String>, X509Error> {
    subject
        .iter_organization()
        .map(|group| group.as_str().map(String::from))
        .collect()
}

/// Each value of the UID attribute. A well-formed subject has at most one.
pub(crate) fn uids(subject: &X509Name) -> Vec<Result<String, X509Error>> {
    let attribute = Oid::from(&UID_ATTRIBUTE).expect("the constant is a valid OID");
    subject
        .iter_by_oid(&attribute)
        .map(|uid| uid.as_str().map(String::from))
        .collect()
}
