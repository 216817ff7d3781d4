//! Checks each revision of a server against the namespace's GermlinePolicies, other servers' claims and the required
//! image signatures.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineToolSpec, ImageStatus, labels};
use germline_protocol::fault::Fault;
use germline_protocol::node::{GermlinePhase, Report};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::Instant;

use crate::admission::claim_sharing::DeniedClaims;
use crate::admission::image::{AdmissionVerdict, ImageVerifier, digest_of};
use crate::admission::policy::NamespacePolicies;
use crate::pod_info::{exact_image, label, spec_of};

/// How long the calls of a denied germline get to finish. `spec.timeout` is not used, because the spec's author chose
/// it.
const GRACE_PERIOD: Duration = Duration::from_secs(20);

pub struct RevisionChecker {
    images: ImageVerifier,
    /// By the UID of a germline's pod, for as long as that or any of its copies' pods exists.
    germlines: BTreeMap<String, CheckedGermline>,
}

struct CheckedGermline {
    spec: GermlineToolSpec,
    spec_digest: String,
    /// The digest of the catalog that it first started with.
    first_catalog: Option<String>,
    denied_since: Option<Instant>,
}

/// The result of the checks. Germlines are identified by the UID of their pod.
#[derive(Default)]
pub struct Admission {
    /// Whether the current spec may run.
    pub verdict: AdmissionVerdict,
    /// The current spec's image by digest, once that is known.
    pub image: Option<String>,
    /// For `status.images`.
    pub images: Vec<ImageStatus>,
    /// The germlines that may take no more calls.
    pub denied: BTreeSet<String>,
    /// The denied germlines whose grace period is over.
    pub overdue: BTreeSet<String>,
    /// The digest of the only catalog that each germline may serve.
    pub pinned_catalogs: BTreeMap<String, String>,
}

impl RevisionChecker {
    pub fn new(images: ImageVerifier) -> Self {
        Self { images, germlines: BTreeMap::new() }
    }

    /// Records the spec, the image and the first catalog of each germline.
    pub fn observe(&mut self, pods: &[Arc<Pod>], reports: &BTreeMap<String, Arc<Report>>) {
        let uids: BTreeSet<_> =
            pods.iter().flat_map(|pod| pod.annotations().get(labels::PARENT).or(pod.metadata.uid.as_ref())).collect();
        self.germlines.retain(|uid, _| uids.contains(uid));
        for (pod, (uid, spec)) in pods.iter().filter_map(|pod| Some((pod, pod.uid().zip(spec_of(pod))?))) {
            exact_image(pod).into_iter().for_each(|image| self.images.observe(&spec, image));
            let catalog = reports.values().find_map(|report| match &report.germlines.get(&uid)?.phase {
                GermlinePhase::Up(started) => started.catalog_digest.clone(),
                _ => None,
            });
            let germline = self.germlines.entry(uid).or_insert_with(|| CheckedGermline {
                spec_digest: spec.digest(),
                spec,
                first_catalog: None,
                denied_since: None,
            });
            germline.first_catalog = germline.first_catalog.take().or(catalog);
        }
    }

    /// `spec` is the current spec, and `revision` is its revision.
    pub fn decide(
        &mut self,
        spec: &GermlineToolSpec,
        revision: &str,
        pods: &[Arc<Pod>],
        policies: &NamespacePolicies,
        denied_claims: &DeniedClaims,
    ) -> Admission {
        // Each revision is checked by its own spec, so that a harmless edit cannot keep a denied revision running.
        let current = spec.digest();
        let specs = self.germlines.values().map(|germline| (germline.spec_digest.clone(), &germline.spec));
        let specs: BTreeMap<_, _> = specs.chain([(current.clone(), spec)]).collect();
        self.images.retain(&specs.keys().cloned().collect());
        let denial = |spec: &GermlineToolSpec| {
            policies.denial(spec, &spec.policy("").unwrap_or_default()).or_else(|| denied_claims.denial(spec))
        };
        let mut check = |spec: &GermlineToolSpec| match denial(spec) {
            Some(denial) => AdmissionVerdict::Refused(denial),
            None => self.images.verify(spec, policies),
        };
        let mut verdicts: BTreeMap<_, _> = specs.into_iter().map(|(digest, spec)| (digest, check(spec))).collect();

        let image = self.images.of(spec).map(Into::into);
        let mut admission = Admission { image, images: self.images.status(), ..Admission::default() };
        for (uid, germline) in &mut self.germlines {
            let pod = pods.iter().find(|pod| pod.metadata.uid.as_ref() == Some(uid));
            let images = pod.and_then(|pod| exact_image(pod)).zip(self.images.of(&germline.spec));
            // A revision is a short digest, so an author can find another spec with the current revision.
            let is_collision =
                germline.spec_digest != current && pod.is_some_and(|pod| label(pod, labels::REVISION) == revision);
            let is_denied = matches!(verdicts[&germline.spec_digest], AdmissionVerdict::Refused(_))
                || images.is_some_and(|(own, resolved)| digest_of(own) != digest_of(resolved))
                || is_collision;
            germline.denied_since = is_denied.then(|| germline.denied_since.unwrap_or_else(Instant::now));
            admission.denied.extend(is_denied.then(|| uid.clone()));
            admission
                .overdue
                .extend(germline.denied_since.filter(|since| since.elapsed() > GRACE_PERIOD).map(|_| uid.clone()));
            // A germline from before `catalogDigest` was set must not restart with a catalog that nobody has seen.
            let pin = germline.spec.pin().or(germline.first_catalog.clone().filter(|_| spec.catalog_digest.is_some()));
            admission.pinned_catalogs.extend(pin.map(|pin| (uid.clone(), pin)));
        }
        Admission { verdict: verdicts.remove(&current).expect("the current spec was checked"), ..admission }
    }
}

impl Admission {
    pub fn refusal(&self) -> Option<&Fault> {
        match &self.verdict {
            AdmissionVerdict::Refused(fault) => Some(fault),
            AdmissionVerdict::Admitted | AdmissionVerdict::Pending => None,
        }
    }
}
