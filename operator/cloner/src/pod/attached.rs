//! A pod that the broker has attached to, and the requests that work the same for a started, restored or forked
//! process.

use std::os::fd::OwnedFd;
use std::time::Duration;

use germline_protocol::cloner::{Attach, ClonerReply, ClonerRequest};
use rustix::process::{Pid, Signal};

use super::RunningPod;
use super::data::DetachedMounts;
use super::image::CachedImage;
use crate::error::{ClonerError, ClonerResult};
use crate::reply::BrokerAnswer;
use crate::sandbox::cgroup::Cgroups;
use crate::sandbox::mounts::RootMounts;
use crate::sandbox::network;

/// How often a worker checks whether its pod has ended. The container runtime does not kill processes that it did not
/// start, and cannot remove a cgroup that they still use.
pub const POD_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// A pod that is ready for processes.
pub struct AttachedPod {
    pub pod: RunningPod,
    pub mounts: RootMounts,
    pub attach: Attach,
    pub _image: CachedImage,
}

impl AttachedPod {
    /// Answers a request that neither creates nor ends a process. `cgroups` and `network` belong to the current
    /// process, or to the next one.
    pub fn answer(
        &self,
        request: ClonerRequest,
        process: ClonerResult<Pid>,
        cgroups: &Cgroups,
        network: &OwnedFd,
    ) -> BrokerAnswer {
        let descriptors = match request {
            ClonerRequest::MountData(data) => DetachedMounts::clone_from(&self.pod, &self.mounts, &self.attach, data)?
                .mount_for(process?)
                .map(|()| vec![])?,
            ClonerRequest::Listen { address, udp } => vec![network::listen(network, address, udp)?],
            ClonerRequest::Socket { ipv6, inside } => {
                vec![network::socket(if inside { network } else { &self.pod.network }, ipv6)?]
            }
            ClonerRequest::Open { path } => self.pod.file(&path)?.into_iter().collect(),
            ClonerRequest::Freezer => cgroups.freezer()?,
            ClonerRequest::Activity => return Ok((ClonerReply::Activity(cgroups.activity()), vec![])),
            ClonerRequest::Terminate => cgroups.signal(Signal::TERM).map(|()| vec![])?,
            _ => return Err(ClonerError::Order("this connection does not accept it")),
        };
        Ok((ClonerReply::Descriptors, descriptors))
    }
}
