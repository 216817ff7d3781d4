//! The messages between the controller and a node's broker: an [`Assignment`] goes down, and a [`Report`] comes back.
//!
//! A broker has no access to the Kubernetes API, and acts only on pods that the controller assigns to it. The controller
//! deletes a copy's pod only after the broker has reported it as spent, so it never deletes a pod during a call.

mod assignment;
mod id;
mod network;
mod process;
mod report;

pub use self::assignment::*;
pub use self::id::*;
pub use self::network::*;
pub use self::process::*;
pub use self::report::*;
