//! Writes the sinks and request rules that allow some example calls, and as little else as it can.
//!
//! One run cannot show whether a value in a request is a constant, a copy of an argument or a timestamp. So each example
//! is run again with one argument changed at a time, and a rule's value is one that fits all of these runs. This crate
//! does no I/O. Its caller supplies a function that makes one run, in a copy whose requests are recorded and not sent.
//!
//! | Module | Job |
//! |---|---|
//! | `probes` | The changed calls |
//! | `request` | A recorded request, parsed |
//! | `study` | Makes the runs |
//! | `candidates` | The ways in which a value could follow from the arguments |
//! | `values` | Chooses the pattern for one field |
//! | `rules` | Groups requests by their path, and writes a rule for each group |
//! | `sinks` | Groups hosts into sinks, and works out their credentials and what they must receive |
//! | `extend` | Finds what an existing spec refuses, and adds that to it |

mod candidates;
mod extend;
mod probes;
mod request;
mod rules;
mod sinks;
mod study;
mod values;

pub use extend::{Extension, extend};
pub use sinks::{LearnedSinks, SinkChoices, learn_sinks};
pub use study::{ExampleCall, Examples, Study, StudyError};
