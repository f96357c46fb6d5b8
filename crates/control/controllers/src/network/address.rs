//! Reads IP addresses in every spelling that the API server accepts.

use std::net::{IpAddr, Ipv4Addr};

use crate::views::service::AddressType;

/// The API server also takes `010.0.0.1` and `::ffff:10.0.0.1` for `10.0.0.1`, but not in every
/// field. Copied as it is, one such address would have a whole EndpointSlice refused.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let with_leading_zeros = || {
        let numbers: Option<Vec<u8>> = text.split('.').map(|number| number.parse().ok()).collect();
        Some(Ipv4Addr::from(<[u8; 4]>::try_from(numbers?).ok()?).into())
    };
    let address: IpAddr = text.parse().ok().or_else(with_leading_zeros)?;
    Some(address.to_canonical())
}

pub fn family_of(address: IpAddr) -> AddressType {
    match address {
        IpAddr::V4(_) => AddressType::IPv4,
        IpAddr::V6(_) => AddressType::IPv6,
    }
}

#[test]
fn an_address_is_published_in_its_usual_spelling() {
    for (text, expected) in [
        ("10.0.0.1", Some("10.0.0.1")),
        ("010.0.0.01", Some("10.0.0.1")),
        ("::ffff:10.0.0.1", Some("10.0.0.1")),
        ("FD00:0::1", Some("fd00::1")),
        ("10.0.0", None),
    ] {
        let read = parse_address(text).map(|address| address.to_string());
        assert_eq!(read.as_deref(), expected, "{text}");
    }
}
