//! The addresses that a view's hosts have inside a copy. No other name resolves there.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use germline_flow::{Host, Origin, Scheme};

/// The address of the name server in a copy's `resolv.conf`.
pub const DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

/// The address that the view's host names resolve to. It exists only on the copy's loopback interface. It is a public
/// address, because many servers refuse to connect to private ones.
const VIRTUAL_ADDRESS: Ipv4Addr = Ipv4Addr::new(11, 11, 11, 11);

/// The address of `host` inside a copy that has these origins. A plain TCP connection does not name its host, so each
/// TCP host gets an address of its own.
pub(crate) fn address_of<'a>(host: &Host, mut origins: impl Iterator<Item = &'a Origin>) -> IpAddr {
    match host {
        Host::Address(address) => *address,
        Host::Name(name) if origins.any(|origin| origin.scheme == Scheme::Tcp && origin.host == *host) => {
            let digest = <sha2::Sha256 as sha2::Digest>::digest(name);
            Ipv4Addr::new(11, digest[0] | 0x10, digest[1], digest[2].clamp(1, 254)).into()
        }
        Host::Name(_) | Host::Wildcard(_) => VIRTUAL_ADDRESS.into(),
    }
}

/// The addresses to listen on inside a copy that has these origins.
pub fn addresses<'a>(origins: impl Iterator<Item = &'a Origin>) -> BTreeSet<SocketAddr> {
    let origins: Vec<_> = origins.collect();
    let addresses = |origin: &&Origin| {
        // A wildcard also covers the hosts that have addresses of their own.
        let covered = origins.iter().map(|other| &other.host).filter(|host| origin.host.covers(host));
        covered.map(|host| SocketAddr::new(address_of(host, origins.iter().copied()), origin.port)).collect::<Vec<_>>()
    };
    origins.iter().flat_map(addresses).collect()
}
