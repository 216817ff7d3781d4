//! Decides whether a request may proceed: its origin, its token, the user it acts for, and its permissions.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use germline_flow::{Host, Origin};
use germline_protocol::call::USER_HEADER;
use germline_protocol::node::ServerId;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::gateway::Gateway;
use crate::auth::{AuthError, BadToken, Permission, VerifiedCaller, bearer_token};
use crate::mcp::{McpError, RouteServers};

const MAX_USER_BYTES: usize = 512;

/// A web page may call only from the gateway's own origin: its external URL, or a port that is forwarded to loopback.
pub fn is_own_origin(gateway: &Gateway, headers: &HeaderMap) -> bool {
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

/// Returns the account that owns the request's token.
pub async fn authenticate(
    gateway: &Gateway,
    head: &Parts,
    peer: IpAddr,
    namespace: &str,
) -> Result<Arc<VerifiedCaller>, McpError> {
    let refusal = |error: AuthError| match (error, &gateway.oidc) {
        (AuthError::Token(flaw), Some(oidc)) => {
            let audience = oidc.audiences().first().or(gateway.external_url.as_ref()).map_or("", String::as_str);
            McpError::unauthorized(format!(
                "{flaw}. Sign in at {} for a token with the audience {audience}",
                oidc.issuer
            ))
        }
        (error, _) => error.into(),
    };
    let token = bearer_token(&head.headers).ok_or_else(|| refusal(BadToken::Missing.into()))?;
    let resources = || {
        let paths =
            [String::new(), "/mcp".into(), format!("/mcp/{namespace}"), head.uri.path().trim_end_matches('/').into()];
        gateway.external_url.iter().flat_map(|base| paths.iter().map(move |path| format!("{base}{path}"))).collect()
    };
    gateway.services.authenticator.authenticate(token, peer, &resources).await.map_err(refusal)
}

/// Returns the caller: the user in the `Germline-User` header if there is one, and otherwise the account itself.
pub async fn effective_caller(
    gateway: &Gateway,
    account: &Arc<VerifiedCaller>,
    headers: &HeaderMap,
    namespace: &str,
) -> Result<Arc<VerifiedCaller>, McpError> {
    let name = account.name();
    let Some(user) = named_user(headers)?.filter(|user| *user != name) else { return Ok(account.clone()) };
    if gateway.services.authenticator.allows(account, Permission::Impersonate { namespace, user }).await? {
        return Ok(account.impersonate(user).into());
    }
    let why = format!(
        "{name} may not send Germline-User for {user:?}: it lacks the RBAC verb `impersonate` on users.germline.dev. \
         Leave the header out, or let it act for anyone at this namespace's servers with `kubectl create rolebinding \
         NAME --namespace {namespace} --clusterrole germline-impersonator --user {name}`"
    );
    Err(McpError::http(StatusCode::FORBIDDEN, why))
}

fn named_user(headers: &HeaderMap) -> Result<Option<&str>, McpError> {
    let mut values = headers.get_all(USER_HEADER).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let is_name = |name: &&str| (1..=MAX_USER_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    let name = str::from_utf8(value.as_bytes()).ok().filter(is_name).filter(|_| values.next().is_none());
    let why = || format!("send Germline-User once, with a user's name of 1 to {MAX_USER_BYTES} bytes of UTF-8");
    name.map(Some).ok_or_else(|| McpError::http(StatusCode::BAD_REQUEST, why()))
}

/// Returns the servers behind the route that the caller may invoke, and the names of those where that holds only for
/// some tools.
pub async fn authorize(
    gateway: &Gateway,
    caller: &VerifiedCaller,
    namespace: &str,
    name: Option<&str>,
) -> Result<(RouteServers, BTreeSet<String>), McpError> {
    let (directory, authenticator) = (&gateway.services.directory, &gateway.services.authenticator);
    let forbidden = |what: String| {
        McpError::http(StatusCode::FORBIDDEN, format!("{} lacks the RBAC verb `invoke` on {what}", caller.name()))
    };
    let is_allowed = authenticator.allows(caller, Permission::Invoke { namespace, server: name }).await?;
    if let Some(name) = name {
        let id = ServerId { namespace: namespace.into(), name: name.into() };
        // Only those who may invoke a server learn whether it exists.
        if !is_allowed
            && !authenticator.allows(caller, Permission::InvokeTools { namespace, name, is_listed: false }).await?
        {
            return Err(forbidden(format!(
                "the GermlineTool {id}. An administrator can give it with `germline grant {id} --user NAME`"
            )));
        }
        let missing = || McpError::http(StatusCode::NOT_FOUND, format!("there is no GermlineTool {id}"));
        let limited = BTreeSet::from_iter((!is_allowed).then(|| name.into()));
        return Ok((directory.server(&id).map(RouteServers::Server).ok_or_else(missing)?, limited));
    }
    let (mut servers, mut limited) = (directory.servers_in(namespace), BTreeSet::new());
    if !is_allowed {
        let names: Vec<String> = servers.iter().map(|server| server.id().name).collect();
        let rights = async |server: &str| {
            let is_whole = authenticator.allows(caller, Permission::InvokeListed { namespace, server }).await?;
            let some_tools = Permission::InvokeTools { namespace, name: server, is_listed: true };
            Ok::<_, AuthError>((is_whole, !is_whole && authenticator.allows(caller, some_tools).await?))
        };
        let checks: Vec<_> = names.iter().map(|server| rights(server).boxed()).collect();
        let rights: Vec<_> = futures::stream::iter(checks).buffered(8).try_collect().await?;
        limited
            .extend(names.iter().zip(&rights).filter(|(_, (_, is_limited))| *is_limited).map(|(name, _)| name.clone()));
        let mut rights = rights.into_iter();
        servers.retain(|_| rights.next() != Some((false, false)));
        if servers.is_empty() {
            return Err(forbidden(format!("every GermlineTool in the namespace {namespace}")));
        }
    }
    Ok((RouteServers::Namespace(servers), limited))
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
}
