//! Images that real cosign has signed, in a real registry.

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, name};
use germline_e2e::registry::{self, Cosign, HOST, SignatureFormat};
use germline_e2e::servers::probe;
use germline_e2e::{CopyMode, TestNamespace, eventually, holds, items, text};
use serde_json::{Value, json};

use crate::assert_has;

/// The tag under which cosign keeps an image's signatures.
fn tag(image: &str, format: SignatureFormat) -> Result<String> {
    let digest = image.split_once('@').context("no digest")?.1.replace(':', "-");
    Ok(digest + if matches!(format, SignatureFormat::Simple) { ".sig" } else { "" })
}

async fn only_a_signature_of_this_image_by_a_named_key_lets_it_run(
    format: SignatureFormat,
    trusted: Cosign,
) -> Result<()> {
    let (space, other) = (TestNamespace::of(CopyMode::PROCESS_FORK, "signed").await?, Cosign::generate().await?);
    let (repository, version) = (&space.name, "result = os.environ['VERSION']");
    let (good, bad) =
        (registry::push(repository, "good", "VERSION=1").await?, registry::push(repository, "bad", "VERSION=2").await?);
    tokio::try_join!(trusted.sign(format, &good), async {
        other.sign(format, &bad).await.and(trusted.attest(&bad).await)
    })?;
    // It is the good image's signature that is filed under this one.
    let moved = registry::push(repository, "moved", "VERSION=3").await?;
    registry::copy(repository, &tag(&good, format)?, &tag(&moved, format)?).await?;

    // As Windows would save it, and indented.
    let signer =
        json!({"publicKey": format!("\u{feff}{}", text(&trusted.signer()?["publicKey"]).replace('\n', "\r\n  "))});
    let spec = |tag: &str| probe(json!({"image": format!("{HOST}/{repository}:{tag}"), "signers": [signer]}));
    let mut caller = space.serve("probe", spec("good")).await?;
    let germline = space.pods("probe", "germline").await?.remove(0);
    assert_eq!(germline["spec"]["containers"][0]["image"], good);
    for (tag, why) in [
        ("bad", format!("{bad} has none")),
        ("moved", format!("{moved} has none")),
        ("missing", "has no missing".into()),
    ] {
        space.declare("probe", spec(tag)).await?;
        assert_has(
            &space.stalled("probe", "ImageUnsigned", &why).await?,
            &["the previous revision still serves", "spec.signers"],
        );
        let germlines: Vec<_> = space.pods("probe", "germline").await?.iter().map(name).collect();
        assert_eq!((caller.run(version).await?.json()?, germlines), (json!("1"), vec![name(&germline)]));
    }

    // The control: once it is signed, the same spec runs, with no edit.
    space.declare("probe", spec("bad")).await?;
    space.stalled("probe", "ImageUnsigned", &bad).await?;
    trusted.sign(format, &bad).await?;
    space.condition("probe", "Ready", "Serving").await?;
    assert_eq!(caller.run(version).await?.json()?, "2");
    Ok(())
}

#[tokio::test]
async fn the_simple_signing_format_is_verified_here_with_an_rsa_key() -> Result<()> {
    only_a_signature_of_this_image_by_a_named_key_lets_it_run(SignatureFormat::Simple, Cosign::rsa().await?).await
}

#[tokio::test]
async fn the_bundle_format_is_verified() -> Result<()> {
    only_a_signature_of_this_image_by_a_named_key_lets_it_run(SignatureFormat::Bundle, Cosign::generate().await?).await
}

#[tokio::test]
async fn a_policy_that_comes_to_name_signers_stops_only_what_they_have_not_signed() -> Result<()> {
    let (space, company, tenant) = (
        TestNamespace::of(CopyMode::PROCESS_FORK, "signers").await?,
        Cosign::generate().await?,
        Cosign::generate().await?,
    );
    let (signed, own) =
        (registry::push(&space.name, "signed", "A=1").await?, registry::push(&space.name, "own", "A=2").await?);
    tokio::try_join!(company.sign(SignatureFormat::Simple, &signed), tenant.sign(SignatureFormat::Simple, &own))?;
    let spec = |tag: &str, signers: Value| {
        probe(json!({"image": format!("{HOST}/{}:{tag}", space.name), "signers": signers, "timeout": "2m"}))
    };
    let (mut kept, mut stopped) = tokio::try_join!(
        space.serve("signed", spec("signed", json!([]))),
        space.serve("own", spec("own", json!([tenant.signer()?])))
    )?;
    let pod = kept.run("result = 1").await?.pod();
    assert_eq!(stopped.run("result = 1").await?.outcome(), "ok");

    // What counts is the image that runs, and not what its tag has become.
    registry::copy(&space.name, "signed", "own").await?;
    let mut lingering = stopped.again();
    let lingering = tokio::spawn(async move { lingering.run("time.sleep(3600)").await });
    eventually(async || holds!(space.status("own").await?["pools"][0]["busy"] == 1)).await?;
    space.policy(json!({"signers": [company.signer()?]})).await?;
    assert_has(&space.stalled("own", "ImageUnsigned", &format!("{own} has none")).await?, &["the GermlinePolicy"]);
    assert_eq!(stopped.run("result = 1").await?.outcome(), "refused");
    eventually(async || holds!(items(&space.status("signed").await?["images"][0]["signers"]).len() == 1)).await?;
    assert_eq!(kept.run("result = 1").await?.pod(), pod);

    // The controller does not dial a node for a tenant.
    let node = text(&cluster::component("node").await?[0]["status"]["hostIP"]);
    space.declare("node", probe(json!({"image": format!("{node}:10250/image")}))).await?;
    space.stalled("node", "ImageUnsigned", "is a node's address").await?;
    // A call that never returns is ended before its own timeout.
    assert_eq!(lingering.await??.outcome(), "failed");
    Ok(())
}
