//! Addresses that no endpoint may stand for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Cloud metadata services that are not link-local.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// What makes this address special on every network, if anything does.
pub fn reserved(address: IpAddr) -> Option<&'static str> {
    match address.to_canonical() {
        address if address.is_loopback() => Some("a loopback address"),
        address if address.is_multicast() => Some("a multicast address"),
        address if METADATA.contains(&address) => Some("a cloud metadata address"),
        IpAddr::V4(address) if address.is_link_local() => Some("a link-local address"),
        IpAddr::V6(address) if address.is_unicast_link_local() => Some("a link-local address"),
        IpAddr::V4(address) if address.octets()[0] == 0 || address.is_broadcast() => Some("not a host's address"),
        IpAddr::V6(address) if address.is_unspecified() => Some("not a host's address"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_link_local_and_metadata_are_reserved_in_every_spelling() {
        let reserved = |text: &str| reserved(text.parse().unwrap()).is_some();
        for address in ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::", "224.0.0.1", "ff02::1"] {
            assert!(reserved(address), "{address}");
        }
        for address in ["169.254.169.254", "::ffff:169.254.169.254", "fe80::1", "fd00:ec2::254", "100.100.100.200"] {
            assert!(reserved(address), "{address}");
        }
        for address in ["203.0.113.7", "10.1.2.3", "2001:db8::1"] {
            assert!(!reserved(address), "{address}");
        }
    }
}
