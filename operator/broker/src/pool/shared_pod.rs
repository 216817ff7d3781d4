//! With `isolation: Process`, all copies of a pool run in one long-lived pod.

use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::PodRef;

use super::template::CopyTemplate;
use crate::germline::ZygoteLease;

pub struct SharedPod {
    pub pod: PodRef,
    /// Set if the copy method is `Fork`. With the other methods, each copy opens its own lease on the pod.
    pub zygote: Option<ZygoteLease>,
}

impl SharedPod {
    pub async fn open(pod: PodRef, template: CopyTemplate) -> Result<Self, Fault> {
        let checkpoint = template.germline.checkpoint.as_ref().filter(|_| template.method() == CopyMethod::Fork);
        let Some(checkpoint) = checkpoint else { return Ok(Self { pod, zygote: None }) };
        let lease = template.attach(&pod).await?;
        let zygote = ZygoteLease::new(lease, checkpoint, &template.scheduler, &template.rank()).await;
        Ok(Self { pod, zygote: Some(zygote.map_err(|error| Fault::new(Reason::ForkFailed, error))?) })
    }
}
