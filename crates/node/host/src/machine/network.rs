//! Finds the node's own IP addresses, from the kernel's interfaces and routing tables.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{io, ptr};

use crate::{Error, files};

const ROUTE_UP: u32 = 0x1;
const ROUTE_REJECT: u32 = 0x200;
/// The flags of an IPv6 address that is temporary, a duplicate or deprecated.
const ADDRESS_UNSTABLE: u32 = 0x01 | 0x08 | 0x20;

/// For each family, the first global address on the interface of its default route.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct DefaultAddresses {
    pub v4: Option<Ipv4Addr>,
    pub v6: Option<Ipv6Addr>,
}

/// Finds the addresses that the node reports if `--node-ip` names none.
pub fn default_addresses() -> Result<DefaultAddresses, Error> {
    // A kernel without IPv6 lacks its files.
    let [routes_v6, flags_v6] =
        ["ipv6_route", "if_inet6"].map(|file| files::read(format!("/proc/net/{file}")));
    let mut assigned = assigned()?;
    let unstable = unstable(&flags_v6.unwrap_or_default());
    assigned.retain(|(_, address)| !unstable.contains(address));
    Ok(choose(
        &files::read("/proc/net/route")?,
        &routes_v6.unwrap_or_default(),
        &assigned,
    ))
}

/// Lists every address of every interface.
pub fn addresses() -> Result<Vec<IpAddr>, Error> {
    Ok(assigned()?
        .into_iter()
        .map(|(_, address)| address)
        .collect())
}

/// A default route.
struct Route<'a> {
    metric: u32,
    flags: u32,
    interface: &'a str,
}

/// Picks the default addresses, given the text of `/proc/net/route` and `/proc/net/ipv6_route`.
fn choose(routes_v4: &str, routes_v6: &str, assigned: &[(String, IpAddr)]) -> DefaultAddresses {
    let v4 = rows(routes_v4).filter_map(|row| match row[..] {
        [
            interface,
            "00000000",
            _,
            flags,
            _,
            _,
            metric,
            "00000000",
            ..,
        ] => Some(Route {
            metric: metric.parse().ok()?,
            flags: hex(flags)?,
            interface,
        }),
        _ => None,
    });
    let v6 = rows(routes_v6).filter_map(|row| match row[..] {
        [_, "00", _, _, _, metric, _, _, flags, interface] => Some(Route {
            metric: hex(metric)?,
            flags: hex(flags)?,
            interface,
        }),
        _ => None,
    });
    let v4 = candidates(v4.collect(), assigned).find_map(|address| match address {
        IpAddr::V4(address) if !address.is_loopback() && !address.is_link_local() => Some(address),
        _ => None,
    });
    let v6 = candidates(v6.collect(), assigned).find_map(|address| match address {
        IpAddr::V6(address) if !address.is_loopback() && !address.is_unicast_link_local() => {
            Some(address)
        }
        _ => None,
    });
    DefaultAddresses { v4, v6 }
}

/// Gives the addresses on the interfaces of working routes, the best route first. Then come those
/// on loopback, where a host that routes over unnumbered links keeps its address.
fn candidates(
    mut routes: Vec<Route>,
    assigned: &[(String, IpAddr)],
) -> impl Iterator<Item = IpAddr> {
    routes.retain(|route| route.flags & (ROUTE_UP | ROUTE_REJECT) == ROUTE_UP);
    routes.sort_by_key(|route| route.metric);
    let loopback = (!routes.is_empty()).then_some("lo");
    let interfaces = routes
        .into_iter()
        .map(|route| route.interface)
        .chain(loopback);
    interfaces.flat_map(move |wanted| {
        assigned
            .iter()
            .filter(move |(name, _)| name == wanted)
            .map(|(_, address)| *address)
    })
}

/// Lists the addresses in `/proc/net/if_inet6` that may go away, and so can't be the node's.
fn unstable(if_inet6: &str) -> Vec<IpAddr> {
    let address = |row: Vec<&str>| match row[..] {
        [address, _, _, _, flags, _] if hex(flags)? & ADDRESS_UNSTABLE != 0 => {
            u128::from_str_radix(address, 16).ok()
        }
        _ => None,
    };
    rows(if_inet6)
        .filter_map(address)
        .map(|bits| Ipv6Addr::from(bits).into())
        .collect()
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect())
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text, 16).ok()
}

/// Lists each address with its interface's name, in the kernel's order.
fn assigned() -> Result<Vec<(String, IpAddr)>, Error> {
    let mut first = ptr::null_mut();
    // SAFETY: `first` is a valid place for the list's head.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(Error::file("list", "the network interfaces")(
            io::Error::last_os_error(),
        ));
    }
    let mut assigned = Vec::new();
    // SAFETY: until it is freed below, the list is ours and its links are valid or null. Each
    // entry's name is a C string, and its address is null or the structure that its family says.
    unsafe {
        let mut next = first;
        while let Some(entry) = next.as_ref() {
            let address = match entry
                .ifa_addr
                .as_ref()
                .map(|address| i32::from(address.sa_family))
            {
                Some(libc::AF_INET) => {
                    let socket = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    Some(socket.sin_addr.s_addr.to_ne_bytes().into())
                }
                Some(libc::AF_INET6) => {
                    let socket = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    Some(socket.sin6_addr.s6_addr.into())
                }
                _ => None,
            };
            // An IPv4 address with a label is listed as `eth0:label`.
            let name = CStr::from_ptr(entry.ifa_name).to_string_lossy();
            if let Some(address) = address {
                let interface = name.split(':').next().unwrap_or_default();
                assigned.push((interface.to_owned(), address));
            }
            next = entry.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    Ok(assigned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(pairs: &[(&str, &str)]) -> Vec<(String, IpAddr)> {
        pairs
            .iter()
            .map(|(name, address)| (name.to_string(), address.parse().unwrap()))
            .collect()
    }

    fn route_v6(metric: &str, flags: &str, interface: &str) -> String {
        format!(
            "{0} 00 {0} 00 {0} {metric} 00000001 00000000 {flags} {interface}\n",
            "0".repeat(32)
        )
    }

    #[test]
    fn takes_the_global_address_of_the_best_default_route() {
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
                  cni0 0000F40A 00000000 0001 0 0 0 00FFFFFF 0 0 0
                  wlan0 00000000 016433C6 0003 0 0 600 00000000 0 0 0
                  eth0 00000000 010200C0 0003 0 0 100 00000000 0 0 0";
        let v6 = route_v6("00000400", "00000003", "wlan0");
        let assigned = on(&[
            ("cni0", "10.244.0.1"),
            ("wlan0", "198.51.100.7"),
            ("eth0", "169.254.0.9"),
            ("eth0", "192.0.2.7"),
            ("wlan0", "fe80::1"),
            ("wlan0", "2001:db8::7"),
        ]);
        let expected = DefaultAddresses {
            v4: "192.0.2.7".parse().ok(),
            v6: "2001:db8::7".parse().ok(),
        };
        assert_eq!(choose(v4, &v6, &assigned), expected);
    }

    #[test]
    fn falls_back_on_loopback_only_with_a_working_default_route() {
        let assigned = on(&[("lo", "::1"), ("lo", "2001:db8::1"), ("eth0", "fe80::1")]);
        assert_eq!(
            choose("", &route_v6("00000400", "00000003", "eth0"), &assigned).v6,
            "2001:db8::1".parse().ok()
        );
        assert_eq!(
            choose("", &route_v6("ffffffff", "00200200", "lo"), &assigned),
            DefaultAddresses::default()
        );
    }

    #[test]
    fn a_temporary_address_is_unsteady() {
        let table = "20010db8000000000000000000000001 02 40 00 01 \
                     eth0\n20010db8000000000000000000000002 02 40 00 80 eth0";
        assert_eq!(unstable(table), ["2001:db8::1".parse::<IpAddr>().unwrap()]);
    }

    #[test]
    fn lists_this_machines_loopback() {
        assert!(
            assigned()
                .unwrap()
                .contains(&("lo".to_owned(), Ipv4Addr::LOCALHOST.into()))
        );
    }
}
