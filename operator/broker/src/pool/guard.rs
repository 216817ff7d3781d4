//! Copies are made and used in tasks of their own. These types carry the news back to the task that owns the pools.

use germline_protocol::fault::Fault;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::copy::ServerCopy;
use super::shutdown::ShutdownKind;
use super::slot::SlotContent;

pub enum SlotEvent {
    Created(Result<SlotContent, Fault>),
    /// The call no longer waits for the copy, which is now in its grace period.
    InGrace,
    /// The call is over. The copy is dead unless it is `kept`.
    Released {
        kept: Option<Box<ServerCopy>>,
        shutdown: ShutdownKind,
    },
}

/// Keeps a slot busy. Dropping it sends [`SlotEvent::Released`], however the call ends.
pub struct SlotGuard {
    /// Set this to keep the copy for its caller's next call.
    pub kept: Option<Box<ServerCopy>>,
    pub shutdown: ShutdownKind,
    send: Box<dyn Fn(SlotEvent) + Send + Sync>,
    /// Makes the broker's shutdown wait for the copy.
    _in_flight: TaskTrackerToken,
}

impl SlotGuard {
    pub fn new(send: impl Fn(SlotEvent) + Send + Sync + 'static, in_flight: TaskTrackerToken) -> Self {
        Self { kept: None, shutdown: ShutdownKind::Clean, send: Box::new(send), _in_flight: in_flight }
    }

    pub fn enter_grace(&self) {
        (self.send)(SlotEvent::InGrace);
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        (self.send)(SlotEvent::Released { kept: self.kept.take(), shutdown: self.shutdown });
    }
}
