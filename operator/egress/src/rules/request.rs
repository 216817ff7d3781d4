//! Checks an HTTP request against the endpoints of a copy's view.

use germline_flow::{Host, Match, Miss, Origin, Scheme, View};
use germline_protocol::call::DenialReason;
use http::uri::Authority;
use http::{Method, Request, header};

/// What a connection says about its destination, before any request is read.
pub(crate) struct ConnectionInfo {
    pub scheme: Scheme,
    /// The server name of the TLS handshake.
    pub server_name: Option<String>,
    pub port: u16,
}

/// Checks a request against the view. Returns its origin, the endpoint that allows it, and whether it opens a
/// WebSocket.
///
/// The TLS server name, every `Host` header and the request's target must name the same origin.
pub(crate) fn check<'a>(
    connection: &ConnectionInfo,
    view: &'a View,
    request: &Request<impl Sized>,
) -> Result<(Origin, Match<'a>, bool), DenialReason> {
    let mut upgrades = request.headers().get_all(header::UPGRADE).iter().filter(|protocol| *protocol != "h2c");
    let websocket = upgrades.next().map(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    if request.method() == Method::CONNECT || websocket == Some(false) {
        return Err(DenialReason::Tunnel);
    }
    let origin = |authority: Authority| {
        let port = authority.port_u16().or(connection.scheme.default_port())?;
        Some(Origin { scheme: connection.scheme, host: Host::parse(authority.host()).ok()?, port })
    };
    let hosts = request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
    let mut named = hosts.chain(request.uri().authority().cloned().map(Some)).map(|name| name.and_then(origin));
    let origin = named.next().flatten().ok_or(DenialReason::Mismatch)?;
    let agree = named.all(|other| other.as_ref() == Some(&origin))
        && origin.port == connection.port
        && connection.server_name.as_ref().is_none_or(|name| Host::parse(name).as_ref() == Ok(&origin.host));
    if !agree {
        return Err(DenialReason::Mismatch);
    }

    match view.route(&origin, request.method().as_str(), request.uri().path()) {
        // A WebSocket can write, whatever its method says.
        Ok(found) if websocket.is_some() && !found.endpoint.options.allows("POST") => Err(DenialReason::Tunnel),
        Ok(found) => Ok((origin, found, websocket.is_some())),
        Err(Miss::Host) => Err(DenialReason::Host),
        Err(Miss::Path) => Err(DenialReason::Path),
        Err(Miss::Method) => Err(DenialReason::Method),
    }
}

/// Whether a request's method, or a parameter or a header that frameworks accept in its place, may be other than a read.
pub fn can_write<'a>(method: &str, query: &str, mut header_names: impl Iterator<Item = &'a str>) -> bool {
    !["GET", "HEAD", "OPTIONS"].contains(&method)
        || header_names.any(|name| name.contains("method"))
        || url::form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name.eq_ignore_ascii_case("_method"))
}
