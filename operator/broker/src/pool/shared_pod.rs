//! With `isolation: Process`, all copies of a pool run in one long-lived pod.

use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::PodRef;

use super::template::CopyTemplate;
use crate::germline::{Preparation, Rounds, ZygoteLease};

pub struct SharedPod {
    pub pod: PodRef,
    /// Set if the copy method is `Fork`. With the other methods, each copy opens its own lease on the pod.
    pub zygote: Option<ZygoteLease>,
    /// See [`CopyTemplate::fixed_preparation`].
    pub preparation: Option<Preparation>,
}

impl SharedPod {
    pub async fn open(pod: PodRef, template: CopyTemplate) -> Result<Self, Fault> {
        let checkpoint = template.germline.checkpoint.as_ref().filter(|_| template.method() == CopyMethod::Fork);
        let preparation = template.fixed_preparation();
        let Some(checkpoint) = checkpoint else { return Ok(Self { pod, zygote: None, preparation }) };
        let lease = template.attach(&pod).await?;
        let warm_up = (checkpoint.warm_up.under(&template.policy), template.rounds(Rounds::ZYGOTE));
        let zygote = ZygoteLease::new(lease, checkpoint, warm_up, &template.scheduler, &template.rank()).await;
        Ok(Self { pod, zygote: Some(zygote.map_err(|error| Fault::new(Reason::ForkFailed, error))?), preparation })
    }
}
