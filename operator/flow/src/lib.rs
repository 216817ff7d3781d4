//! A server's policy, and what it means for a call. No I/O and no Kubernetes types.
//!
//! A [`Policy`] names the tools that may be called and the [`Sink`]s that copies may reach. A sink is a set of
//! [`Endpoint`]s that trust each other, with the [`Credential`]s meant for them and the [`Source`]s that it
//! [`Receives`].
//!
//! [`Policy::plan`] turns a [`Tool`] of the catalog and a call's arguments into a [`Plan`]: one [`View`] for each copy,
//! and which of them answers. A view is everything that a copy gets beyond the germline, and only this crate can build
//! one. So noninterference comes down to one property, which `tests/noninterference.rs` checks: two calls that agree
//! on what a sink receives give its copy equal views.

pub mod address;
mod check;
mod endpoint;
mod filter;
mod narrow;
mod plan;
mod policy;
mod rank;
mod schema;
mod source;
mod tool;
mod view;

pub use check::{PolicyError, PolicyRefusal};
pub use endpoint::{Endpoint, EndpointOptions, Host, Origin, Scheme, UrlError};
pub use filter::Filter;
pub use plan::Plan;
pub use policy::{Credential, Delivery, File, FromArgument, KeyRef, Policy, Sink, Store, Volume};
pub use rank::{Rank, Slot};
pub use source::{Input, Receives, Source};
pub use tool::{CatalogKind, Tool};
pub use view::{Match, Miss, Treatment, View};

pub type Arguments = serde_json::Map<String, serde_json::Value>;
