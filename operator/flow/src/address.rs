//! Tells public IP addresses from private, loopback, link-local and cloud metadata addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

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

/// For each family, where public addresses lie, and the ranges there that are not public. The documentation ranges
/// count as public: they lead nowhere, except in tests. The IPv6 exceptions embed an IPv4 address.
pub static PUBLIC: LazyLock<[(IpNet, Vec<IpNet>); 2]> = LazyLock::new(|| {
    let v4 = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
              192.168.0.0/16 198.18.0.0/15 224.0.0.0/3";
    let net = |text: &str| text.parse().expect("a CIDR");
    [("0.0.0.0/0", v4), ("2000::/3", "2001::/32 2002::/16")]
        .map(|(all, except)| (net(all), except.split(' ').map(net).collect()))
});

pub fn is_public(address: IpAddr) -> bool {
    let address = address.to_canonical();
    PUBLIC.iter().any(|(all, except)| all.contains(&address) && !except.iter().any(|range| range.contains(&address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_not_public_in_any_spelling() {
        for address in [
            "10.0.0.1",
            "172.31.0.1",
            "100.64.0.1",
            "169.254.169.254",
            "::ffff:192.168.0.1",
            "fd00::1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
        ] {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        assert!(["203.0.113.7", "172.32.0.1", "2001:db8::1"].iter().all(|address| is_public(address.parse().unwrap())));
    }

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
