//! Reaches a server through the API server's proxy to the gateway, with the user's kubeconfig.

use anyhow::{Context, Result, bail};
use germline_api::GermlineTool;
use germline_flow::{Policy, Tool};
use germline_wire::call::PROXIED_AUTHORIZATION;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Options {
    /// The kubeconfig's context.
    #[arg(long)]
    context: Option<String>,
    /// The namespace in which Germline is installed.
    #[arg(long, default_value = "germline-system")]
    germline_namespace: String,
    /// Call as this service account, NAME in the server's namespace or NAMESPACE/NAME. Otherwise the token in
    /// GERMLINE_TOKEN is used, or one of the chart's germline-cli.
    #[arg(long)]
    service_account: Option<String>,
}

pub struct Server {
    /// `NAMESPACE/NAME`.
    pub id: String,
    client: Client,
    path: String,
    token: String,
}

impl Server {
    pub async fn connect(options: &Options, id: &str) -> Result<Self> {
        let mut config = match &options.context {
            None => Config::infer().await?,
            context => {
                Config::from_kubeconfig(&KubeConfigOptions { context: context.clone(), ..Default::default() }).await?
            }
        };
        // A call must not be repeated, and takes as long as its server's timeout allows.
        (config.default_retry, config.read_timeout) = (false, None);
        let (namespace, name) = split(id, &config.default_namespace)?;
        let (id, system, client) =
            (format!("{namespace}/{name}"), &options.germline_namespace, Client::try_from(config)?);
        let token = match (&options.service_account, std::env::var("GERMLINE_TOKEN")) {
            (None, Ok(token)) if !token.trim().is_empty() => token.trim().into(),
            (account, _) => {
                token(&client, split(account.as_ref().unwrap_or(&format!("{system}/germline-cli")), &namespace)?)
                    .await?
            }
        };
        let path = format!("/api/v1/namespaces/{system}/services/germline-gateway:mcp/proxy/mcp/{id}");
        Ok(Self { id, client, path, token })
    }

    /// A JSON-RPC result or error.
    pub async fn exchange(&self, method: &str, params: Value) -> Result<Result<Value, Value>> {
        let request = http::Request::post(&self.path)
            .header(PROXIED_AUTHORIZATION, format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2025-11-25")
            .body(
                serde_json::to_vec(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))?.into(),
            )?;
        let response = self.client.send(request).await.context("cannot reach the API server")?;
        let (status, body) = (response.status(), response.into_body().collect_bytes().await?);
        let mut reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status.is_success(), reply["error"]["message"].as_str().or(reply["message"].as_str())) {
            (true, None) if reply["result"].is_object() => Ok(Ok(reply["result"].take())),
            (true, Some(_)) => Ok(Err(reply["error"].take())),
            (_, message) => bail!("{status}: {}", message.unwrap_or(&String::from_utf8_lossy(&body))),
        }
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.exchange(method, params)
            .await?
            .map_err(|error| anyhow::anyhow!("{}", error["message"].as_str().unwrap_or_default()))
    }

    pub async fn tool(&self, name: &str) -> Result<Tool> {
        let catalog = self.request("tools/list", json!({})).await?;
        let tools = catalog["tools"].as_array().map_or(&[][..], Vec::as_slice);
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

fn split(id: &str, default_namespace: &str) -> Result<(String, String)> {
    let id = id.trim_end_matches('/');
    let (namespace, name) = id.split_once('/').unwrap_or((default_namespace, id));
    let valid = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"-.".contains(&c))
    };
    anyhow::ensure!(valid(namespace) && valid(name), "{id:?} is not NAMESPACE/NAME");
    Ok((namespace.to_ascii_lowercase(), name.to_ascii_lowercase()))
}

async fn token(client: &Client, (namespace, name): (String, String)) -> Result<String> {
    let request: TokenRequest =
        serde_json::from_value(json!({"spec": {"audiences": ["germline"], "expirationSeconds": 3600}}))?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &namespace);
    let advice = || {
        format!("cannot get a token of the service account {namespace}/{name}; set --service-account or GERMLINE_TOKEN")
    };
    let issued = accounts.create_token_request(&name, &Default::default(), &request).await.with_context(advice)?;
    serde_json::to_value(issued)?["status"]["token"].as_str().map(Into::into).with_context(advice)
}
