//! A process's network namespace, which has only loopback, and the sockets that the broker asks for.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use crate::error::{ClonerResult, StepContext};
use crate::linux::namespaces::{unshare, within};

const LOOPBACK_INDEX: u32 = 1;

/// Makes a network namespace with loopback up.
pub fn empty() -> ClonerResult<OwnedFd> {
    let here = File::open("/proc/self/ns/net").step("open the worker's network namespace")?;
    within("net", &here, || {
        unshare(UnshareFlags::NEWNET)?;
        loopback_up()?;
        Ok(File::open("/proc/self/ns/net").step("open the new network namespace")?.into())
    })
}

/// Brings up loopback in the caller's namespace.
pub fn loopback_up() -> ClonerResult<()> {
    // struct ifinfomsg: family and type, index, flags, mask of the flags to change.
    let up = libc::IFF_UP as u32;
    let link = [0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes).concat();
    netlink(libc::RTM_NEWLINK, 0, &link).step("bring loopback up")
}

/// Binds a socket in `namespace`, after adding the address to its loopback interface.
pub fn listen(namespace: &OwnedFd, address: SocketAddr, udp: bool) -> ClonerResult<OwnedFd> {
    within("net", namespace, || {
        if !address.ip().is_loopback() {
            add_address(address.ip()).step(format_args!("give loopback the address {}", address.ip()))?;
        }
        let socket =
            if udp { UdpSocket::bind(address).map(Into::into) } else { TcpListener::bind(address).map(Into::into) };
        socket.step(format_args!("listen on {address} in the copy (does the server use that port?)"))
    })
}

/// Creates an unconnected TCP socket in `namespace`.
pub fn socket(namespace: &OwnedFd, ipv6: bool) -> ClonerResult<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    within("net", namespace, || {
        rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
            .step("make a socket")
    })
}

fn add_address(address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let length = octets.len() as u8;
    let message = [
        // struct ifaddrmsg: family, prefix length, flags, scope, index.
        &[family as u8, length * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        // struct rtattr: length, type, value.
        &u16::from(4 + length).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &octets,
    ];
    netlink(libc::RTM_NEWADDR, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &message.concat())
}

/// Sends one routing request and reads its acknowledgement.
fn netlink(kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
    const HEADER: usize = 16;
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
    let length = (HEADER + body.len()) as u32;
    let request = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let mut reply = [0; 256];
    rustix::net::recv(&socket, &mut reply, RecvFlags::empty())?;
    match i32::from_ne_bytes(reply[HEADER..HEADER + 4].try_into().expect("four bytes")) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
