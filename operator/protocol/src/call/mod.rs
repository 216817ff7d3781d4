//! The messages between a gateway and a broker for one call: a [`Call`] goes in, and [`CallEvent`]s come back.

mod denial;
pub mod framing;
mod limits;
mod reply;
mod request;

pub use self::denial::*;
pub use self::limits::*;
pub use self::reply::*;
pub use self::request::*;
