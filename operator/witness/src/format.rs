//! The witness file. Users store witnesses, so this format is stable.

use germline_flow::Source;
use germline_protocol::replay::{ReplayInput, SentRequest};
use serde::{Deserialize, Serialize};

pub const VERSION: &str = "germline.dev/witness/v1";

/// The file. It holds the call's arguments and the start of each request, and so has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    pub version: String,
    /// `NAMESPACE/NAME`.
    pub server: String,
    pub image: String,
    pub tool: String,
    pub sink: String,
    /// One source, or all the files that are withheld from the sink.
    pub sources: Vec<Source>,
    pub runs: [WitnessRun; 2],
    /// The part of the GermlineTool's spec with which the runs can be repeated in any cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<serde_json::Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WitnessRun {
    pub given: ReplayInput,
    pub sent: Vec<SentRequest>,
}
