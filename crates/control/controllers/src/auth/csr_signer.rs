//! Issues the certificates for approved CertificateSigningRequests to Kubernetes' four signers.

use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_pki::{BACKDATE, SigningRequest};

use super::csr_validation::validate;
use crate::cache::resource::CERTIFICATE_SIGNING_REQUESTS as REQUESTS;
use crate::cache::{Object, Typed, Update};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::views::certificate_signing_request::{APPROVED, CertificateSigningRequest, FAILED};
use crate::views::{Condition, Time};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(600);
/// A lifetime of this or more includes the minutes by which a certificate is backdated.
const LONG_LIFETIME: Duration = Duration::from_secs(8 * 3600);

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(REQUESTS);
    cx.run(REQUESTS, reconcile);
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let request = Typed::<CertificateSigningRequest>::new(object)?;
    let flags = &cx.args.signing;
    let Some(files) = flags.files_of(&request.spec.signer_name) else {
        return Ok(());
    };
    let update = match plan(&request, flags.cluster_signing_duration, cx.now()) {
        Plan::Nothing => None,
        Plan::Fail(update) => Some(update),
        Plan::Issue { parsed, lifetime } => {
            let signer = files.load().map_err(Error::controller)?;
            let usages: Vec<_> = request.spec.usages.iter().map(String::as_str).collect();
            let pem = signer
                .sign(&parsed, &usages, lifetime)
                .map_err(Error::controller)?;
            request.edit(|request| request.status.certificate = BASE64_STANDARD.encode(pem))
        }
    };
    cx.update_status(update).await
}

enum Plan {
    Nothing,
    Fail(Update<CertificateSigningRequest>),
    Issue {
        parsed: SigningRequest,
        lifetime: Duration,
    },
}

fn plan(request: &Typed<CertificateSigningRequest>, longest: Duration, now: Time) -> Plan {
    if !request.status.conditions.is_true(APPROVED) || request.status.is_finished() {
        return Plan::Nothing;
    }
    match validate(&request.spec) {
        Ok(parsed) => Plan::Issue {
            parsed,
            lifetime: lifetime(request.spec.expiration_seconds, longest),
        },
        Err(why) => {
            let failed = Condition::new(FAILED, true, "SignerValidationFailure", why.to_string());
            let update = request.edit(|request| {
                request.status.conditions.set(failed, now);
            });
            update.map_or(Plan::Nothing, Plan::Fail)
        }
    }
}

fn lifetime(requested_seconds: Option<i64>, longest: Duration) -> Duration {
    let lifetime = match requested_seconds.map(u64::try_from) {
        Some(Ok(seconds)) => Duration::from_secs(seconds)
            .max(SHORTEST_LIFETIME)
            .min(longest),
        _ => longest,
    };
    if lifetime < LONG_LIFETIME {
        lifetime
    } else {
        lifetime.saturating_sub(BACKDATE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::auth::csr_validation::fixture;
    use crate::testing::{self, NOW, with};

    #[test]
    fn an_approved_request_is_issued_for_as_long_as_asked_within_the_limits() {
        let conditions = |types: &[&str]| {
            let all = types.iter().map(|it| json!({"type": it, "status": "True"}));
            json!({"status": {"conditions": Vec::from_iter(all)}})
        };
        let lasting = |seconds: i64| json!({"spec": {"expirationSeconds": seconds}});
        for (changes, expected) in [
            (json!({}), "issue for 86100 s"),
            (lasting(1), "issue for 600 s"),
            (lasting(3600), "issue for 3600 s"),
            (lasting(i64::MAX), "issue for 86100 s"),
            (json!({"spec": {"usages": ["cert sign"]}}), "fail"),
            (conditions(&[]), "nothing"),
            (conditions(&[APPROVED, "Denied"]), "nothing"),
            (json!({"status": {"certificate": "AA=="}}), "nothing"),
        ] {
            let request = with(with(fixture(), conditions(&[APPROVED])), changes.clone());
            let request = testing::typed(REQUESTS, &request);
            let planned = match plan(&request, Duration::from_secs(86400), NOW) {
                Plan::Nothing => "nothing".into(),
                Plan::Fail(_) => "fail".into(),
                Plan::Issue { lifetime, .. } => format!("issue for {} s", lifetime.as_secs()),
            };
            assert_eq!(planned, expected, "{changes}");
        }
    }
}
