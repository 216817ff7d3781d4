//! Which image each revision of a server runs, and whether it has the signatures that it needs.
//!
//! A tag is resolved once: by the registry if a signature is needed, so that no pod gets an image that has not been
//! verified, and otherwise by the kubelet of the first germline. The status keeps the result.

mod cosign;
mod reference;
mod registry;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use germline_api::{GermlineToolSpec, ImageStatus};
use germline_protocol::fault::{Fault, Reason};
use tokio::sync::{Notify, oneshot};

use self::cosign::Key;
pub use self::reference::Reference;
use self::reference::is_digest;
use self::registry::Repository;
use crate::Context;
use crate::ceiling::Ceiling;

/// Also how long a running server that has just come to need a signature can go on without one.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MANIFEST_BYTES: usize = 4 << 20;
/// The pause before a second look. It doubles, up to 32 times this.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub enum Verdict {
    #[default]
    Admitted,
    /// The first look at the registry for one of the keys has not ended.
    Pending,
    Refused(Fault),
}

/// Both maps are by the digest of a spec.
#[derive(Default)]
pub struct Images {
    resolved: BTreeMap<String, ImageStatus>,
    checks: BTreeMap<String, Check>,
}

#[derive(Default)]
struct Check {
    running: Option<oneshot::Receiver<Finding>>,
    /// The ids of the keys that have been looked for.
    tried: BTreeSet<String>,
    /// What the last look found amiss, and when the next may begin.
    failure: Option<(String, Instant)>,
    failures: u32,
    /// What the tag stood for, and who had signed that. It is not yet kept, since it may be refused.
    found: Option<ImageStatus>,
}

struct Finding {
    keys: Vec<String>,
    found: io::Result<ImageStatus>,
}

impl Images {
    pub fn new(kept: &[ImageStatus]) -> Self {
        Self { resolved: kept.iter().map(|one| (one.spec.clone(), one.clone())).collect(), checks: BTreeMap::new() }
    }

    pub fn status(&self) -> Vec<ImageStatus> {
        self.resolved.values().cloned().collect()
    }

    /// Forgets all other specs.
    pub fn retain(&mut self, specs: &BTreeSet<String>) {
        self.resolved.retain(|spec, _| specs.contains(spec));
        self.checks.retain(|spec, _| specs.contains(spec));
    }

    pub fn of(&self, spec: &GermlineToolSpec) -> Option<&str> {
        self.resolved.get(&spec.digest()).map(|resolved| &*resolved.image)
    }

    /// Notes what a germline's pod runs, if it is the first to say.
    pub fn observe(&mut self, spec: &GermlineToolSpec, image: &str) {
        let first = |spec: &String| ImageStatus { spec: spec.clone(), image: image.into(), signers: Vec::new() };
        self.resolved.entry(spec.digest()).or_insert_with_key(first);
    }

    /// Asks the registry in the background if that is needed, and has `waker` woken when it has answered.
    pub fn judge(
        &mut self,
        spec: &GermlineToolSpec,
        ceiling: &Ceiling,
        context: &Arc<Context>,
        waker: &Arc<Notify>,
    ) -> Verdict {
        let demands = match demands(spec, ceiling) {
            Ok(demands) if demands.is_empty() => return Verdict::Admitted,
            Ok(demands) => demands,
            Err(fault) => return Verdict::Refused(fault),
        };
        let id = spec.digest();
        let (check, mut resolved) = (self.checks.entry(id.clone()).or_default(), self.resolved.get_mut(&id));
        check.collect(resolved.as_deref_mut());

        let known = resolved.as_deref().or(check.found.as_ref());
        let is_met = |keys: &[Key]| known.is_some_and(|known| keys.iter().any(|key| known.signers.contains(&key.id)));
        let unmet: Vec<_> = demands.iter().filter(|(_, keys)| !is_met(keys)).collect();
        if unmet.is_empty() {
            if let Some(found) = check.found.take() {
                self.resolved.entry(id).or_insert(found);
            }
            return Verdict::Admitted;
        }

        let was_tried = |keys: &[Key]| keys.iter().all(|key| check.tried.contains(&key.id));
        let (failed, is_new) =
            (unmet.iter().find(|(_, keys)| was_tried(keys)), unmet.iter().any(|(_, keys)| !was_tried(keys)));
        if check.running.is_none() && (is_new || check.failure.as_ref().is_none_or(|(_, next)| *next <= Instant::now()))
        {
            let (resolved, keys) =
                (resolved.map(|resolved| resolved.image.clone()), demands.iter().flat_map(|(_, keys)| keys.clone()));
            check.running = Some(look(context.clone(), waker.clone(), spec, resolved, keys.collect()));
        }
        failed.map_or(Verdict::Pending, |(who, _)| {
            let why = check.failure.as_ref().map_or("", |(why, _)| why);
            Verdict::Refused(Fault::new(
                Reason::ImageUnsigned,
                format!("{who} needs a signature by one of its keys, and {why}"),
            ))
        })
    }
}

impl Check {
    /// Takes in the finding of a look that has ended.
    fn collect(&mut self, resolved: Option<&mut ImageStatus>) {
        let Some(ended) = self.running.as_mut().and_then(FutureExt::now_or_never) else { return };
        self.running = None;
        let Ok(Finding { keys, found }) = ended else { return };
        let why = match (found, resolved) {
            // A pod has since shown that the tag stood for something else.
            (Ok(found), Some(resolved)) if digest_of(&found.image) != digest_of(&resolved.image) => return,
            (Ok(found), resolved) => {
                let why = format!("{} has none", found.image);
                match resolved {
                    Some(resolved) => resolved.signers = found.signers,
                    None => self.found = Some(found),
                }
                why
            }
            (Err(error), _) => format!("the registry cannot be read: {}", germline_protocol::causes(&error)),
        };
        self.tried.extend(keys);
        self.failure = Some((why, Instant::now() + RETRY * (1 << self.failures.min(5))));
        self.failures += 1;
    }
}

/// Each list of keys of which one must have signed, with who asks for that.
fn demands(spec: &GermlineToolSpec, ceiling: &Ceiling) -> Result<Vec<(String, Vec<Key>)>, Fault> {
    let own = Some(("spec.signers".into(), &spec.signers[..])).filter(|_| !spec.signers.is_empty());
    let parse = |(who, signers): (String, &[germline_api::ImageSigner])| {
        let keys: Option<Vec<_>> = signers.iter().map(|signer| Key::from_pem(&signer.public_key)).collect();
        match keys {
            Some(keys) if keys.is_empty() => Err(Fault::new(Reason::PolicyDenied, format!("{who} allows no signer"))),
            Some(keys) => Ok((who, keys)),
            None => Err(Fault::new(
                Reason::ImageUnsigned,
                format!("a publicKey of {who} is not an ECDSA P-256 or RSA key in PEM"),
            )),
        }
    };
    ceiling.signers().chain(own).map(parse).collect()
}

pub fn digest_of(image: &str) -> &str {
    image.rsplit('@').next().unwrap_or_default()
}

fn look(
    context: Arc<Context>,
    waker: Arc<Notify>,
    spec: &GermlineToolSpec,
    resolved: Option<String>,
    keys: Vec<Key>,
) -> oneshot::Receiver<Finding> {
    let (image, spec, (tell, finding)) = (spec.image.clone(), spec.digest(), oneshot::channel());
    tokio::spawn(async move {
        let (deadline, mut found) = (Instant::now() + TIMEOUT, Err(io::ErrorKind::TimedOut.into()));
        while let Ok(ended) =
            tokio::time::timeout_at(deadline.into(), read(&context, &image, resolved.as_deref(), &keys)).await
        {
            found = ended.map(|(image, signers)| ImageStatus { spec: spec.clone(), image, signers });
            // One failed request must not stop a server that runs.
            if found.is_ok() || resolved.is_none() || Instant::now() + RETRY > deadline {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        let _ = tell.send(Finding { keys: keys.into_iter().map(|key| key.id).collect(), found });
        waker.notify_one();
    });
    finding
}

/// The image by its digest, and the ids of the keys that have signed it. Signatures are looked for in the spec's
/// repository, under whatever name a kubelet knows the image.
async fn read(
    context: &Context,
    image: &str,
    resolved: Option<&str>,
    keys: &[Key],
) -> io::Result<(String, Vec<String>)> {
    let mut image = Reference::parse(image).map_err(io::Error::other)?;
    image.digest = resolved.map(|resolved| digest_of(resolved).into()).or(image.digest);
    if !image.digest.as_deref().is_none_or(is_digest) {
        return Err(io::Error::other("the image that runs has no SHA-256 digest"));
    }
    let mut repository = Repository::new(context, &image);
    let missing = || io::Error::other(format!("{}/{} has no {}", image.host, image.repository, image.version()));
    let manifest = repository.get("manifests", image.version(), MAX_MANIFEST_BYTES).await?.ok_or_else(missing)?;
    let digest = format!("sha256:{}", germline_protocol::sha256(manifest));
    Ok((image.at(&digest), cosign::signers(&mut repository, &digest, keys).await?.into_iter().collect()))
}
