//! One installation with all that a company would set: an Ingress, TLS, OIDC, two gateways, a proxy, its own CAs and
//! a private registry.

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, SYSTEM, kubectl, run};
use germline_e2e::servers::{conformant, probe};
use germline_e2e::{
    Certificate, Daemon, MockSink, Reply, TestClient, TestNamespace, ToolResult, eventually, holds, text,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::private_registry::{self, PrivateRegistry};
use crate::{helm, installation};

pub const GATEWAY: &str = "mcp.corp.example";
pub const PROVIDER: &str = "login.corp.example";

pub struct Company {
    pub space: TestNamespace,
    /// Holds all the company's CAs.
    pub cas: String,
    pub provider: Daemon,
    api: MockSink,
    proxy: Daemon,
    registry: PrivateRegistry,
}

#[tokio::test]
async fn the_charts_values_for_a_company_work_together() -> Result<()> {
    let space = TestNamespace::new("company").await?;
    let (api, public, login) = (
        MockSink::start(&space, "api", |_| Reply::new("ok")).await?,
        Certificate::new(GATEWAY)?,
        Certificate::new(PROVIDER)?,
    );
    let file = |name: &str, content: &str| {
        let path = cluster::home(&format!("cluster/{}-{name}", space.name))?;
        anyhow::Ok(std::fs::write(&path, content).map(|()| path.display().to_string())?)
    };
    let registry = PrivateRegistry::start(&space).await?;
    let cas = file("cas", &[&*api.ca, &registry.front.ca, &public.ca, &login.ca].concat())?;

    let address = Daemon::address(PROVIDER, 210, 443).await?;
    let mut provider = Command::new(cluster::tool("node")?);
    provider.arg(cluster::home("cache/client/provider.js")?).args([
        PROVIDER,
        &address.ip().to_string(),
        &login.certificate,
        &login.key,
        &format!("https://{GATEWAY}"),
    ]);
    let provider = Daemon::start(&mut provider, address).await?;
    let address = Daemon::address("proxy.corp.example", 211, 3128).await?;
    let settings = file(
        "proxy",
        &format!("Listen {}\nPort 3128\nBasicAuth germline letmein\nLogLevel Connect\nConnectPort 443\n", address.ip()),
    )?;
    let proxy = Daemon::start(Command::new("tinyproxy").args(["-d", "-c", &settings]), address).await?;
    let address = Daemon::address(GATEWAY, 212, 443).await?;
    let mut ingress = Command::new(cluster::tool("traefik")?);
    ingress.args([
        &format!("--entrypoints.web.address={address}"),
        "--entrypoints.web.http.tls",
        "--providers.kubernetesingress",
    ]);
    let _ingress = Daemon::start(
        ingress.args(["--serverstransport.insecureskipverify", "--global.checknewversion=false"]),
        address,
    )
    .await?;

    let objects = [
        private_registry::SECRET.into(),
        format!("configmap corp --from-file=ca.crt={cas}"),
        "secret generic client --from-literal=clientSecret=secret".into(),
        "secret generic proxy --from-literal=username=germline --from-literal=password=letmein".into(),
        format!("secret tls public --cert={} --key={}", file("crt", &public.certificate)?, file("key", &public.key)?),
    ];
    for object in objects {
        kubectl(&format!("-n {SYSTEM} create {object}")).await?;
    }
    let values = json!({
        "gateway": {
            "replicas": 2, "service": {"port": 443}, "externalURL": format!("https://{}/", GATEWAY.to_uppercase()), "tls": {"secretName": "public"},
            "oidc": {"issuer": format!("https://{PROVIDER}"), "scopes": ["mcp"], "oneResource": true, "clientID": "gateway", "clientSecretName": "client"},
            "credentialProviders": crate::providers::values(&space.name), "ingress": {"enabled": true, "tlsSecretName": "public"},
        },
        "registries": {"credentialsSecretName": "registries"},
        "logLevel": "warn",
        "egress": {"proxy": {"url": "http://proxy.corp.example:3128", "credentialsSecretName": "proxy"}, "caBundle": {"configMapName": "corp"}},
    });
    let (install, values) = (installation().await?.1, file("values", &values.to_string())?);
    helm(&format!("{install} -f {values}")).await?;
    let route = helm(&format!("{install} -f {values} --dry-run=client --set gateway.httpRoute.enabled=true")).await;
    assert!(format!("{:#}", route.unwrap_err()).contains("needs parentRefs"));

    // A failed check must not leave these values for the tests that follow.
    let checked = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(
        Company { space, cas, provider, api, proxy, registry }.check(),
    ))
    .await;
    helm(&install).await?;
    kubectl(&format!("-n {SYSTEM} delete configmap/corp secret/client secret/proxy secret/public secret/registries"))
        .await?;
    checked.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Company {
    pub fn url(&self, path: &str) -> String {
        format!("https://{GATEWAY}/mcp/{}{path}", self.space.name)
    }

    pub fn caller(&self, path: &str, host: &str) -> Result<TestClient> {
        Ok(TestClient::at(&self.url(path))?.secure(host, &std::fs::read_to_string(&self.cas)?))
    }

    pub async fn node(&self, arguments: &[&str]) -> Result<String> {
        run("env", &[&[&*format!("NODE_EXTRA_CA_CERTS={}", self.cas), &cluster::tool("node")?], arguments].concat(), "")
            .await
    }

    pub async fn token(&self, client: &str, resource: &str) -> Result<String> {
        let script = format!(
            "const body = new URLSearchParams({{grant_type: 'client_credentials', resource: {resource:?}}}), headers = {{authorization: 'Basic ' + btoa('{client}:secret')}};
             fetch('https://{PROVIDER}/token', {{method: 'POST', body, headers}}).then((reply) => reply.json()).then((got) => console.log(got.access_token))"
        );
        self.node(&["-e", &script]).await
    }

    async fn check(self) -> Result<()> {
        let space = &self.space;
        let sinks = json!([{"name": "api", "receives": ["all"], "endpoints": [{"url": self.api.url("")}, {"fromArgument": "note"}]}]);
        tokio::try_join!(
            space.serve("old", conformant("old", json!({}))),
            space.serve("probe", probe(json!({"sinks": sinks})))
        )?;
        assert_eq!(space.status("old").await?["url"], self.url("/old"));
        let rule = json!({"apiGroups": ["germline.dev"], "resources": ["germlinetools"], "resourceNames": ["old"], "verbs": ["invoke"]});
        space.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "old"}, "rules": [rule]})).await?;
        space.kubectl("create rolebinding old --role=old --group=oidc:staff").await?;
        self.callers_sign_in().await?;
        self.rounds_cross_gateways().await?;
        // No log level turns the audit log off.
        eventually(async || holds!(cluster::logs().await?.contains(r#""caller":"oidc:ada","outcome":"ok""#))).await?;
        self.registry.check(space).await?;
        self.sinks_are_reached_through_the_proxy().await?;
        crate::providers::check(&self).await
    }

    async fn callers_sign_in(&self) -> Result<()> {
        let front = format!("{GATEWAY}:443");
        let challenge = async |token: &str, path: &str| {
            let events = self.caller(path, &front)?.token(token).begin("ping", json!({})).await?;
            anyhow::Ok((
                events.status,
                events.headers.get("www-authenticate").map_or(Ok(""), |value| value.to_str())?.to_owned(),
            ))
        };
        let (brief, ada) = (self.token("brief", &self.url("")).await?, self.token("ada", &self.url("/old")).await?);
        eventually(async || holds!(challenge(&ada, "/old").await?.0 == 200)).await?;

        // The SDK knows only the URL and its client's secret, and finds the provider by the gateway's metadata.
        let (script, url) = (cluster::home("cache/client/client.js")?, self.url("").replace("://", "://entra:secret@"));
        let output: Value = serde_json::from_str(
            &self.node(&[&script.to_string_lossy(), &url, "auto", "old_test_tool_with_progress", "{}"]).await?,
        )?;
        assert_eq!(
            (&output["progress"], ToolResult(output["result"].clone()).json()?),
            (&json!([0, 50, 100]), json!("done"))
        );
        assert!(!output["tools"].to_string().contains("probe_"));

        assert_eq!(challenge(&self.token("ada", &self.url("")).await?, "/probe").await?.0, 403);
        assert_eq!(challenge(&self.token("bob", &self.url("")).await?, "/old").await?.0, 403);
        let (signed, _) = ada.trim().rsplit_once('.').context("no JWT")?;
        let forged = format!("{signed}.{}", brief.rsplit('.').next().unwrap_or_default());
        for (token, path) in [
            (&self.token("ada", "https://other.example").await?, "/old"),
            (&ada, ""),
            (&brief, "/old"),
            (&forged, "/old"),
        ] {
            let metadata =
                format!("https://{GATEWAY}/.well-known/oauth-protected-resource/mcp/{}{path}", self.space.name);
            let expected = format!(
                r#"Bearer realm="germline", error="invalid_token", resource_metadata="{metadata}", scope="mcp""#
            );
            assert_eq!(challenge(token, path).await?, (401, expected));
        }
        let refusal = self.caller("/old", &front)?.token(&forged).tools().await.err().context("not refused")?;
        assert!(refusal.to_string().contains("Sign in at https://"), "{refusal}");
        for (origin, status) in [(format!("https://{GATEWAY}"), 200), ("https://page.example".into(), 403)] {
            assert_eq!(
                self.caller("/old", &front)?.token(&ada).with("origin", &origin).begin("ping", json!({})).await?.status,
                status
            );
        }
        Ok(())
    }

    async fn rounds_cross_gateways(&self) -> Result<()> {
        let mut pods = cluster::component("gateway").await?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let [one, other] = [0, 1].map(|index| format!("{}:8443", text(&pods[index]["status"]["podIP"])));
        assert_eq!(TestClient::at(&format!("http://{one}/mcp/a"))?.post("{}").await?.0, 426);
        let (token, ca) = (self.token("ada", &self.url("")).await?, std::fs::read_to_string(&self.cas)?);
        let (tool, asks) = ("test_streaming_elicitation", json!({"elicitation": {}}));

        let mut caller = self.caller("/old", &one)?.token(&token).stateless(asks.clone());
        let state = caller.call(tool, json!({})).await?.0["requestState"].take();
        let retry = json!({"name": tool, "requestState": state, "inputResponses": {"input-1": {"action": "decline"}}});
        let answer = ToolResult(caller.secure(&other, &ca).request("tools/call", retry).await?);
        assert_eq!(answer.json()?["user"]["action"], "decline");

        let mut caller = self.caller("/old", &one)?.token(&token).session(asks).await?;
        let mut events = caller.begin("tools/call", json!({"name": tool})).await?;
        let response = json!({"jsonrpc": "2.0", "id": events.next().await?.context("no question")?["id"], "result": {"action": "cancel"}});
        assert_eq!(caller.again().secure(&other, &ca).post(response).await?.0, 202);
        assert_eq!(ToolResult(events.all().await?[0]["result"].clone()).json()?["user"]["action"], "cancel");
        Ok(())
    }

    async fn sinks_are_reached_through_the_proxy(&self) -> Result<()> {
        let chosen = format!("https://chosen.{}", self.api.host);
        MockSink::name(&chosen[8..], self.api.address).await?;
        let code = format!("code=result = [http(url)['body'] for url in [{:?}, arguments['note']]]", self.api.url(""));
        // The command finds by itself that the gateway wants TLS.
        let output = run(
            "germline",
            &["call", &format!("{}/probe", self.space.name), "run", &code, &format!("note={chosen}")],
            "",
        )
        .await?;
        assert!(output.contains(r#"["ok", "ok"]"#), "{output}");
        for target in [&*self.api.host, &self.api.address.to_string(), PROVIDER, &self.registry.front.host] {
            assert!(self.proxy.log().contains(&format!("CONNECT {target}:443")), "{}", self.proxy.log());
        }
        let policy =
            self.space.get("apis/networking.k8s.io/v1", "networkpolicies/germline-probe.api").await?.to_string();
        assert!(policy.contains("203.0.113.211/32") && !policy.contains(&format!("{}/32", self.api.address)));
        Ok(())
    }
}
