//! Reports a server's state to users, through the GermlineTool's status, Kubernetes events and metrics.

pub mod catalog;
pub mod conditions;
pub mod events;
pub mod fields;
pub mod metrics;
pub mod pod_fault;
pub mod quarantine;
pub mod writer;
