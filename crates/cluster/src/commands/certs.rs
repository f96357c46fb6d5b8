//! `plimsoll certs`.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use plimsoll_pki::Facts;
use serde::Serialize;

use super::args::{CertsArgs, CertsVerb, Format};
use super::say;
use super::table::{from_now, table};
use crate::cluster::Cluster;
use crate::credentials::{authorities, leaves};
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
    let Some(CertsVerb::Rotate { until, timeout, .. }) = args.verb else {
        let all = list(&args.show.folder.find()?.cluster);
        let text = match args.show.output {
            Format::Json => serde_json::to_string_pretty(&all)? + "\n",
            Format::Text => describe(&all),
        };
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    };
    driver::run(&args.show.folder.running_control_plane()?.layout, until, timeout, &say).await?;
    say(match until {
        Stage::Retire => "The authorities are replaced. Copies of a kubeconfig from before no longer work.".into(),
        _ => format!("Every node has taken the stage {until}. Run it again without --until to go on."),
    });
    Ok(())
}

pub fn list(cluster: &Cluster) -> Vec<Certificate> {
    let (layout, time) = (&cluster.layout, |seconds| Timestamp::from_second(seconds).ok());
    let trusted = |name| authorities::trusted(layout, name).unwrap_or_default();
    let entry = |name, facts: Option<&Facts>, authority, renews: Option<i64>| Certificate {
        name,
        subject: facts.map(|facts| facts.user.clone()),
        issuer: facts
            .and_then(|facts| trusted(authority).into_iter().find(|it| facts.is_signed_by(it)))
            .map(|it| it.user),
        expires: facts.and_then(|facts| time(facts.not_after)),
        renews: renews.and_then(time),
    };
    let mut all = Vec::new();
    for name in authorities::ALL {
        all.extend(trusted(name).iter().map(|facts| entry(name, Some(facts), name, None)));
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
        let [expires, renews] =
            [it.expires, it.renews].map(|time| or_dash(time.map(|time| from_now(time.as_second() - now()))));
        [it.name.into(), it.subject.clone().unwrap_or("(missing)".into()), or_dash(it.issuer.clone()), expires, renews]
    };
    table(["CERTIFICATE", "SUBJECT", "ISSUER", "EXPIRES", "RENEWS"], all.iter().map(row))
}
