//! `plimsoll certs`: listing a node's certificates, and replacing the authorities or a key.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_pki::CertificateInfo;
use serde::Serialize;

use super::OutputFormat;
use super::args::{CertsArgs, CertsVerb};
use super::local_node::LocalNode;
use super::table::{from_now, table};
use crate::ca_rotation::coordinator;
use crate::config::{FolderLayout, HostConfig};
use crate::keys::rotator::KeyRotator;
use crate::pki::key_sets::KeyKind;
use crate::pki::{authorities, certificates};
use crate::state::RotationStage;
use crate::util::{now, print_message};

/// One certificate in the list. If its file is missing or damaged, it has only a name.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    name: &'static str,
    subject: Option<String>,
    issuer: Option<String>,
    expires: Option<Timestamp>,
    /// It is `None` for an authority, which only a rotation replaces.
    renews: Option<Timestamp>,
}

pub async fn run(args: CertsArgs) -> Result<()> {
    let Some(verb) = args.verb else {
        let all = list(&LocalNode::find(&args.show.folder)?.config);
        let text = match args.show.output {
            OutputFormat::Json => serde_json::to_string_pretty(&all)? + "\n",
            OutputFormat::Text => describe(&all),
        };
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    };
    let layout = &LocalNode::running_control_plane(&args.show.folder)?.layout;
    match verb {
        CertsVerb::Rotate { key, timeout, .. } if key.secrets_key => {
            rotate_key(layout, KeyKind::Secrets, timeout).await
        }
        CertsVerb::Rotate { key, timeout, .. } if key.service_account_key => {
            rotate_key(layout, KeyKind::ServiceAccounts, timeout).await
        }
        CertsVerb::Rotate { until, timeout, .. } => rotate_ca(layout, until, timeout).await,
        CertsVerb::Retire { force, timeout } => retire(layout, force, timeout).await,
    }
}

async fn rotate_key(layout: &FolderLayout, kind: KeyKind, timeout: Duration) -> Result<()> {
    KeyRotator::new(layout, timeout).await?.rotate(kind).await?;
    print_message(match kind {
        KeyKind::Secrets => {
            "Every Secret is encrypted with a new key. Snapshots from before keep the key that \
             they need."
        }
        KeyKind::ServiceAccounts => {
            "A new key signs service accounts' tokens. The former key's tokens work for a day, and \
             then for as long as a pod or Secret may hold one. `plimsoll certs retire` ends them \
             sooner."
        }
    });
    Ok(())
}

async fn rotate_ca(layout: &FolderLayout, until: RotationStage, timeout: Duration) -> Result<()> {
    coordinator::run(layout, until, timeout).await?;
    if until == RotationStage::Retire {
        print_message(
            "The authorities are replaced. Copies of a kubeconfig from before no longer work.",
        );
    } else {
        print_message(format!(
            "Every node has taken the stage {until}. Run it again without --until to go on."
        ));
    }
    Ok(())
}

async fn retire(layout: &FolderLayout, force: bool, timeout: Duration) -> Result<()> {
    let rotator = KeyRotator::new(layout, timeout).await?;
    if rotator.retire(force).await? {
        print_message("Tokens from former keys no longer work.");
    } else {
        print_message("No former key is accepted.");
    }
    Ok(())
}

/// The authorities that the node trusts, and then its own certificates.
pub fn list(config: &HostConfig) -> Vec<CertificateStatus> {
    let trusted = |name| authorities::trusted(&config.layout, name).unwrap_or_default();
    let mut all = Vec::new();
    for name in authorities::ALL {
        let authorities = trusted(name);
        for info in &authorities {
            all.push(CertificateStatus::new(name, info, &authorities));
        }
    }
    for spec in certificates::for_node(config) {
        all.push(match spec.stored(&config.layout) {
            Some(stored) => CertificateStatus {
                renews: Timestamp::from_second(stored.renew_at()).ok(),
                ..CertificateStatus::new(spec.name, &stored.info, &trusted(spec.authority))
            },
            None => CertificateStatus::missing(spec.name),
        });
    }
    all
}

impl CertificateStatus {
    fn new(name: &'static str, info: &CertificateInfo, trusted: &[CertificateInfo]) -> Self {
        let issuer = trusted
            .iter()
            .find(|authority| info.is_signed_by(authority));
        Self {
            name,
            subject: Some(info.user.clone()),
            issuer: issuer.map(|authority| authority.user.clone()),
            expires: Timestamp::from_second(info.not_after).ok(),
            renews: None,
        }
    }

    fn missing(name: &'static str) -> Self {
        Self {
            name,
            subject: None,
            issuer: None,
            expires: None,
            renews: None,
        }
    }
}

/// The list as a table.
pub fn describe(all: &[CertificateStatus]) -> String {
    let relative = |time: Option<Timestamp>| match time {
        Some(time) => from_now(time.as_second() - now()),
        None => "-".into(),
    };
    let row = |certificate: &CertificateStatus| {
        [
            certificate.name.into(),
            certificate.subject.clone().unwrap_or("(missing)".into()),
            certificate.issuer.clone().unwrap_or("-".into()),
            relative(certificate.expires),
            relative(certificate.renews),
        ]
    };
    table(
        ["CERTIFICATE", "SUBJECT", "ISSUER", "EXPIRES", "RENEWS"],
        all.iter().map(row),
    )
}
