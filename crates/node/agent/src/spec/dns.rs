//! Computes a pod's `resolv.conf` from its `dnsPolicy`, its `dnsConfig` and the host's own file.

use std::{collections::HashSet, net::IpAddr};

use k8s_openapi::api::core::v1::{Pod, PodDNSConfig};
use plimsoll_cri::v1::DnsConfig;
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_LINE_BYTES: usize = 2048;
/// Some resolvers abort on a longer search domain.
const MAX_DOMAIN_BYTES: usize = 253;

/// Alerts and filters match on these two, so they are kubelet's.
const TOO_MANY_SERVERS: &str = "Nameserver limits were exceeded, some nameservers have been \
                                omitted, the applied nameserver line is";
const TOO_MANY_SEARCHES: &str = "Search Line limits were exceeded, some search paths have been \
                                 omitted, the applied search line is";

/// What a pod's DNS settings take from the node.
pub struct DnsHost<'a> {
    pub cluster_dns: &'a [IpAddr],
    pub cluster_domain: &'a str,
    pub ips: &'a [IpAddr],
    /// The text of the host's resolv.conf, or `None` if the setting `resolvConf` is empty.
    pub resolv_conf: Option<&'a str>,
}

/// A warning event for the pod, about settings that couldn't be applied as asked.
pub struct DnsWarning {
    pub reason: &'static str,
    pub message: String,
}

pub fn config(pod: &Pod, host: &DnsHost) -> (DnsConfig, Vec<DnsWarning>) {
    let mut warnings = Vec::new();
    let policy = pod.spec().dns_policy.as_deref().unwrap_or("ClusterFirst");
    let wants_cluster_dns =
        policy == "ClusterFirstWithHostNet" || (policy == "ClusterFirst" && !pod.on_host_network());
    let mut dns = if policy == "None" {
        DnsConfig::default()
    } else if !wants_cluster_dns {
        host_config(host)
    } else if host.cluster_dns.is_empty() {
        warnings.push(DnsWarning {
            reason: "MissingClusterDNS",
            message: format!(
                "The node has no clusterDNS, so the {policy:?} policy falls back to \"Default\"."
            ),
        });
        host_config(host)
    } else {
        cluster_config(pod.namespace(), host)
    };
    if let Some(own) = &pod.spec().dns_config {
        append(&mut dns, own);
    }
    keep_last_of_each_name(&mut dns.options);
    warnings.extend(fit_limits(&mut dns.servers, MAX_SERVERS, TOO_MANY_SERVERS));
    warnings.extend(fit_limits(
        &mut dns.searches,
        MAX_SEARCHES,
        TOO_MANY_SEARCHES,
    ));
    (dns, warnings)
}

/// Returns the settings for the policy `Default`.
fn host_config(host: &DnsHost) -> DnsConfig {
    if let Some(text) = host.resolv_conf {
        return parse_resolv_conf(text);
    }
    // Given no settings at all, the runtime would copy the host's file after all. So the pod gets
    // what a resolver assumes without a file: the loopback address, and no search domain.
    let loopback = |ip: &IpAddr| if ip.is_ipv6() { "::1" } else { "127.0.0.1" };
    let mut servers: Vec<String> = host.ips.iter().map(|ip| loopback(ip).into()).collect();
    if servers.is_empty() {
        servers.push("127.0.0.1".into());
    }
    DnsConfig {
        servers,
        searches: vec![".".into()],
        options: Vec::new(),
    }
}

/// Returns the settings for the policy `ClusterFirst`.
fn cluster_config(namespace: &str, host: &DnsHost) -> DnsConfig {
    let domain = host.cluster_domain;
    let mut searches = Vec::new();
    if !domain.is_empty() {
        searches.push(format!("{namespace}.svc.{domain}"));
        searches.push(format!("svc.{domain}"));
        searches.push(domain.into());
    }
    searches.extend(parse_resolv_conf(host.resolv_conf.unwrap_or_default()).searches);
    DnsConfig {
        servers: host.cluster_dns.iter().map(IpAddr::to_string).collect(),
        searches,
        options: vec!["ndots:5".into()],
    }
}

fn append(dns: &mut DnsConfig, own: &PodDNSConfig) {
    dns.servers.extend_from_slice(items(&own.nameservers));
    dns.searches.extend_from_slice(items(&own.searches));
    for option in items(&own.options) {
        let name = option.name.as_deref().unwrap_or_default();
        dns.options.push(match option.value.as_deref() {
            None | Some("") => name.into(),
            Some(value) => format!("{name}:{value}"),
        });
    }
}

/// Removes each option that a later one of the same name overrides.
fn keep_last_of_each_name(options: &mut Vec<String>) {
    let mut seen = HashSet::new();
    options.reverse();
    options.retain(|option| seen.insert(option.split(':').next().map(str::to_owned)));
    options.reverse();
}

/// Removes duplicates from `list`, and then what resolvers can't take. Only the latter is worth a
/// warning.
fn fit_limits(list: &mut Vec<String>, max_items: usize, warning: &str) -> Option<DnsWarning> {
    let mut seen = HashSet::new();
    list.retain(|item| seen.insert(item.clone()));
    let distinct = list.len();
    list.truncate(max_items);
    list.retain(|item| item.len() <= MAX_DOMAIN_BYTES);
    while list.join(" ").len() > MAX_LINE_BYTES {
        list.pop();
    }
    (list.len() < distinct).then(|| DnsWarning {
        reason: "DNSConfigForming",
        message: format!("{warning}: {}", list.join(" ")),
    })
}

fn parse_resolv_conf(text: &str) -> DnsConfig {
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
        let node = DnsHost {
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
        let cluster = ["10.0.0.10", "n.svc.c svc.c c lan", "ndots:5"];
        let host = ["192.0.2.53", "lan", "ndots:1 edns0"];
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
        let own = json!({
            "nameservers": ["::1", "::2", "::3"],
            "searches": ["c"],
            "options": [{"name": "ndots", "value": "2"}],
        });
        let expected = ["10.0.0.10 ::1 ::2", "n.svc.c svc.c c lan", "ndots:2"].map(String::from);
        assert_eq!(lines(json!({"dnsConfig": own})), (expected, 1));
    }

    #[test]
    fn an_overlong_search_domain_is_left_out_and_no_resolv_conf_means_the_nodes_loopback() {
        let host = format!("search {} lan", "a".repeat(254));
        let ips = ["2001:db8::1".parse().unwrap()];
        let pod = from_value(json!({"spec": {"dnsPolicy": "Default"}})).unwrap();
        let on = |resolv_conf| {
            config(
                &pod,
                &DnsHost {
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
