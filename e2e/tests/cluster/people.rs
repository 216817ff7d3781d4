//! Calls by a person with a kubeconfig, and by an account that acts for one.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use germline_e2e::cluster::{self, SYSTEM, kubectl, run};
use germline_e2e::servers::{probe, with};
use germline_e2e::{TestNamespace, ToolResult, eventually, items, text, unique};
use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::{assert_has, refusal};

/// A kubeconfig's user with a client certificate from the local cluster's CA.
fn certified(name: &str, group: &str) -> Result<Value> {
    let params = |parts: &[(DnType, &str)]| {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        for (kind, value) in parts {
            params.distinguished_name.push(kind.clone(), DnValue::PrintableString((*value).try_into()?));
        }
        anyhow::Ok(params)
    };
    let authority = KeyPair::from_pem(&std::fs::read_to_string(cluster::home("cluster/pki/ca.key")?)?)?;
    let (issuer, key) = (Issuer::new(params(&[(DnType::CommonName, "kubernetes")])?, authority), KeyPair::generate()?);
    let certificate =
        params(&[(DnType::CommonName, name), (DnType::OrganizationName, group)])?.signed_by(&key, &issuer)?;
    let [certificate, key] = [certificate.pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    Ok(json!({"client-certificate-data": certificate, "client-key-data": key}))
}

/// Runs a command that has nothing but a kubeconfig with this user.
async fn run_as(user: &Value, command: &[&str], input: &str) -> Result<String> {
    let mut config: Value = serde_json::from_str(&kubectl("config view --raw --minify -o json").await?)?;
    config["users"][0]["user"] = user.clone();
    let file = cluster::home(&unique("cluster/kubeconfig-"))?;
    std::fs::write(&file, config.to_string())?;
    run("env", &[&["-u", "GERMLINE_TOKEN", &format!("KUBECONFIG={}", file.display())], command].concat(), input).await
}

fn receipt(answer: &ToolResult) -> Result<Value> {
    let signed = text(answer.meta("receipt"));
    Ok(serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).context("no receipt")?)?)?)
}

#[tokio::test]
async fn a_person_needs_only_invoke_and_is_the_same_caller_when_an_account_acts_for_them() -> Result<()> {
    let space = TestNamespace::new("people").await?;
    let (caller, portal) =
        tokio::try_join!(space.serve("probe", probe(json!({"isolation": "Caller"}))), space.account("portal"))?;
    space.kubectl("create rolebinding people --clusterrole=germline-invoker --user=ada --group=staff").await?;
    let (server, portals_name) =
        (format!("{}/probe", space.name), format!("system:serviceaccount:{}:portal", space.name));
    let count = async |user: &Value| {
        let output = run_as(user, &["germline", "call", &server, "count", "--output=json"], "").await?;
        let answer = ToolResult(serde_json::from_str(&output)?);
        anyhow::Ok((text(&receipt(&answer)?["caller"]), answer.json()?["memory"].clone()))
    };

    let ada = certified("ada", "guests")?;
    assert_eq!(count(&ada).await?, ("ada".into(), json!(1)));
    assert_eq!(count(&certified("bob", "staff")?).await?, ("bob".into(), json!(1)));
    assert_has(&refusal(count(&certified("eve", "guests")?).await), &["403", "eve", "invoke"]);
    let (token, version) = (space.kubectl("create token portal").await?, "client.authentication.k8s.io/v1");
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    let plugin =
        json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    assert_eq!(count(&json!({"token": token.trim()})).await?, (portals_name.clone(), json!(1)));
    assert_eq!(count(&json!({"exec": plugin})).await?, (portals_name.clone(), json!(2)));

    let acting = async |token: &str, user: &str| {
        caller.again().token(token).with("germline-user", user).call("count", json!({})).await
    };
    let stranger = space.account("stranger").await?;
    assert_has(&refusal(acting(&stranger, "ada").await), &["403", "impersonate", "germline-impersonator"]);
    space
        .kubectl(&format!("create rolebinding acts --clusterrole=germline-impersonator --user={portals_name}"))
        .await?;
    let answer = acting(&portal, "ada").await?;
    assert_eq!(answer.json()?["memory"], 2);
    assert_eq!([&receipt(&answer)?["caller"], &receipt(&answer)?["account"]], ["ada", &portals_name]);
    assert_has(&refusal(acting(&portal, "eve").await), &["403", "eve", "invoke"]);
    Ok(())
}

#[tokio::test]
async fn a_login_can_describe_only_its_creator() -> Result<()> {
    let eve = certified("eve", "guests")?;
    let review: Value = serde_json::from_str(&run_as(&eve, &["kubectl", "auth", "whoami", "-o=json"], "").await?)?;
    let create = async |user: Value, metadata: Value| {
        let (user, metadata) =
            (with(review["status"]["userInfo"].clone(), user), with(json!({"name": "e".repeat(64)}), metadata));
        let login = json!({"apiVersion": "germline.dev/v1alpha1", "kind": "GermlineLogin", "metadata": metadata, "spec": {"user": user}});
        let path = format!("/apis/germline.dev/v1alpha1/namespaces/{SYSTEM}/germlinelogins?dryRun=All");
        run_as(&eve, &["kubectl", "create", "--raw", &path, "-f", "-"], &login.to_string()).await
    };
    create(json!({}), json!({})).await?;
    for forged in [
        json!({"username": "ada"}),
        json!({"uid": "another"}),
        json!({"groups": ["guests", "system:authenticated", "system:masters"]}),
        json!({"groups": []}),
        json!({"extra": {"scopes": ["all"]}}),
    ] {
        assert_has(&refusal(create(forged, json!({})).await), &["must be you"]);
    }
    assert_has(&refusal(create(json!({}), json!({"finalizers": ["example.com/stay"]})).await), &["finalizers"]);
    assert_has(&refusal(run_as(&eve, &["kubectl", "get", "germlinelogins", "-n", SYSTEM], "").await), &["Forbidden"]);
    Ok(())
}

#[tokio::test]
async fn one_command_gives_a_colleague_a_server_or_some_of_its_tools() -> Result<()> {
    let space = TestNamespace::new("grant").await?;
    let spec = || probe(json!({"isolation": "Process"}));
    tokio::try_join!(space.serve("probe", spec()), space.declare("other", spec()))?;
    let server = format!("{}/probe", space.name);
    let tools = async |user: &str, route: &str| {
        let (user, list) = (certified(user, "guests")?, json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}));
        let config = run_as(&user, &["germline", "connect", route, "--print-config", "claude-desktop"], "").await?;
        let config: Value = serde_json::from_str(&config)?;
        let entry = config["mcpServers"].as_object().and_then(|all| all.values().next()).context("no server")?;
        let words = Vec::from_iter([&entry["command"]].into_iter().chain(items(&entry["args"])).map(text));
        let listed: Value = serde_json::from_str(
            &run_as(&user, &Vec::from_iter(words.iter().map(String::as_str)), &list.to_string()).await?,
        )?;
        anyhow::ensure!(listed["error"].is_null(), "{listed}");
        Ok(Vec::from_iter(items(&listed["result"]["tools"]).iter().map(|tool| text(&tool["name"]))))
    };
    assert_has(&refusal(tools("eve", &server).await), &["403", "germline grant"]);
    // The administrator has only the namespace's own roles.
    for role in ["germline-view", "germline-invoker"] {
        space.kubectl(&format!("create rolebinding {role} --clusterrole={role} --user=boss")).await?;
    }
    space.kubectl("create role rbac --verb=get,create,patch,delete --resource=roles,rolebindings").await?;
    space.kubectl("create rolebinding rbac --role=rbac --user=boss").await?;
    let boss = certified("boss", "guests")?;
    run_as(&boss, &["germline", "grant", &server, "--user", "ada"], "").await?;
    let misspelt = format!("germline grant {server} --user bob --tool cuont,run,nur 2>&1");
    assert_has(&run_as(&boss, &["sh", "-c", &misspelt], "").await?, &["warning", "does not have cuont, nur;"]);
    run_as(&boss, &["germline", "grant", &server, "--user", "bob", "--tool", "count"], "").await?;

    assert!(tools("ada", &server).await?.contains(&"run".into()));
    assert_eq!([tools("bob", &server).await?, tools("bob", &space.name).await?], [["count"], ["probe_count"]]);
    assert_has(&refusal(tools("ada", &format!("{}/other", space.name)).await), &["403"]);
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "run", "arguments": {"code": "http('https://refused.example/a-path')"}}});
    let calls = async |user: &str| {
        run_as(&certified(user, "guests")?, &["germline", "connect", &server], &call.to_string()).await
    };
    assert_has(&calls("bob").await?, &["Unknown tool"]);
    assert_has(&calls("ada").await?, &["germline.dev/receipt"]);
    let is_adas = |line: &&str| line.contains(&server) && line.contains(r#""caller":"ada""#);
    let line =
        eventually(async || cluster::logs().await?.lines().find(is_adas).map(String::from).context("no audit line"))
            .await?;
    assert!(line.contains("refused.example") && !line.contains("a-path"), "{line}");

    run_as(&boss, &["germline", "grant", &server, "--user", "bob", "--revoke"], "").await?;
    assert_eq!(space.kubectl("get roles,rolebindings -l germline.dev/grant -o name").await?.lines().count(), 2);
    Ok(())
}
