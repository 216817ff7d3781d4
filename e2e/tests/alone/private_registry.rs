//! A front for the cluster's registry that behaves as hosted ones do: HTTPS, a password, tokens, the referrers route,
//! and blobs that are elsewhere.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use germline_e2e::registry::{self, Cosign, SignatureFormat};
use germline_e2e::servers::probe;
use germline_e2e::{MockSink, Reply, TestNamespace, eventually, holds, items, text};
use serde_json::{Value, json};

const HOST: &str = "images.corp.example";
/// `robot:letmein`.
const LOGIN: &str = "Basic cm9ib3Q6bGV0bWVpbg==";
/// The words for `kubectl create` that make the Secret `registries`.
pub const SECRET: &str = "secret docker-registry registries --docker-server=https://images.corp.example/v2/ --docker-username=robot --docker-password=letmein";

pub struct PrivateRegistry {
    pub front: MockSink,
    cosign: Cosign,
    digest: String,
}

impl PrivateRegistry {
    pub async fn start(space: &TestNamespace) -> Result<Self> {
        let (image, cosign) = tokio::try_join!(registry::push("private", "1", "A=1"), Cosign::generate())?;
        cosign.sign(SignatureFormat::Bundle, &image).await?;
        let digest = image.split_once('@').context("no digest")?.1.to_owned();
        let get = async |path: &str| registry::get(&format!("private/{path}")).await;
        let index = get(&format!("manifests/{}", digest.replace(':', "-"))).await?;
        let manifest = format!("manifests/{}", text(&serde_json::from_str::<Value>(&index)?["manifests"][0]["digest"]));
        let blob =
            format!("blobs/{}", text(&serde_json::from_str::<Value>(&get(&manifest).await?)?["layers"][0]["digest"]));
        let mut files = BTreeMap::from([(format!("referrers/{digest}"), index)]);
        for path in ["manifests/1".into(), manifest, blob] {
            files.insert(path.clone(), get(&path).await?);
        }

        let storage = format!("storage.{HOST}");
        let front = MockSink::start(space, HOST, move |request| {
            let (path, login) = (request.target.trim_start_matches("/v2/private/"), request.header("authorization"));
            let file = || files.get(path).map_or(Reply::new("").status(404), |file| Reply::new(file.clone()));
            match login {
                "" if request.header("host").starts_with("storage.") => file(),
                LOGIN if path == "/token?service=images&scope=repository%3Aprivate%3Apull" => {
                    Reply::json(json!({"token": "pull"}))
                }
                "Bearer pull" if request.header("host") != HOST => Reply::new("").status(400),
                "Bearer pull" if path.starts_with("blobs/") => {
                    Reply::new("").status(307).header("location", &format!("https://storage.{HOST}{}", request.target))
                }
                "Bearer pull" => file(),
                _ => Reply::new("")
                    .status(401)
                    .header("www-authenticate", &format!(r#"Bearer realm="https://{HOST}/token",service="images""#)),
            }
        })
        .await?;
        MockSink::name(&storage, front.address).await?;
        Ok(Self { front, cosign, digest })
    }

    /// The nodes cannot pull from the front, so this ends with the verification.
    pub async fn check(&self, space: &TestNamespace) -> Result<()> {
        space
            .declare(
                "private",
                probe(json!({"image": format!("{HOST}/private:1"), "signers": [self.cosign.signer()?]})),
            )
            .await?;
        eventually(async || {
            let status = space.status("private").await?;
            let (image, signers) = (&status["images"][0]["image"], items(&status["images"][0]["signers"]));
            holds!(*image == format!("{HOST}/private@{}", self.digest) && signers.len() == 1, "{status:#}")
        })
        .await
    }
}
