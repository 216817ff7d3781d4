//! The `GermlineTool` custom resource, and the other names that Germline uses in the Kubernetes API.
//!
//! The doc comments of the spec and status types are the CRD's field descriptions, and so are written for users.

mod file;
pub mod labels;
mod policy;
mod reference;
mod schema;
mod sink;
mod spec;
mod status;
pub mod watch;

pub use file::*;
pub use reference::reference;
pub use schema::crd;
pub use sink::*;
pub use spec::*;
pub use status::*;
