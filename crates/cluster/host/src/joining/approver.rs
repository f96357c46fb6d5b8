//! Approving workers' signing requests, each only for the Node that was recorded at its join.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::{Client, WatchEvent, escape};
use plimsoll_pki::SigningRequest;
use serde_json::{Value, json};

use crate::credentials::renewal::{CLIENT_SIGNER, REQUESTS, SERVING_SIGNER};
use crate::credentials::tokens;
use crate::etcd::Etcd;
use crate::layout::Layout;
use crate::objects::records::{self, Record};
use crate::objects::{items, text};
use crate::util::{persist, try_for};

/// Every control-plane node runs it. The first verdict counts, and the others meet a conflict.
pub async fn run(layout: &Layout, client: &Client) {
    let etcd = persist("load etcd's certificate", || Etcd::local(layout)).await;
    let decode = |json: &[u8]| {
        plimsoll_api::decode::<Value>(json).map(|it| Some(it).filter(|it| requester(it).is_some()))
    };
    let mut requests = client.watch_with(REQUESTS, decode);
    loop {
        let open = match requests.next().await {
            WatchEvent::Listed(all) => all,
            WatchEvent::Changed(request) => vec![request],
            WatchEvent::Deleted(_) => vec![],
        };
        for request in open.into_iter().flatten() {
            // A worker that gets no answer asks again.
            if let Err(error) =
                try_for(Duration::from_secs(20), || decide(&etcd, client, &request)).await
            {
                tracing::warn!("cannot decide on a signing request: {error:#}");
            }
        }
    }
}

/// The name and UID of the Node that the API server saw behind an open request. Others' requests
/// aren't ours to judge.
fn requester(request: &Value) -> Option<(&str, &str)> {
    let spec = &request["spec"];
    let is_open = [CLIENT_SIGNER, SERVING_SIGNER].contains(&text(&spec["signerName"]))
        && items(&request["status"]["conditions"]).is_empty();
    let bound =
        |key: &str| text(&spec["extra"][format!("authentication.kubernetes.io/node-{key}")][0]);
    match text(&spec["username"]) {
        _ if !is_open => None,
        user if user == tokens::RECOVERY.user() => Some((bound("name"), bound("uid"))),
        user => user.strip_prefix("system:node:").zip(spec["uid"].as_str()),
    }
}

async fn decide(etcd: &Etcd, client: &Client, request: &Value) -> Result<()> {
    let Some((name, uid)) = requester(request) else {
        return Ok(());
    };
    let mut record = None;
    if crate::cluster::node_name(name).is_ok() {
        record = records::get(etcd, client, name).await?;
    }
    let wanted = BASE64_STANDARD
        .decode(text(&request["spec"]["request"]))
        .map_err(anyhow::Error::from);
    let wanted = wanted
        .and_then(|pem| Ok(SigningRequest::parse(&pem)?))
        .map_err(|cause| format!("it is malformed: {cause}"));
    let (kind, reason, message) =
        match wanted.and_then(|wanted| judge(&wanted, uid, record.as_ref())) {
            Ok(()) => (
                "Approved",
                "JoinedNode",
                "It is for the Node that joined.".into(),
            ),
            Err(why) => ("Denied", "NotTheJoinedNode", why),
        };
    let mut decided = request.clone();
    decided["status"] = json!({"conditions": [{"type": kind, "status": "True", "reason": reason, "message": message}]});
    let path = format!(
        "{REQUESTS}/{}/approval",
        escape(text(&request["metadata"]["name"]))
    );
    match client.put::<Value>(&path, &decided).await {
        Ok(_) => {}
        Err(error) if matches!(error.code(), Some(404 | 409)) => {}
        // Asking again wouldn't help, and would hold up the other requests.
        Err(error) if matches!(error.code(), Some(400 | 413 | 422)) => {
            tracing::warn!("cannot decide on a signing request: {error}");
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// `record` is that of the requester's name, if its Node still exists. The signer checks the
/// usages.
fn judge(wanted: &SigningRequest, uid: &str, record: Option<&Record>) -> Result<(), String> {
    let Some(record) = record.filter(|record| record.uid == uid) else {
        return Err(
            "the Node that the requester joined as was deleted: run `plimsoll down --purge`, and \
             join again"
                .into(),
        );
    };
    let is_own = |host: &String| {
        host.parse()
            .is_ok_and(|address| record.addresses.contains(&address))
    };
    if wanted.user != format!("system:node:{}", record.name)
        || wanted.groups != ["system:nodes"]
        || wanted.uids != [uid]
    {
        Err(format!(
            "the subject must be system:node:{}, in system:nodes, with its Node's UID",
            record.name
        ))
    } else if wanted.other_names > 0 || !wanted.hosts.iter().all(is_own) {
        Err("the only alternative names allowed are the addresses that the node joined with".into())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_pki::{CertificateSpec, CertificateUsage};

    use super::*;

    #[test]
    fn a_node_gets_its_own_name_uid_and_addresses_and_no_others() {
        let addresses = vec![[192, 0, 2, 2].into()];
        let record = Record {
            name: "a".into(),
            uid: "1".into(),
            role: crate::cluster::Role::Worker,
            addresses,
        };
        let ask = |user, group, hosts: &[&str], [wanted, shown]: [&str; 2], record| {
            let plimsoll_pki::NewSigningRequest { request: pem, .. } = CertificateSpec {
                user,
                group: Some(group),
                hosts,
                usage: CertificateUsage::Server,
            }
            .to_signing_request(wanted)
            .unwrap();
            judge(
                &SigningRequest::parse(pem.as_bytes()).unwrap(),
                shown,
                record,
            )
        };
        let (own, nodes) = ("system:node:a", "system:nodes");
        assert_eq!(
            ask(own, nodes, &["192.0.2.2"], ["1", "1"], Some(&record)),
            Ok(())
        );
        for (refusal, words) in [
            (ask(own, nodes, &[], ["1", "1"], None), "was deleted"),
            (
                ask(own, nodes, &[], ["1", "0"], Some(&record)),
                "was deleted",
            ),
            (
                ask(own, nodes, &[], ["2", "1"], Some(&record)),
                "the subject",
            ),
            (
                ask("system:node:b", nodes, &[], ["1", "1"], Some(&record)),
                "the subject",
            ),
            (
                ask(own, "system:masters", &[], ["1", "1"], Some(&record)),
                "the subject",
            ),
            (
                ask(
                    own,
                    nodes,
                    &["192.0.2.2", "192.0.2.1"],
                    ["1", "1"],
                    Some(&record),
                ),
                "alternative names",
            ),
            (
                ask(own, nodes, &["kubernetes"], ["1", "1"], Some(&record)),
                "alternative names",
            ),
        ] {
            assert!(refusal.unwrap_err().contains(words), "{words}");
        }
    }
}
