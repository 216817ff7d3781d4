//! Which of a server's revisions may run: each is held against the ceiling and other servers' claims, and its image
//! against the signers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_api::{GermlineTool, GermlineToolSpec, ImageStatus, labels};
use germline_protocol::fault::Fault;
use germline_protocol::node::{GermlinePhase, Report};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::sync::Notify;

use crate::ceiling::Ceiling;
use crate::image::{Images, Verdict, digest_of};
use crate::tenancy::Withheld;
use crate::{Context, pods};

/// How long the calls of a germline that is barred get to finish. Its author chose their own timeout.
const GRACE: Duration = Duration::from_secs(20);

pub struct Approver {
    images: Images,
    /// By the UID of a germline's pod, for as long as that or any of its copies' pods exists.
    germlines: BTreeMap<String, Known>,
}

struct Known {
    spec: GermlineToolSpec,
    /// Its spec's.
    digest: String,
    /// That of the catalog with which it first came up.
    catalog: Option<String>,
    barred_since: Option<Instant>,
}

/// The sets and the map are by the UID of a germline's pod.
#[derive(Default)]
pub struct Approval {
    /// Of the present spec.
    pub verdict: Verdict,
    /// What its image has been resolved to.
    pub image: Option<String>,
    /// Those that may take no more calls.
    pub barred: BTreeSet<String>,
    /// Those of them whose calls must end now.
    pub overdue: BTreeSet<String>,
    /// The only catalog with which each may serve.
    pub pins: BTreeMap<String, String>,
}

impl Approver {
    pub fn new(images: &[ImageStatus]) -> Self {
        Self { images: Images::new(images), germlines: BTreeMap::new() }
    }

    pub fn images(&self) -> Vec<ImageStatus> {
        self.images.status()
    }

    /// Takes in the server's pods, and what their brokers say.
    pub fn observe(&mut self, pods: &[Arc<Pod>], reports: &BTreeMap<String, Arc<Report>>) {
        let uids: BTreeSet<_> =
            pods.iter().flat_map(|pod| pod.annotations().get(labels::PARENT).or(pod.metadata.uid.as_ref())).collect();
        self.germlines.retain(|uid, _| uids.contains(uid));
        for (pod, (uid, spec)) in pods.iter().filter_map(|pod| Some((pod, pod.uid().zip(pods::spec_of(pod))?))) {
            pods::exact_image(pod).into_iter().for_each(|image| self.images.observe(&spec, image));
            let catalog = reports.values().find_map(|report| match &report.germlines.get(&uid)?.stage {
                GermlinePhase::Up(seed) => seed.catalog_digest.clone(),
                _ => None,
            });
            let known = self.germlines.entry(uid).or_insert_with(|| Known {
                digest: spec.digest(),
                spec,
                catalog: None,
                barred_since: None,
            });
            known.catalog = known.catalog.take().or(catalog);
        }
    }

    pub fn decide(
        &mut self,
        server: &GermlineTool,
        pods: &[Arc<Pod>],
        ceiling: &Ceiling,
        withheld: &Withheld,
        context: &Arc<Context>,
        waker: &Arc<Notify>,
    ) -> Approval {
        // An earlier revision is judged by its own spec, so that an edit cannot cover for what still runs.
        let (present, revision) = (server.spec.digest(), context.hold.revision(&server.spec));
        let specs = self.germlines.values().map(|known| (known.digest.clone(), &known.spec));
        let specs: BTreeMap<_, _> = specs.chain([(present.clone(), &server.spec)]).collect();
        self.images.retain(&specs.keys().cloned().collect());
        let denial = |spec: &GermlineToolSpec| {
            ceiling.denial(spec, &spec.policy("").unwrap_or_default()).or_else(|| withheld.denial(spec))
        };
        let mut judge = |spec: &GermlineToolSpec| match denial(spec) {
            Some(denial) => Verdict::Refused(denial),
            None => self.images.judge(spec, ceiling, context, waker),
        };
        let mut verdicts: BTreeMap<_, _> = specs.into_iter().map(|(digest, spec)| (digest, judge(spec))).collect();

        let mut approval = Approval { image: self.images.of(&server.spec).map(Into::into), ..Approval::default() };
        for (uid, known) in &mut self.germlines {
            let pod = pods.iter().find(|pod| pod.metadata.uid.as_ref() == Some(uid));
            let images = pod.and_then(|pod| pods::exact_image(pod)).zip(self.images.of(&known.spec));
            let is_twin =
                known.digest != present && pod.is_some_and(|pod| pod.labels().get(labels::REVISION) == Some(&revision));
            let is_barred = matches!(verdicts[&known.digest], Verdict::Refused(_))
                || images.is_some_and(|(own, resolved)| digest_of(own) != digest_of(resolved))
                || is_twin;
            known.barred_since = is_barred.then(|| known.barred_since.unwrap_or_else(Instant::now));
            approval.barred.extend(is_barred.then(|| uid.clone()));
            approval.overdue.extend(known.barred_since.filter(|since| since.elapsed() > GRACE).map(|_| uid.clone()));
            // One from before the pin must not come back from a restart with a catalog that nobody has seen.
            let pin = known.spec.pin().or(known.catalog.clone().filter(|_| server.spec.catalog_digest.is_some()));
            approval.pins.extend(pin.map(|pin| (uid.clone(), pin)));
        }
        Approval { verdict: verdicts.remove(&present).expect("it was judged"), ..approval }
    }
}

impl Approval {
    pub fn refusal(&self) -> Option<&Fault> {
        match &self.verdict {
            Verdict::Refused(fault) => Some(fault),
            Verdict::Admitted | Verdict::Pending => None,
        }
    }
}
