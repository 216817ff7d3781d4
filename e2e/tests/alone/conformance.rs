//! The official conformance suite, which allows a call as little as half a second.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, variable};
use germline_e2e::servers::conformant;
use germline_e2e::{TestNamespace, items, text};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

/// A copy serves one call, so none is there to report that a resource has changed.
const RULED_OUT: [&str; 2] = ["resources-subscribe", "resources-unsubscribe"];

/// The suite sends no token and wants a loopback URL. This forwards a port, and adds the token.
async fn forward(listener: TcpListener) -> Result<()> {
    let pass = async |mut request: http::Request<Incoming>| {
        request.headers_mut().insert("authorization", format!("Bearer {}", variable("GERMLINE_TOKEN")?).parse()?);
        let stream = TcpStream::connect((variable("GERMLINE_URL")?.trim_start_matches("http://"), 80)).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        anyhow::Ok(sender.send_request(request).await?)
    };
    loop {
        let stream = TokioIo::new(listener.accept().await?.0);
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(stream, hyper::service::service_fn(pass)),
        );
    }
}

/// The required scenarios that have a check which fails or warns.
async fn shortfalls(era: &str, revision: &str) -> Result<BTreeSet<String>> {
    let (space, listener) = (TestNamespace::new("conformance").await?, TcpListener::bind("127.0.0.1:0").await?);
    // Calls that the suite leaves waiting for an answer hold their copies.
    space.serve(era, conformant(era, json!({"pool": {"warm": 4, "max": 32}}))).await?;
    space.warm(era, 4).await?;
    let (url, results) = (
        format!("http://{}/mcp/{}/{era}", listener.local_addr()?, space.name),
        cluster::home(&format!("cluster/{}", space.name))?,
    );
    tokio::spawn(forward(listener));
    let arguments = ["server", "--url", &url, "--requirements", revision, "--output-dir", &results.to_string_lossy()];
    let ran = cluster::client("node_modules/.bin/conformance", &arguments).await;

    let requirements = cluster::home(&format!(
        "cache/client/node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml"
    ))?;
    let requirements: Value = serde_saphyr::from_str(&std::fs::read_to_string(requirements)?)?;
    let folders: Vec<_> = std::fs::read_dir(&results).with_context(|| format!("{ran:?}"))?.flatten().collect();
    let mut short = BTreeSet::new();
    assert!(items(&requirements["server"]).len() >= 30);
    for scenario in items(&requirements["server"]).iter().map(text) {
        // Its name is followed by the time.
        let own = folders
            .iter()
            .find(|folder| folder.file_name().to_string_lossy().starts_with(&format!("server-{scenario}-20")));
        let checks: Value =
            serde_json::from_slice(&std::fs::read(own.context(scenario.clone())?.path().join("checks.json"))?)?;
        assert!(!items(&checks).is_empty(), "{scenario}");
        for check in items(&checks).iter().filter(|check| check["status"] == "FAILURE" || check["status"] == "WARNING")
        {
            println!("{scenario}: {}", check["errorMessage"]);
            short.insert(scenario.clone());
        }
    }
    Ok(short)
}

#[tokio::test]
async fn every_required_scenario_of_2026_07_28_passes() -> Result<()> {
    assert_eq!(shortfalls("new", "2026-07-28").await?, BTreeSet::new());
    Ok(())
}

#[tokio::test]
async fn every_required_scenario_of_2025_11_25_passes_but_those_that_single_use_rules_out() -> Result<()> {
    assert_eq!(shortfalls("old", "2025-11-25").await?, RULED_OUT.map(String::from).into());
    Ok(())
}
