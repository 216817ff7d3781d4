//! A server's policy, and what it means for a call. No I/O and no Kubernetes types.
//!
//! A [`Policy`] names the tools that may be called and the [`Sink`]s that copies may reach. A sink is a set of
//! [`Endpoint`]s that trust each other, with the [`Credential`]s meant for them. [`Policy::plan`] says which copy a
//! call gets.

pub mod address;
mod endpoint;
mod filter;
mod policy;

pub use endpoint::{Endpoint, Host, Origin, UrlError};
pub use filter::Filter;
pub use policy::{Credential, KeyRef, Plan, Policy, PolicyError, Sink};
