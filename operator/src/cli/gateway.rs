//! Calls a server from the command line. Requests go to the gateway through the API server's service proxy, so the user
//! needs only a kubeconfig.

use anyhow::{Context, Result, bail};
use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, TryFutureExt};
use germline_api::GermlineTool;
use germline_flow::{Policy, Tool};
use germline_mcp::HANDSHAKE;
use germline_mcp::client::{JsonMessage, McpClient, MessageTransport, RpcResponse, SessionPosition};
use germline_protocol::call::{MAX_RESULT_BYTES, PROXIED_AUTHORIZATION};
use germline_protocol::json;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::Value;

use super::token::{Token, TokenSource};

/// The largest message that is read. It exceeds a server's limit, because the gateway adds to each result.
pub const MAX_BYTES: usize = MAX_RESULT_BYTES * 2;

const PROBE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Cluster {
    /// The kubeconfig context to use.
    #[arg(long)]
    context: Option<String>,
    /// The namespace in which Germline is installed.
    #[arg(long, default_value = "germline-system")]
    pub germline_namespace: String,
}

#[derive(clap::Args)]
#[group(id = "gateway")]
pub struct ConnectionOptions {
    #[command(flatten)]
    cluster: Cluster,
    /// Call as this service account: NAMESPACE/NAME, or a NAME in the server's namespace. The default is the token in
    /// GERMLINE_TOKEN if that is set, and otherwise your kubeconfig's user.
    #[arg(long)]
    service_account: Option<String>,
    /// Send your own credential, from this environment variable, in this header (repeatable).
    #[arg(long, value_name = "HEADER=VARIABLE", value_parser = header_and_variable)]
    pub header_env: Vec<(HeaderName, String)>,
}

impl From<Cluster> for ConnectionOptions {
    fn from(cluster: Cluster) -> Self {
        Self { cluster, service_account: None, header_env: Vec::new() }
    }
}

fn header_and_variable(text: &str) -> Result<(HeaderName, String), &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    let pair = text.split_once('=').filter(|(_, variable)| is_name(variable));
    pair.and_then(|(header, variable)| Some((header.parse().ok()?, variable.into())))
        .ok_or("write the header's name and a variable's name, as in X-Api-Token=GITHUB_TOKEN")
}

impl ConnectionOptions {
    /// These options as command-line arguments. They name the context, so a later change of the current context does not
    /// redirect them.
    pub fn to_args(&self) -> Vec<String> {
        let system = Some(&self.cluster.germline_namespace).filter(|namespace| *namespace != "germline-system");
        let context = self.cluster.context.clone().or_else(|| Kubeconfig::read().ok()?.current_context);
        let flags = [
            ("context", context.as_ref()),
            ("germline-namespace", system),
            ("service-account", self.service_account.as_ref()),
        ];
        let headers = self.header_env.iter().map(|(header, variable)| format!("--header-env={header}={variable}"));
        flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))).chain(headers).collect()
    }

    fn credentials(&self) -> Result<HeaderMap> {
        let read = |(header, variable): &(HeaderName, String)| {
            let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
            let value = value.with_context(|| {
                format!("the variable of --header-env is unset or empty; set it to your own credential for {header}")
            })?;
            let mut value =
                HeaderValue::try_from(value.trim()).with_context(|| format!("{variable} is not one line of text"))?;
            value.set_sensitive(true);
            Ok((header.clone(), value))
        };
        self.header_env.iter().map(read).collect()
    }

    /// The namespace in which Germline is installed.
    pub fn namespace(&self) -> &str {
        &self.cluster.germline_namespace
    }

    pub async fn client(&self) -> Result<Client> {
        self.cluster.client().await
    }
}

impl Cluster {
    pub async fn client(&self) -> Result<Client> {
        let mut config = match &self.context {
            None => Config::infer().await?,
            context => {
                Config::from_kubeconfig(&KubeConfigOptions { context: context.clone(), ..Default::default() }).await?
            }
        };
        // A call must not be repeated, and takes as long as its server's timeout allows.
        (config.default_retry, config.read_timeout) = (false, None);
        Ok(Client::try_from(config)?)
    }
}

/// A client of one of the gateway's routes: a server, or all servers of a namespace.
pub struct GatewayClient {
    /// `NAMESPACE/NAME`, or `NAMESPACE`.
    pub id: String,
    client: Client,
    path: String,
    token: Token,
    credentials: HeaderMap,
}

/// An HTTP error, or a JSON-RPC error. The status of a JSON-RPC error is 200.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Declined {
    pub status: StatusCode,
    why: String,
}

impl Declined {
    fn from_rpc_error(error: Value) -> Self {
        Self { status: StatusCode::OK, why: error["message"].as_str().unwrap_or_default().into() }
    }
}

impl GatewayClient {
    /// `id` is `NAMESPACE/NAME`, or a `NAME` in the kubeconfig's namespace.
    pub async fn connect(options: &ConnectionOptions, id: &str) -> Result<Self> {
        let client = options.client().await?;
        let (namespace, name) = split(id, client.default_namespace())?;
        Self::at(options, client, &namespace, Some(&name)).await
    }

    /// Connects to a server, or with no `name` to the whole namespace.
    pub async fn at(options: &ConnectionOptions, client: Client, namespace: &str, name: Option<&str>) -> Result<Self> {
        let (id, system) =
            (name.map_or(namespace.into(), |name| format!("{namespace}/{name}")), &options.cluster.germline_namespace);
        let token = Token::new(match (&options.service_account, std::env::var("GERMLINE_TOKEN")) {
            (Some(account), _) => {
                let (namespace, name) = split(account, namespace)?;
                TokenSource::ServiceAccount { namespace, name }
            }
            (None, Ok(token)) if !token.trim().is_empty() => TokenSource::Given(token.trim().into()),
            (None, _) => TokenSource::Login { namespace: system.clone() },
        });
        let path =
            |scheme| format!("/api/v1/namespaces/{system}/services/{scheme}:germline-gateway:mcp/proxy/mcp/{id}");
        // A request with no token shows whether the gateway requires TLS, so that no token is sent in clear by mistake.
        let probe = client.send(http::Request::post(path("http")).body(Body::empty())?);
        let probe = tokio::time::timeout(PROBE_TIMEOUT, probe)
            .await
            .ok()
            .context("the gateway did not answer through the API server; a firewall must let the API server reach port 8443 of pods")?
            .context("cannot reach the API server")?;
        let path = path(match probe.status() {
            StatusCode::UPGRADE_REQUIRED => "https",
            StatusCode::UNAUTHORIZED => "http",
            status => {
                bail!(
                    "cannot reach the gateway: {}",
                    describe_refusal(status, &probe.into_body().collect_bytes().await?)
                )
            }
        });
        token.get(&client, false).await?;
        Ok(Self { id, client, path, token, credentials: options.credentials()? })
    }

    /// Sends one message. After a 401 the gateway has not acted on it, so it is sent once more with a new token.
    pub async fn post(&self, message: &Value, headers: &[(String, String)]) -> Result<Response<Body>> {
        let send = async |was_refused| {
            let request = http::Request::post(&self.path)
                .header(PROXIED_AUTHORIZATION, format!("Bearer {}", self.token.get(&self.client, was_refused).await?))
                .header("content-type", "application/json")
                .header("accept", germline_mcp::ACCEPT);
            let request = self.credentials.iter().fold(request, |request, (name, value)| request.header(name, value));
            let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            self.client
                .send(request.body(serde_json::to_vec(message)?.into())?)
                .await
                .context("cannot reach the API server")
        };
        match send(false).await? {
            refused if refused.status() == StatusCode::UNAUTHORIZED => send(true).await,
            response => Ok(response),
        }
    }

    /// The gateway keeps no sessions, so a client needs no handshake. It only names its protocol revision in a header.
    fn mcp_client(&self) -> McpClient<ProxyTransport<'_>> {
        let transport = ProxyTransport { gateway: self, responses: SelectAll::new() };
        McpClient::new(transport, SessionPosition { last_id: 0, revision: Some(HANDSHAKE.into()) })
    }

    /// Sends a request, and gives its JSON-RPC result or error.
    pub async fn exchange(&self, method: &str, params: Value) -> Result<RpcResponse> {
        self.mcp_client().request(method, params).await
    }

    /// Sends a request, and gives its result. A JSON-RPC error becomes [`Declined`].
    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        Ok(self.exchange(method, params).await?.map_err(Declined::from_rpc_error)?)
    }

    pub async fn tools(&self) -> Result<Vec<Value>> {
        let mut tools = Vec::new();
        let collect = |page: Value| {
            tools.extend(page["tools"].as_array().into_iter().flatten().cloned());
            anyhow::Ok(true)
        };
        self.mcp_client().list("tools/list", collect).await?.map_err(Declined::from_rpc_error)?;
        Ok(tools)
    }

    pub async fn tool(&self, name: &str) -> Result<Tool> {
        let tools = self.tools().await?;
        let names = || super::list(tools.iter().filter_map(|tool| tool["name"].as_str()), "none");
        let tool = tools.iter().find(|tool| tool["name"] == name);
        Ok(Tool::new(
            name,
            &tool.with_context(|| format!("{} has no tool {name:?}; its tools are: {}", self.id, names()))?["inputSchema"],
        ))
    }

    pub async fn object(&self) -> Result<GermlineTool> {
        let (namespace, name) = split(&self.id, "")?;
        Api::namespaced(self.client.clone(), &namespace)
            .get(&name)
            .await
            .with_context(|| format!("cannot read the GermlineTool {}", self.id))
    }

    pub async fn policy(&self) -> Result<Policy> {
        Ok(self.object().await?.spec.policy("")?)
    }
}

/// Streamable HTTP through the API server's proxy.
///
/// rmcp's HTTP transport would parse results into its typed structs, and `germline call -o json` must print the result
/// as the server wrote it.
struct ProxyTransport<'a> {
    gateway: &'a GatewayClient,
    responses: SelectAll<BoxStream<'a, Result<JsonMessage>>>,
}

impl MessageTransport for ProxyTransport<'_> {
    type Error = anyhow::Error;

    fn send(&mut self, message: Value, headers: Vec<(String, String)>) {
        let gateway = self.gateway;
        let messages = async move {
            let response = gateway.post(&message, &headers).await?;
            let status = response.status();
            anyhow::Ok(germline_mcp::messages(response, MAX_BYTES).map(move |text| {
                let text = text?;
                let message = json::parse_object(&text).ok().filter(|_| status.is_success());
                Ok(message.ok_or_else(|| Declined { status, why: describe_refusal(status, &text) })?)
            }))
        };
        self.responses.push(messages.try_flatten_stream().boxed());
    }

    async fn receive(&mut self) -> Result<JsonMessage> {
        self.responses.next().await.context("the gateway closed the connection before it responded")?
    }
}

/// The status, and the reason that the gateway or the API server gave for refusing a request.
pub fn describe_refusal(status: StatusCode, body: &[u8]) -> String {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    format!(
        "{status}: {}",
        reply["error"]["message"].as_str().or(reply["message"].as_str()).unwrap_or(&String::from_utf8_lossy(body))
    )
}

/// Splits `NAMESPACE/NAME`, or gives a lone `NAME` the default namespace.
pub fn split(id: &str, default_namespace: &str) -> Result<(String, String)> {
    let id = id.trim_end_matches('/');
    let (namespace, name) = id.split_once('/').unwrap_or((default_namespace, id));
    let valid = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c))
    };
    anyhow::ensure!(valid(namespace) && valid(name), "{id:?} is not NAMESPACE/NAME");
    Ok((namespace.to_ascii_lowercase(), name.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Arc;

    use http_body_util::BodyExt;
    use hyper_util::rt::TokioIo;
    use parking_lot::Mutex;

    use super::*;

    type Requests = Arc<Mutex<Vec<Value>>>;

    /// A client of a gateway on the loopback that gives these statuses and bodies in turn, and the requests that it got.
    async fn gateway(responses: &'static [(u16, &str)]) -> (GatewayClient, Requests) {
        let (listener, requests) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Requests::default());
        let mut config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.default_retry = false;
        let seen = requests.clone();
        tokio::spawn(async move {
            for (status, body) in responses {
                let service = hyper::service::service_fn(|request: http::Request<hyper::body::Incoming>| async {
                    let request = request.into_body().collect().await.unwrap().to_bytes();
                    seen.lock().push(json::parse(request).unwrap());
                    let kind = if body.starts_with("data:") { "text/event-stream" } else { "application/json" };
                    let response = Response::builder().status(*status).header("content-type", kind);
                    Ok::<_, Infallible>(response.body(body.to_string()).unwrap())
                });
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                let _ = hyper::server::conn::http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(stream, service)
                    .await;
            }
        });
        let (client, token) = (Client::try_from(config).unwrap(), Token::new(TokenSource::Given("token".into())));
        (
            GatewayClient { id: "a/b".into(), client, path: "/mcp/a/b".into(), token, credentials: HeaderMap::new() },
            requests,
        )
    }

    #[tokio::test]
    async fn a_result_arrives_unchanged_after_notifications() {
        const EVENTS: &str = concat!(
            "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/message\"}\n\n",
            "data: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"x-future\":[100000000000000000001,-0]}}\n\n",
        );
        let result = gateway(&[(200, EVENTS)]).await.0.request("tools/call", serde_json::json!({})).await.unwrap();
        assert_eq!(result.to_string(), r#"{"x-future":[100000000000000000001,-0]}"#);
    }

    #[tokio::test]
    async fn a_request_is_repeated_only_after_a_401() {
        let (gateway, requests) = gateway(&[(401, ""), (503, ""), (200, "")]).await;
        let error = gateway.exchange("tools/call", serde_json::json!({})).await.unwrap_err();
        assert_eq!(error.downcast::<Declined>().unwrap().status, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(requests.lock().len(), 2);
    }

    #[tokio::test]
    async fn tools_come_from_all_pages() {
        let (gateway, requests) = gateway(&[
            (200, r#"{"id":1,"result":{"tools":["a"],"nextCursor":"more"}}"#),
            (200, r#"{"id":2,"result":{"tools":["b"]}}"#),
        ])
        .await;
        assert_eq!(gateway.tools().await.unwrap(), ["a", "b"]);
        assert_eq!(requests.lock()[1]["params"]["cursor"], "more");
    }
}
