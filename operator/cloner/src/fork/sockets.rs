//! A server's listening TCP sockets. Each copy has its own network namespace, and listens again on the same address.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::*;
use rustix::net::sockopt;

use super::script::{CallScript, InjectedCall, call};

/// The options that a listening socket needs, or passes on to its connections. Each is one number.
const OPTIONS: [(c_int, c_int); 9] = [
    (SOL_SOCKET, SO_REUSEADDR),
    (SOL_SOCKET, SO_REUSEPORT),
    (SOL_SOCKET, SO_KEEPALIVE),
    (IPPROTO_IPV6, IPV6_V6ONLY),
    (IPPROTO_TCP, TCP_NODELAY),
    (IPPROTO_TCP, TCP_DEFER_ACCEPT),
    (IPPROTO_TCP, TCP_KEEPIDLE),
    (IPPROTO_TCP, TCP_KEEPINTVL),
    (IPPROTO_TCP, TCP_KEEPCNT),
];

/// The calls that make a socket like this one, which must get the descriptor `number`. `None` unless it listens for TCP.
pub fn listen_calls(socket: &OwnedFd, script: &mut CallScript, number: c_int) -> Option<Vec<InjectedCall>> {
    sockopt::socket_acceptconn(socket).ok()?.then_some(())?;
    let address = SocketAddr::try_from(rustix::net::getsockname(socket).ok()?).ok()?;
    // struct sockaddr_in and struct sockaddr_in6, after the family and the port.
    let (family, rest) = match address {
        SocketAddr::V4(address) => (AF_INET, [&address.ip().octets()[..], &[0; 8]].concat()),
        SocketAddr::V6(address) => (AF_INET6, [&[0; 4][..], &address.ip().octets(), &[0; 4]].concat()),
    };
    let name = [&(family as u16).to_ne_bytes()[..], &address.port().to_be_bytes(), &rest].concat();

    let mut calls = vec![call!(SYS_socket, family, SOCK_STREAM, 0)];
    for (level, option) in OPTIONS {
        let (mut value, mut length) = ([0_u8; 4], 4);
        // SAFETY: both pointers are to live values, and `length` is the size of the first.
        if unsafe { getsockopt(socket.as_raw_fd(), level, option, value.as_mut_ptr().cast(), &mut length) } == 0 {
            calls.push(call!(SYS_setsockopt, number, level, option, script.bytes(&value), value.len()));
        }
    }
    calls.extend([call!(SYS_bind, number, script.bytes(&name), name.len()), call!(SYS_listen, number, SOMAXCONN)]);
    Some(calls)
}
