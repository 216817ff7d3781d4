//! The local cluster's image registry, and cosign.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use germline_protocol::sha256;
use serde_json::{Value, json};

use crate::cluster::{self, run};
use crate::http_client::{connect, exchange};
use crate::{items, servers, text, unique};

pub const HOST: &str = "registry.example:5000";
const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// The status and the body of a request to the registry's API.
pub async fn request(method: &str, path: &str, kind: &str, body: String) -> Result<(u16, String)> {
    let uri = format!("http://{HOST}").parse()?;
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
    let accept =
        format!("{MANIFEST}, application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json");
    exchange(&mut connect(&uri).await?, &uri, request.header("accept", accept), body).await
}

async fn call(method: &str, path: &str, kind: &str, body: String) -> Result<String> {
    let (status, body) = request(method, &format!("/v2/{path}"), kind, body).await?;
    ensure!(status < 300, "{method} {path}: {status} {body}");
    Ok(body)
}

pub async fn get(path: &str) -> Result<String> {
    call("GET", path, "", String::new()).await
}

/// The manifest of the servers' image, which is pushed at its first use.
async fn base() -> Result<Value> {
    let lock = std::fs::File::open(cluster::home("cluster/registry.yaml")?)?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    let socket = cluster::home("cluster/node1/run/containerd.sock")?.display().to_string();
    let push = ["--address", &socket, "--namespace", "k8s.io", "images", "push", "--plain-http"];
    run("ctr", &[&push[..], &[&format!("{HOST}/base:1"), servers::IMAGE]].concat(), "").await?;
    Ok(serde_json::from_str(&get("base/manifests/1").await?)?)
}

/// Pushes the servers' image under a tag, as a new image with one more variable, and gives `HOST/REPOSITORY@DIGEST`.
pub async fn push(repository: &str, tag: &str, variable: &str) -> Result<String> {
    let mut manifest = base().await?;
    for layer in items(&manifest["layers"]) {
        let mount = format!("{repository}/blobs/uploads/?from=base&mount={}", text(&layer["digest"]));
        call("POST", &mount, "", String::new()).await?;
    }
    let mut config: Value =
        serde_json::from_str(&get(&format!("base/blobs/{}", text(&manifest["config"]["digest"]))).await?)?;
    config["config"]["Env"].as_array_mut().context("no Env")?.extend([variable.into(), unique("BUILD=").into()]);
    let config = config.to_string();
    (manifest["config"]["digest"], manifest["config"]["size"]) =
        (upload(repository, config.clone()).await?.into(), config.len().into());
    let digest = sha256(manifest.to_string());
    call("PUT", &format!("{repository}/manifests/{tag}"), MANIFEST, manifest.to_string()).await?;
    Ok(format!("{HOST}/{repository}@sha256:{digest}"))
}

async fn upload(repository: &str, blob: String) -> Result<String> {
    let (uri, digest) = (format!("http://{HOST}").parse()?, format!("sha256:{}", sha256(&blob)));
    let begin = http::Request::post(format!("/v2/{repository}/blobs/uploads/")).header("host", HOST).body("".into())?;
    let begun = connect(&uri).await?.send_request(begin).await?;
    let (_, place) = begun.headers()["location"].to_str()?.split_once("/v2/").context("no location")?;
    call("PUT", &format!("{place}&digest={digest}"), "application/octet-stream", blob).await.map(|_| digest)
}

/// Gives one tag the manifest of another.
pub async fn copy(repository: &str, from: &str, to: &str) -> Result<()> {
    let manifest = get(&format!("{repository}/manifests/{from}")).await?;
    let kind = text(&serde_json::from_str::<Value>(&manifest)?["mediaType"]);
    call("PUT", &format!("{repository}/manifests/{to}"), &kind, manifest).await.map(drop)
}

#[derive(Clone, Copy, Debug)]
pub enum SignatureFormat {
    Simple,
    Bundle,
}

/// A key pair of cosign's.
pub struct Cosign {
    folder: PathBuf,
}

impl Cosign {
    pub async fn generate() -> Result<Self> {
        let this = Self::empty()?;
        this.run(&["generate-key-pair"]).await.map(|_| this)
    }

    pub async fn rsa() -> Result<Self> {
        let (this, generate) = (
            Self::empty()?,
            "console.log(crypto.generateKeyPairSync('rsa', {modulusLength: 2048}).privateKey.export({type: 'pkcs1', format: 'pem'}))",
        );
        std::fs::write(this.folder.join("rsa.pem"), run(&cluster::tool("node")?, &["-e", generate], "").await?)?;
        this.run(&["import-key-pair", "--key", "rsa.pem", "--output-key-prefix", "cosign"]).await.map(|_| this)
    }

    fn empty() -> Result<Self> {
        let folder = cluster::home(&unique("cluster/cosign-"))?;
        std::fs::create_dir(&folder)?;
        Ok(Self { folder })
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        let (folder, cosign) = (self.folder.display().to_string(), cluster::tool("cosign")?);
        run(
            "env",
            &[&["--chdir", &folder, &format!("HOME={folder}"), "COSIGN_PASSWORD=", &cosign], arguments].concat(),
            "",
        )
        .await
    }

    async fn offline(&self, command: &[&str], format: SignatureFormat, image: &str) -> Result<()> {
        let format = format!("--new-bundle-format={}", matches!(format, SignatureFormat::Bundle));
        let flags =
            ["--yes", "--key=cosign.key", "--tlog-upload=false", "--use-signing-config=false", "--allow-http-registry"];
        self.run(&[command, &flags, &[&format, image]].concat()).await.map(drop)
    }

    pub async fn sign(&self, format: SignatureFormat, image: &str) -> Result<()> {
        self.offline(&["sign"], format, image).await
    }

    /// Signs a statement about the image that is no approval of it.
    pub async fn attest(&self, image: &str) -> Result<()> {
        std::fs::write(self.folder.join("finding.json"), r#"{"malware": true}"#)?;
        self.offline(
            &["attest", "--predicate=finding.json", "--type=https://scanner.example/v1"],
            SignatureFormat::Bundle,
            image,
        )
        .await
    }

    /// Cosign's own check of a signature in the simple format.
    pub async fn verify(&self, image: &str) -> Result<()> {
        let flags =
            ["--key=cosign.pub", "--insecure-ignore-tlog", "--new-bundle-format=false", "--allow-http-registry"];
        self.run(&[&["verify"], &flags[..], &[image]].concat()).await.map(drop)
    }

    /// An entry of `signers`.
    pub fn signer(&self) -> Result<Value> {
        Ok(json!({"publicKey": std::fs::read_to_string(self.folder.join("cosign.pub"))?}))
    }
}
