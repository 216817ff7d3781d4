//! The HTTP routes, and the check of the caller that comes before any body is read.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use germline_flow::{Host, Origin};
use germline_net::web::Stream;
use germline_protocol::call::{MAX_REQUEST_BYTES, MAX_VALUES, PROXIED_AUTHORIZATION, USER_HEADER, count_values};
use germline_protocol::node::ServerId;
use http::request::Parts;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::model::ErrorCode;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use crate::Gateway;
use crate::callers::{self, BadToken, Caller};
use crate::mcp::Handler;
use crate::reply::{self, Body};
use crate::rpc::{self, Error};
use crate::scope::Scope;
use crate::tally::Tally;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_USER_BYTES: usize = 512;
/// Longer than clients keep an idle connection, so that they close it and never race a request with our close.
const IDLE: std::time::Duration = std::time::Duration::from_secs(300);
/// How long a caller may leave its reply unread. Its call is then cancelled.
const UNREAD: std::time::Duration = std::time::Duration::from_secs(30);
const TLS_HANDSHAKE: u8 = 0x16;
const METADATA: &str = "/.well-known/oauth-protected-resource";
const GET_A_TOKEN: &str = "Get one with `kubectl create token SERVICE_ACCOUNT --audience germline`, or in a pod from a \
    projected serviceAccountToken volume with `audience: germline`, and send it as `Authorization: Bearer TOKEN`";

fn reject(status: StatusCode, why: impl ToString) -> Error {
    Error::new(status, ErrorCode::INVALID_REQUEST, why)
}

impl From<callers::Error> for Error {
    fn from(error: callers::Error) -> Self {
        let unavailable = |why: &dyn std::fmt::Display| {
            tracing::warn!(%error, "cannot check a caller");
            let why = format!("the caller cannot be checked just now: {why}");
            Self::new(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::INTERNAL_ERROR, why)
        };
        match &error {
            callers::Error::Token(flaw) => reject(StatusCode::UNAUTHORIZED, format!("{flaw}. {GET_A_TOKEN}")),
            callers::Error::OverBudget => reject(StatusCode::TOO_MANY_REQUESTS, &error),
            callers::Error::NoLoginPolicy => unavailable(&error),
            _ => unavailable(&"the API server or the OIDC provider does not answer"),
        }
    }
}

pub async fn serve(gateway: Arc<Gateway>, stream: TcpStream, closing: CancellationToken) {
    let Ok(peer) = stream.peer_addr().map(|address| address.ip()) else { return };
    let secured = closing.run_until_cancelled(tokio::time::timeout(IDLE, secure(&gateway, stream))).await;
    let Some(Ok(Ok((stream, is_allowed)))) = secured else { return };
    let service = hyper::service::service_fn(|request| async {
        let mut response = answer(&gateway, request, peer, is_allowed).await;
        // A busy client then leaves by itself, and sends no request that our close could cross.
        if gateway.leaving.is_cancelled() {
            response.headers_mut().insert(header::CONNECTION, http::HeaderValue::from_static("close"));
        }
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        }
        Ok::<_, Infallible>(response)
    });
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(UNREAD));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_header_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(Box::pin(stream)), service));
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// With a certificate, a plain connection is kept only to be told so.
async fn secure(gateway: &Gateway, stream: TcpStream) -> std::io::Result<(Box<dyn Stream>, bool)> {
    let (Some(certificate), mut first) = (&gateway.certificate, [0]) else { return Ok((Box::new(stream), true)) };
    stream.peek(&mut first).await?;
    Ok(match first {
        [TLS_HANDSHAKE] => (Box::new(certificate.get().accept(stream).await?), true),
        _ => (Box::new(stream), false),
    })
}

async fn answer(gateway: &Arc<Gateway>, request: Request<Incoming>, peer: IpAddr, is_allowed: bool) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    // Who is refused, and where, once that is known.
    let mut known = None;
    let served = async {
        if !is_allowed {
            return Err(reject(StatusCode::UPGRADE_REQUIRED, "this gateway speaks only HTTPS"));
        } else if !is_own_origin(gateway, &head.headers) {
            return Err(reject(StatusCode::FORBIDDEN, "this Origin is not allowed"));
        } else if let Some(path) = head.uri.path().strip_prefix(METADATA) {
            return metadata(gateway, path)
                .ok_or_else(|| reject(StatusCode::NOT_FOUND, "there is no OIDC provider for this"));
        }
        let (namespace, name) = route(head.uri.path())
            .ok_or_else(|| reject(StatusCode::NOT_FOUND, "the routes are /mcp/NAMESPACE and /mcp/NAMESPACE/NAME"))?;
        let account = authenticate(gateway, &head, peer, namespace).await?;
        let route = name.map_or(namespace.into(), |name| format!("{namespace}/{name}"));
        let acting = act_for(gateway, &account, &head.headers, namespace).await;
        known = (head.method == Method::POST).then(|| (acting.as_ref().unwrap_or(&account).clone(), route.clone()));
        let caller = acting?;
        let scope = authorize(gateway, &caller, namespace, name).await?;
        let kind = head.headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        if head.method != Method::POST {
            return Err(reject(
                StatusCode::METHOD_NOT_ALLOWED,
                "send each message as a POST; there is no stream or session to open or end",
            ));
        } else if !kind.is_some_and(|kind| kind.starts_with(b"application/json")) {
            return Err(reject(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the Content-Type must be application/json"));
        }
        let (body, headers) = (rpc::parse(&read(body).await?)?, std::mem::take(&mut head.headers));
        Ok(Handler { gateway: gateway.clone(), caller, route, scope, headers }.answer(body).await)
    };
    served.await.unwrap_or_else(|Error { status, mut error }| {
        if let Some((caller, route)) = known {
            Tally::new(gateway, &caller, route, None).close(&mut error["data"]);
        }
        let mut response = reply::json(status, &rpc::response(None, Err(error)));
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, challenge(gateway, &head)),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "POST".into()),
            _ => return response,
        };
        response.headers_mut().extend(value.parse().ok().map(|value| (name, value)));
        response
    })
}

/// A page may call only from the gateway's own origin: its external URL, or a port that is forwarded to loopback.
fn is_own_origin(gateway: &Gateway, headers: &HeaderMap) -> bool {
    let Some(stated) = headers.get(header::ORIGIN) else { return true };
    let Some(origin) = stated.to_str().ok().filter(|text| text.contains("://")).and_then(Origin::of) else {
        return false;
    };
    let is_loopback = match &origin.host {
        Host::Address(address) => address.is_loopback(),
        host => *host == Host::Name("localhost".into()),
    };
    let is_host = headers
        .get(header::HOST)
        .is_some_and(|host| host.as_bytes().eq_ignore_ascii_case(origin.authority().as_bytes()));
    (is_loopback && is_host) || gateway.external_url.as_deref().and_then(Origin::of) == Some(origin)
}

/// RFC 9728's description of the route at this path, or of the whole gateway.
fn metadata(gateway: &Gateway, path: &str) -> Option<Response<Body>> {
    let (provider, base, path) =
        (gateway.callers.provider.as_ref()?, gateway.external_url.as_ref()?, path.trim_end_matches('/'));
    let mut about = json!({"resource": format!("{base}{path}"), "authorization_servers": [provider.issuer], "bearer_methods_supported": ["header"]});
    if !provider.scopes().is_empty() {
        about["scopes_supported"] = provider.scopes().into();
    }
    (path.is_empty() || route(path).is_some()).then(|| reply::json(StatusCode::OK, &about))
}

fn challenge(gateway: &Gateway, head: &Parts) -> String {
    let mut parts = vec![r#"Bearer realm="germline""#.to_owned()];
    parts.extend(token(&head.headers).map(|_| r#"error="invalid_token""#.into()));
    if let (Some(provider), Some(base)) = (&gateway.callers.provider, &gateway.external_url) {
        parts.push(format!(r#"resource_metadata="{base}{METADATA}{}""#, head.uri.path().trim_end_matches('/')));
        parts.extend((!provider.scopes().is_empty()).then(|| format!(r#"scope="{}""#, provider.scopes().join(" "))));
    }
    parts.join(", ")
}

fn token(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION).or(headers.get(PROXIED_AUTHORIZATION))?;
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn read(body: Incoming) -> Result<Bytes, Error> {
    match Limited::new(body, MAX_REQUEST_BYTES).collect().await.map(|body| body.to_bytes()) {
        Ok(body) if count_values(&body) <= MAX_VALUES => Ok(body),
        Err(error) if !error.is::<LengthLimitError>() => Err(reject(StatusCode::BAD_REQUEST, "the body is cut off")),
        _ => {
            let limits = format!("a request may have {} MiB and {MAX_VALUES} JSON values", MAX_REQUEST_BYTES >> 20);
            Err(reject(StatusCode::PAYLOAD_TOO_LARGE, limits))
        }
    }
}

async fn authenticate(gateway: &Gateway, head: &Parts, peer: IpAddr, namespace: &str) -> Result<Arc<Caller>, Error> {
    let token = token(&head.headers).ok_or(callers::Error::Token(BadToken::Missing))?;
    let resources = || {
        let paths =
            [String::new(), "/mcp".into(), format!("/mcp/{namespace}"), head.uri.path().trim_end_matches('/').into()];
        gateway.external_url.iter().flat_map(|base| paths.iter().map(move |path| format!("{base}{path}"))).collect()
    };
    Ok(gateway.callers.authenticate(token, peer, resources).await?)
}

/// The user whom `Germline-User` names, if the request has that header.
fn named_user(headers: &HeaderMap) -> Result<Option<&str>, Error> {
    let mut values = headers.get_all(USER_HEADER).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let is_name = |name: &&str| (1..=MAX_USER_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    let name = str::from_utf8(value.as_bytes()).ok().filter(is_name).filter(|_| values.next().is_none());
    let why = || format!("send Germline-User once, with a user's name of 1 to {MAX_USER_BYTES} bytes of UTF-8");
    name.map(Some).ok_or_else(|| reject(StatusCode::BAD_REQUEST, why()))
}

/// The caller: the account itself, or the user for whom it acts.
async fn act_for(
    gateway: &Gateway,
    account: &Arc<Caller>,
    headers: &HeaderMap,
    namespace: &str,
) -> Result<Arc<Caller>, Error> {
    let Some(user) = named_user(headers)?.filter(|user| *user != account.name()) else { return Ok(account.clone()) };
    gateway.callers.rights.act_for(account, namespace, user).await?.map(Arc::new).ok_or_else(|| {
        let name = account.name();
        let why = format!(
            "{name} may not send Germline-User for {user:?}: it lacks the RBAC verb `impersonate` on users.germline.dev. \
             Leave the header out, or let it act for anyone at this namespace's servers with `kubectl create rolebinding \
             NAME --namespace {namespace} --clusterrole germline-impersonator --user {name}`"
        );
        reject(StatusCode::FORBIDDEN, why)
    })
}

async fn authorize(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    namespace: &str,
    name: Option<&str>,
) -> Result<Scope, Error> {
    let forbidden = |what: String| {
        reject(StatusCode::FORBIDDEN, format!("{} lacks the RBAC verb `invoke` on {what}", caller.name()))
    };
    let may_invoke = |name| gateway.callers.rights.may_invoke(caller, namespace, name);
    Ok(match name {
        Some(name) => {
            let id = ServerId { namespace: namespace.into(), name: name.into() };
            // Only those who may invoke a server learn whether it exists.
            if !may_invoke(Some(name)).await? {
                return Err(forbidden(format!("the GermlineTool {id}")));
            }
            let missing = || reject(StatusCode::NOT_FOUND, format!("there is no GermlineTool {id}"));
            Scope::Server(gateway.server(&id).ok_or_else(missing)?)
        }
        None => {
            let mut servers = gateway.servers_in(namespace);
            if !may_invoke(None).await? {
                let names: Vec<String> = servers.iter().map(|server| server.id().name).collect();
                let checks: Vec<_> =
                    names.iter().map(|name| gateway.callers.rights.may_list(caller, namespace, name)).collect();
                let mut allowed = futures::stream::iter(checks).buffered(8).try_collect::<Vec<_>>().await?.into_iter();
                servers.retain(|_| allowed.next() == Some(true));
                if servers.is_empty() {
                    return Err(forbidden(format!("every GermlineTool of the namespace {namespace}")));
                }
            }
            Scope::Namespace(servers)
        }
    })
}

pub fn route(path: &str) -> Option<(&str, Option<&str>)> {
    let label = |part: &str| {
        (1..=63).contains(&part.len())
            && part.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
    };
    let rest = path.strip_prefix("/mcp/")?.trim_end_matches('/');
    let (namespace, name) = rest.split_once('/').map_or((rest, None), |(namespace, name)| (namespace, Some(name)));
    (label(namespace) && name.is_none_or(label)).then_some((namespace, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_header_holds_exactly_one_name() {
        let read = |values: &[&[u8]]| {
            let header = |value: &&[u8]| (USER_HEADER.parse().unwrap(), http::HeaderValue::from_bytes(value).unwrap());
            let headers: HeaderMap = values.iter().map(header).collect();
            named_user(&headers).map(|user| user.map(String::from)).map_err(|error| error.status)
        };
        assert_eq!((read(&[]), read(&["oidc:zoë".as_bytes()])), (Ok(None), Ok(Some("oidc:zoë".into()))));
        let bad: [&[&[u8]]; 5] = [&[b""], &[b"ada", b"bob"], &[b"a\tb"], &[b"\xff"], &[&[b'a'; MAX_USER_BYTES + 1]]];
        assert_eq!(bad.map(read), [const { Err(StatusCode::BAD_REQUEST) }; 5]);
    }

    #[test]
    fn routes_take_a_trailing_slash_and_nothing_else() {
        assert_eq!(route("/mcp/tools/"), Some(("tools", None)));
        assert_eq!(route("/mcp/tools/time/"), Some(("tools", Some("time"))));
        for path in ["/", "/mcp", "/mcp/", "/mcp//time", "/mcp/tools/time/more", "/mcp/tools/..", "/mcp/*"] {
            assert_eq!(route(path), None, "{path}");
        }
    }
}
