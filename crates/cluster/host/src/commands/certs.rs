//! `plimsoll certs`.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_pki::CertificateInfo;
use serde::Serialize;

use super::args::{CertsArgs, CertsVerb, Format, RotatedKey};
use super::say;
use super::table::{from_now, table};
use crate::cluster::Cluster;
use crate::credentials::{authorities, leaves};
use crate::keys::driver::Driver;
use crate::keys::plan::Kind;
use crate::rotation::{Stage, driver};
use crate::util::now;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    name: &'static str,
    /// These three are `None` for one that is missing or damaged.
    subject: Option<String>,
    issuer: Option<String>,
    expires: Option<Timestamp>,
    /// `None` for an authority too, which only a rotation replaces.
    renews: Option<Timestamp>,
}

pub async fn run(args: CertsArgs) -> Result<()> {
    let Some(verb) = args.verb else {
        let all = list(&args.show.folder.find()?.cluster);
        let text = match args.show.output {
            Format::Json => serde_json::to_string_pretty(&all)? + "\n",
            Format::Text => describe(&all),
        };
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    };
    let layout = &args.show.folder.running_control_plane()?.layout;
    let outcome = match verb {
        CertsVerb::Rotate {
            key: RotatedKey {
                secrets_key: true, ..
            },
            timeout,
            ..
        } => {
            Driver::new(layout, timeout, &say)
                .await?
                .rotate(Kind::Secrets)
                .await?;
            "Every Secret is encrypted with a new key. Snapshots from before keep the key that \
             they need."
                .into()
        }
        CertsVerb::Rotate {
            key:
                RotatedKey {
                    service_account_key: true,
                    ..
                },
            timeout,
            ..
        } => {
            Driver::new(layout, timeout, &say)
                .await?
                .rotate(Kind::ServiceAccounts)
                .await?;
            "A new key signs service accounts' tokens. The former key's tokens work for a day, and \
             then for as long as a pod or Secret may hold one. `plimsoll certs retire` ends them \
             sooner."
                .into()
        }
        CertsVerb::Rotate { until, timeout, .. } => {
            driver::run(layout, until, timeout, &say).await?;
            match until {
                Stage::Retire => "The authorities are replaced. Copies of a kubeconfig from \
                                  before no longer work."
                    .into(),
                _ => format!(
                    "Every node has taken the stage {until}. Run it again without --until to go \
                     on."
                ),
            }
        }
        CertsVerb::Retire { force, timeout } => match Driver::new(layout, timeout, &say)
            .await?
            .retire(force)
            .await?
        {
            true => "Tokens from former keys no longer work.".into(),
            false => "No former key is accepted.".into(),
        },
    };
    say(outcome);
    Ok(())
}

pub fn list(cluster: &Cluster) -> Vec<Certificate> {
    let (layout, time) = (&cluster.layout, |seconds| {
        Timestamp::from_second(seconds).ok()
    });
    let trusted = |name| authorities::trusted(layout, name).unwrap_or_default();
    let entry =
        |name, facts: Option<&CertificateInfo>, authority, renews: Option<i64>| Certificate {
            name,
            subject: facts.map(|facts| facts.user.clone()),
            issuer: facts
                .and_then(|facts| {
                    trusted(authority)
                        .into_iter()
                        .find(|it| facts.is_signed_by(it))
                })
                .map(|it| it.user),
            expires: facts.and_then(|facts| time(facts.not_after)),
            renews: renews.and_then(time),
        };
    let mut all = Vec::new();
    for name in authorities::ALL {
        all.extend(
            trusted(name)
                .iter()
                .map(|facts| entry(name, Some(facts), name, None)),
        );
    }
    for leaf in leaves::of(cluster) {
        let held = leaf.held(layout);
        all.push(entry(
            leaf.name,
            held.as_ref().map(|it| &it.facts),
            leaf.authority,
            held.as_ref().map(|it| it.renew_at()),
        ));
    }
    all
}

pub fn describe(all: &[Certificate]) -> String {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let row = |it: &Certificate| {
        let [expires, renews] = [it.expires, it.renews]
            .map(|time| or_dash(time.map(|time| from_now(time.as_second() - now()))));
        [
            it.name.into(),
            it.subject.clone().unwrap_or("(missing)".into()),
            or_dash(it.issuer.clone()),
            expires,
            renews,
        ]
    };
    table(
        ["CERTIFICATE", "SUBJECT", "ISSUER", "EXPIRES", "RENEWS"],
        all.iter().map(row),
    )
}
