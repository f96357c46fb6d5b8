//! Approving workers' CertificateSigningRequests. A worker gets only the name, UID and addresses
//! that were recorded at its join.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::{Client, WatchEvent, escape};
use plimsoll_pki::SigningRequest;
use serde_json::{Value, json};

use crate::api::{items, text};
use crate::config::{FolderLayout, validate_node_name};
use crate::etcd::Etcd;
use crate::pki::renewal::{CLIENT_SIGNER, REQUESTS, SERVING_SIGNER};
use crate::pki::tokens;
use crate::state::node_records::{self, NodeRecord};
use crate::util::{retry_for, retry_forever};

/// The Node behind a request, as the API server authenticated it.
struct Requester<'a> {
    name: &'a str,
    uid: &'a str,
}

/// Why a request is denied. The text goes into its condition.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Denial {
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error(
        "the Node that the requester joined as was deleted: run `plimsoll down --purge`, and join \
         again"
    )]
    NodeDeleted,
    #[error("the subject must be system:node:{node}, in system:nodes, with its Node's UID")]
    WrongSubject { node: String },
    #[error("the only alternative names allowed are the addresses that the node joined with")]
    ForeignNames,
}

/// Every control-plane node runs this. The first decision on a request counts, and the others get a
/// conflict.
pub async fn run(layout: &FolderLayout, client: &Client) {
    let etcd = retry_forever("load etcd's certificate", || Etcd::local(layout)).await;
    let decode = |json: &[u8]| {
        plimsoll_api::decode::<Value>(json).map(|csr| requester(&csr).is_some().then_some(csr))
    };
    let mut requests = client.watch_with(REQUESTS, decode);
    loop {
        let pending = match requests.next().await {
            WatchEvent::Listed(all) => all,
            WatchEvent::Changed(request) => vec![request],
            WatchEvent::Deleted(_) => vec![],
        };
        for request in pending.into_iter().flatten() {
            // Giving up is safe, because a worker that gets no answer sends a new request.
            if let Err(error) =
                retry_for(Duration::from_secs(20), || decide(&etcd, client, &request)).await
            {
                tracing::warn!("cannot decide on a signing request: {error:#}");
            }
        }
    }
}

/// Returns `None` unless the request is undecided and comes from one of our nodes. Other requests
/// are left to the cluster's administrator.
fn requester(request: &Value) -> Option<Requester<'_>> {
    let spec = &request["spec"];
    let is_for_a_node = [CLIENT_SIGNER, SERVING_SIGNER].contains(&text(&spec["signerName"]));
    if !is_for_a_node || !items(&request["status"]["conditions"]).is_empty() {
        return None;
    }
    let user = text(&spec["username"]);
    if user == tokens::RECOVERY.user() {
        // The API server adds the Node that the token is bound to.
        let extra =
            |key: &str| text(&spec["extra"][format!("authentication.kubernetes.io/{key}")][0]);
        return Some(Requester {
            name: extra("node-name"),
            uid: extra("node-uid"),
        });
    }
    Some(Requester {
        name: user.strip_prefix("system:node:")?,
        uid: spec["uid"].as_str()?,
    })
}

async fn decide(etcd: &Etcd, client: &Client, request: &Value) -> Result<()> {
    let Some(Requester { name, uid }) = requester(request) else {
        return Ok(());
    };
    let record = match validate_node_name(name) {
        Ok(_) => node_records::get(etcd, client, name).await?,
        Err(_) => None,
    };
    let outcome = parse(request).and_then(|wanted| validate(&wanted, uid, record.as_ref()));
    let mut decided = request.clone();
    decided["status"] = json!({"conditions": [condition(outcome)]});
    let name = text(&request["metadata"]["name"]);
    let path = format!("{REQUESTS}/{}/approval", escape(name));
    match client.put::<Value>(&path, &decided).await {
        Ok(_) => {}
        Err(error) if matches!(error.code(), Some(404 | 409)) => {}
        // A retry wouldn't help, and would hold up the other requests.
        Err(error) if matches!(error.code(), Some(400 | 413 | 422)) => {
            tracing::warn!("cannot decide on a signing request: {error}");
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn parse(request: &Value) -> Result<SigningRequest, Denial> {
    let pem = BASE64_STANDARD.decode(text(&request["spec"]["request"]));
    let pem = pem.map_err(|cause| Denial::Malformed(cause.to_string()))?;
    SigningRequest::parse(&pem).map_err(|cause| Denial::Malformed(cause.to_string()))
}

/// `record` is the one for the requester's name, if that Node still exists. The key usages are left
/// to the signer to check.
fn validate(wanted: &SigningRequest, uid: &str, record: Option<&NodeRecord>) -> Result<(), Denial> {
    let Some(record) = record.filter(|record| record.uid == uid) else {
        return Err(Denial::NodeDeleted);
    };
    if wanted.user != format!("system:node:{}", record.name)
        || wanted.groups != ["system:nodes"]
        || wanted.uids != [uid]
    {
        return Err(Denial::WrongSubject {
            node: record.name.clone(),
        });
    }
    let is_own = |host: &String| {
        host.parse()
            .is_ok_and(|address| record.addresses.contains(&address))
    };
    if wanted.other_names > 0 || !wanted.hosts.iter().all(is_own) {
        return Err(Denial::ForeignNames);
    }
    Ok(())
}

fn condition(outcome: Result<(), Denial>) -> Value {
    match outcome {
        Ok(()) => json!({
            "type": "Approved",
            "status": "True",
            "reason": "JoinedNode",
            "message": "It is for the Node that joined.",
        }),
        Err(denial) => json!({
            "type": "Denied",
            "status": "True",
            "reason": "NotTheJoinedNode",
            "message": denial.to_string(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_pki::{CertificateSpec, CertificateUsage};

    use super::*;
    use crate::config::NodeRole;

    #[test]
    fn a_node_gets_its_own_name_uid_and_addresses_and_no_others() {
        let addresses = vec![[192, 0, 2, 2].into()];
        let record = NodeRecord {
            name: "a".into(),
            uid: "1".into(),
            role: NodeRole::Worker,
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
            validate(
                &SigningRequest::parse(pem.as_bytes()).unwrap(),
                shown,
                record,
            )
        };
        let own = "system:node:a";
        let nodes = "system:nodes";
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
            assert!(refusal.unwrap_err().to_string().contains(words), "{words}");
        }
    }
}
