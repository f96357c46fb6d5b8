//! A pod's resolver settings.

use std::{collections::HashSet, net::IpAddr};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_cri::v1::DnsConfig;
use plimsoll_model::items;

use crate::manifest::Manifest;

const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_SEARCH_BYTES: usize = 2048;
/// Some resolvers abort on a longer one.
const MAX_DOMAIN_BYTES: usize = 253;

pub struct Node<'a> {
    pub cluster_dns: &'a [IpAddr],
    pub cluster_domain: &'a str,
    pub ips: &'a [IpAddr],
    /// The text of the host's resolv.conf, if pods are to have it.
    pub resolv_conf: Option<&'a str>,
}

/// An event's reason and message.
pub type Warning = (&'static str, String);

pub fn config(pod: &Pod, node: &Node) -> (DnsConfig, Vec<Warning>) {
    let (mut dns, mut warnings) = (parse(node.resolv_conf.unwrap_or_default()), Vec::new());
    let policy = pod.spec().dns_policy.as_deref().unwrap_or("ClusterFirst");
    let of_cluster =
        policy == "ClusterFirstWithHostNet" || (policy == "ClusterFirst" && !pod.on_host_network());
    if policy == "None" {
        dns = DnsConfig::default();
    } else if of_cluster && !node.cluster_dns.is_empty() {
        dns.servers = node.cluster_dns.iter().map(IpAddr::to_string).collect();
        dns.options = vec!["ndots:5".into()];
        let domain = node.cluster_domain;
        if !domain.is_empty() {
            dns.searches.splice(
                ..0,
                [
                    format!("{}.svc.{domain}", pod.namespace()),
                    format!("svc.{domain}"),
                    domain.into(),
                ],
            );
        }
    } else {
        if of_cluster {
            let message = format!(
                "The node has no clusterDNS, so the {policy:?} policy falls back to \"Default\"."
            );
            warnings.push(("MissingClusterDNS", message));
        }
        // With no settings at all, the runtime would copy the host's.
        if node.resolv_conf.is_none() {
            let loopback = |ip: &IpAddr| if ip.is_ipv6() { "::1" } else { "127.0.0.1" }.into();
            dns.servers = node.ips.iter().map(loopback).collect();
            if dns.servers.is_empty() {
                dns.servers.push("127.0.0.1".into());
            }
            dns.searches = vec![".".into()];
        }
    }
    if let Some(own) = &pod.spec().dns_config {
        dns.servers.extend_from_slice(items(&own.nameservers));
        dns.searches.extend_from_slice(items(&own.searches));
        for option in items(&own.options) {
            let name = option.name.as_deref().unwrap_or_default();
            let value = option.value.as_deref().filter(|value| !value.is_empty());
            dns.options
                .push(value.map_or(name.into(), |value| format!("{name}:{value}")));
        }
    }
    keep_last_of_each_name(&mut dns.options);
    for (list, most, what) in [
        (&mut dns.servers, MAX_SERVERS, "Nameserver"),
        (&mut dns.searches, MAX_SEARCHES, "Search Line"),
    ] {
        let mut seen = HashSet::new();
        list.retain(|item| seen.insert(item.clone()));
        let given = list.len();
        list.truncate(most);
        list.retain(|item| item.len() <= MAX_DOMAIN_BYTES);
        while list.join(" ").len() > MAX_SEARCH_BYTES {
            list.pop();
        }
        if list.len() < given {
            warnings.push((
                "DNSConfigForming",
                format!(
                    "{what} limits were exceeded, so only these apply: {}",
                    list.join(" ")
                ),
            ));
        }
    }
    (dns, warnings)
}

fn keep_last_of_each_name(options: &mut Vec<String>) {
    let mut seen = HashSet::new();
    options.reverse();
    options.retain(|option| seen.insert(option.split(':').next().map(str::to_owned)));
    options.reverse();
}

fn parse(text: &str) -> DnsConfig {
    let mut dns = DnsConfig::default();
    for line in text.lines() {
        let mut words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with(['#', ';']));
        match words.next() {
            Some("nameserver") => dns.servers.extend(words.next().map(Into::into)),
            Some("search") => {
                let domains = words
                    .map(|domain| domain.trim_end_matches('.'))
                    .filter(|domain| !domain.is_empty());
                dns.searches = domains.map(Into::into).collect();
            }
            Some("options") => dns.options.extend(words.map(Into::into)),
            _ => {}
        }
    }
    dns
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn lines(spec: Value) -> ([String; 3], usize) {
        let host =
            "# host\r\nnameserver 192.0.2.53\r\nsearch old\nsearch lan. .\noptions ndots:1 edns0\n";
        let node = Node {
            cluster_dns: &[[10, 0, 0, 10].into()],
            cluster_domain: "c",
            ips: &[],
            resolv_conf: Some(host),
        };
        let (dns, warnings) = config(
            &from_value(json!({"metadata": {"namespace": "n"}, "spec": spec})).unwrap(),
            &node,
        );
        (
            [dns.servers, dns.searches, dns.options].map(|list| list.join(" ")),
            warnings.len(),
        )
    }

    #[test]
    fn each_policy() {
        let (cluster, host) = (
            ["10.0.0.10", "n.svc.c svc.c c lan", "ndots:5"],
            ["192.0.2.53", "lan", "ndots:1 edns0"],
        );
        assert_eq!(lines(json!({})).0, cluster);
        assert_eq!(lines(json!({"hostNetwork": true})).0, host);
        assert_eq!(
            lines(json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"})).0,
            cluster
        );
        assert_eq!(lines(json!({"dnsPolicy": "Default"})).0, host);
        assert_eq!(
            lines(json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["::1"]}})).0,
            ["::1", "", ""]
        );
    }

    #[test]
    fn the_pods_own_settings_are_merged_within_the_limits() {
        let own = json!({"nameservers": ["::1", "::2", "::3"], "searches": ["c"], "options": [{"name": "ndots", "value": "2"}]});
        let expected = ["10.0.0.10 ::1 ::2", "n.svc.c svc.c c lan", "ndots:2"].map(String::from);
        assert_eq!(lines(json!({"dnsConfig": own})), (expected, 1));
    }

    #[test]
    fn an_overlong_search_domain_is_left_out_and_no_resolv_conf_means_the_nodes_loopback() {
        let (host, ips) = (
            format!("search {} lan", "a".repeat(254)),
            ["2001:db8::1".parse().unwrap()],
        );
        let pod = from_value(json!({"spec": {"dnsPolicy": "Default"}})).unwrap();
        let on = |resolv_conf| {
            config(
                &pod,
                &Node {
                    cluster_dns: &[],
                    cluster_domain: "",
                    ips: &ips,
                    resolv_conf,
                },
            )
        };
        let (dns, warnings) = on(Some(&host));
        assert_eq!((dns.searches, warnings.len()), (vec!["lan".into()], 1));
        assert_eq!(on(None).0.servers, ["::1"]);
    }
}
