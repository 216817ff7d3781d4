//! Reaches a server through the API server's proxy to the gateway, with the user's kubeconfig.

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use germline_api::GermlineTool;
use germline_flow::{Policy, Tool};
use germline_mcp::{HANDSHAKE, VERSION_HEADER};
use germline_protocol::call::{MAX_RESULT_BYTES, PROXIED_AUTHORIZATION};
use http::{Response, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use super::token::{Source, Token};

/// The largest message that is read. The gateway adds to a server's.
pub const MAX_BYTES: usize = MAX_RESULT_BYTES * 2;

#[derive(clap::Args)]
pub struct Cluster {
    /// The kubeconfig's context.
    #[arg(long)]
    context: Option<String>,
    /// The namespace in which Germline is installed.
    #[arg(long, default_value = "germline-system")]
    pub germline_namespace: String,
}

#[derive(clap::Args)]
#[group(id = "gateway")]
pub struct Options {
    #[command(flatten)]
    cluster: Cluster,
    /// Call as this service account, NAME in the server's namespace or NAMESPACE/NAME. Otherwise the token in
    /// GERMLINE_TOKEN is used, or else you call as the kubeconfig's user.
    #[arg(long)]
    service_account: Option<String>,
}

impl Options {
    /// These options, as words for another run, which must not follow a change of the current context.
    pub fn words(&self) -> Vec<String> {
        let system = Some(&self.cluster.germline_namespace).filter(|namespace| *namespace != "germline-system");
        let context = self.cluster.context.clone().or_else(|| Kubeconfig::read().ok()?.current_context);
        let flags = [
            ("context", context.as_ref()),
            ("germline-namespace", system),
            ("service-account", self.service_account.as_ref()),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))).collect()
    }

    /// Germline's own.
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

pub struct Server {
    /// `NAMESPACE/NAME`, or `NAMESPACE`.
    pub id: String,
    client: Client,
    path: String,
    token: Token,
}

/// An answer that is no result. A JSON-RPC error has the status 200.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Declined {
    pub status: StatusCode,
    why: String,
}

impl Server {
    /// `id` is `NAMESPACE/NAME`, or a `NAME` in the kubeconfig's namespace.
    pub async fn connect(options: &Options, id: &str) -> Result<Self> {
        let client = options.client().await?;
        let (namespace, name) = split(id, client.default_namespace())?;
        Self::at(options, client, &namespace, Some(&name)).await
    }

    pub async fn at(options: &Options, client: Client, namespace: &str, name: Option<&str>) -> Result<Self> {
        let (id, system) =
            (name.map_or(namespace.into(), |name| format!("{namespace}/{name}")), &options.cluster.germline_namespace);
        let token = Token::new(match (&options.service_account, std::env::var("GERMLINE_TOKEN")) {
            (Some(account), _) => {
                let (namespace, name) = split(account, namespace)?;
                Source::ServiceAccount { namespace, name }
            }
            (None, Ok(token)) if !token.trim().is_empty() => Source::Given(token.trim().into()),
            (None, _) => Source::Login { namespace: system.clone() },
        });
        let path =
            |scheme| format!("/api/v1/namespaces/{system}/services/{scheme}:germline-gateway:mcp/proxy/mcp/{id}");
        // No token is sent before it is known whether the gateway wants TLS.
        let probe = client
            .send(http::Request::post(path("http")).body(Body::empty())?)
            .await
            .context("cannot reach the API server")?;
        let path = path(match probe.status() {
            StatusCode::UPGRADE_REQUIRED => "https",
            StatusCode::UNAUTHORIZED => "http",
            status => {
                bail!("cannot reach the gateway: {}", complaint(status, &probe.into_body().collect_bytes().await?))
            }
        });
        token.get(&client, false).await?;
        Ok(Self { id, client, path, token })
    }

    /// Sends one message. A 401 means that it was not read, so it is sent once more with a new token.
    pub async fn post(&self, message: &Value, headers: &[(String, String)]) -> Result<Response<Body>> {
        let send = async |was_refused| {
            let request = http::Request::post(&self.path)
                .header(PROXIED_AUTHORIZATION, format!("Bearer {}", self.token.get(&self.client, was_refused).await?))
                .header("content-type", "application/json")
                .header("accept", germline_mcp::ACCEPT);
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

    /// A JSON-RPC result or error.
    pub async fn exchange(&self, method: &str, params: Value) -> Result<Result<Value, Value>> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let response = self.post(&request, &[(VERSION_HEADER.into(), HANDSHAKE.into())]).await?;
        let status = response.status();
        let body = germline_mcp::messages(response, MAX_BYTES).try_fold(Vec::new(), async |_, last| Ok(last)).await?;
        let mut reply = germline_protocol::json::parse(&body).unwrap_or_default();
        match (status.is_success(), reply["error"].is_object()) {
            (true, false) if reply["result"].is_object() => Ok(Ok(reply["result"].take())),
            (true, true) => Ok(Err(reply["error"].take())),
            _ => bail!(Declined { status, why: complaint(status, &body) }),
        }
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let why = |error: Value| error["message"].as_str().unwrap_or_default().to_owned();
        Ok(self
            .exchange(method, params)
            .await?
            .map_err(|error| Declined { status: StatusCode::OK, why: why(error) })?)
    }

    pub async fn tools(&self) -> Result<Vec<Value>> {
        let (mut tools, mut cursor) = (Vec::new(), Value::Null);
        loop {
            let mut page = self.request("tools/list", json!({"cursor": cursor})).await?;
            tools.extend(page["tools"].as_array_mut().map(std::mem::take).unwrap_or_default());
            cursor = page["nextCursor"].take();
            if cursor.is_null() {
                return Ok(tools);
            }
        }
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

/// What the gateway or the API server said in refusing a request.
pub fn complaint(status: StatusCode, body: &[u8]) -> String {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    format!(
        "{status}: {}",
        reply["error"]["message"].as_str().or(reply["message"].as_str()).unwrap_or(&String::from_utf8_lossy(body))
    )
}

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
