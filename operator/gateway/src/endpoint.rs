//! The HTTP routes, and the check of the caller that comes before any body is read.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use germline_wire::call::{MAX_REQUEST_BYTES, MAX_VALUES, PROXIED_AUTHORIZATION, count_values};
use germline_wire::node::ServerId;
use http::{Request, Response, StatusCode, header};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::mcp::{Handler, Scope};
use crate::{Gateway, callers};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// Longer than clients keep an idle connection, so that they close it and never race a request with our close.
const IDLE: std::time::Duration = std::time::Duration::from_secs(300);

struct Rejection(StatusCode, String);

impl From<callers::Error> for Rejection {
    fn from(error: callers::Error) -> Self {
        tracing::warn!(%error, "cannot check a caller");
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            "the caller cannot be checked just now: the API server does not answer".into(),
        )
    }
}

pub async fn serve(gateway: Arc<Gateway>, stream: TcpStream, closing: CancellationToken) {
    let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(answer(&gateway, request).await) });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_header_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn answer(gateway: &Arc<Gateway>, request: Request<Incoming>) -> Response<BoxBody<Bytes, Infallible>> {
    let (head, body) = request.into_parts();
    match async { Ok((admit(gateway, &head).await?, read(body).await?)) }.await {
        Ok((handler, body)) => {
            // Callers prove themselves with a token, so any Host is right; no web page has business here.
            let config = StreamableHttpServerConfig::default()
                .with_legacy_session_mode(false)
                .with_json_response(true)
                .disable_allowed_hosts()
                .enforce_origin_validation()
                .with_max_request_body_bytes(MAX_REQUEST_BYTES);
            let service = StreamableHttpService::new(
                move || Ok(handler.clone()),
                Arc::new(NeverSessionManager::default()),
                config,
            );
            service.handle(Request::from_parts(head, body)).await
        }
        Err(Rejection(status, message)) => {
            let mut response = Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
            if status == StatusCode::UNAUTHORIZED {
                response = response.header(header::WWW_AUTHENTICATE, "Bearer realm=\"germline\"");
            }
            let error = json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": message}});
            response.body(Full::from(error.to_string()).boxed()).expect("the parts are fixed")
        }
    }
}

async fn read(body: Incoming) -> Result<Full<Bytes>, Rejection> {
    let too_large = || {
        let limits = format!("a request may have {} MiB and {MAX_VALUES} JSON values", MAX_REQUEST_BYTES >> 20);
        Rejection(StatusCode::PAYLOAD_TOO_LARGE, limits)
    };
    match Limited::new(body, MAX_REQUEST_BYTES).collect().await.map(|body| body.to_bytes()) {
        Ok(body) if count_values(&body) <= MAX_VALUES => Ok(body.into()),
        Err(error) if !error.is::<LengthLimitError>() => {
            Err(Rejection(StatusCode::BAD_REQUEST, "the body is cut off".into()))
        }
        _ => Err(too_large()),
    }
}

async fn admit(gateway: &Arc<Gateway>, head: &http::request::Parts) -> Result<Handler, Rejection> {
    let (namespace, name) = route(head.uri.path()).ok_or_else(|| {
        Rejection(StatusCode::NOT_FOUND, "the routes are /mcp/NAMESPACE and /mcp/NAMESPACE/NAME".into())
    })?;
    let unauthorized = |why: &str| Rejection(StatusCode::UNAUTHORIZED, why.into());
    let token = (head
        .headers
        .get(header::AUTHORIZATION)
        .or(head.headers.get(PROXIED_AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' ')))
    .and_then(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer").then_some(token.trim()))
    .ok_or_else(|| unauthorized("send a service-account token as `Authorization: Bearer TOKEN`"))?;
    let caller = gateway.callers.authenticate(token).await?;
    let caller =
        caller.ok_or_else(|| unauthorized("the token is not valid, has expired, or is for another audience"))?;

    let forbidden = |what: String| {
        Rejection(StatusCode::FORBIDDEN, format!("{} lacks the RBAC verb `invoke` on {what}", caller.name()))
    };
    let may_invoke = |name| gateway.callers.may_invoke(&caller, namespace, name);
    let scope = match name {
        Some(name) => {
            let id = ServerId { namespace: namespace.into(), name: name.into() };
            // Only those who may invoke a server learn whether it exists.
            if !may_invoke(Some(name)).await? {
                return Err(forbidden(format!("the GermlineTool {id}")));
            }
            let missing = || Rejection(StatusCode::NOT_FOUND, format!("there is no GermlineTool {id}"));
            Scope::Server(gateway.server(&id).ok_or_else(missing)?)
        }
        None => {
            let mut servers = gateway.servers_in(namespace);
            if !may_invoke(None).await? {
                let names: Vec<String> = servers.iter().map(|server| server.id().name).collect();
                let checks: Vec<_> =
                    names.iter().map(|name| gateway.callers.may_invoke(&caller, namespace, Some(name))).collect();
                let mut allowed = futures::stream::iter(checks).buffered(8).try_collect::<Vec<_>>().await?.into_iter();
                servers.retain(|_| allowed.next() == Some(true));
                if servers.is_empty() {
                    return Err(forbidden(format!("every GermlineTool of the namespace {namespace}")));
                }
            }
            Scope::Namespace(servers)
        }
    };
    Ok(Handler { gateway: gateway.clone(), caller, scope })
}

fn route(path: &str) -> Option<(&str, Option<&str>)> {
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
    fn routes_take_a_trailing_slash_and_nothing_else() {
        assert_eq!(route("/mcp/tools/"), Some(("tools", None)));
        assert_eq!(route("/mcp/tools/time/"), Some(("tools", Some("time"))));
        for path in ["/", "/mcp", "/mcp/", "/mcp//time", "/mcp/tools/time/more", "/mcp/tools/..", "/mcp/*"] {
            assert_eq!(route(path), None, "{path}");
        }
    }
}
