//! Replays, from which witnesses are made. One copy runs a call, and its requests are recorded and not sent.

use std::collections::BTreeMap;

use germline_flow::Arguments;
use serde::{Deserialize, Serialize};

/// The gateway's JSON-RPC method. Its parameters are a [`ReplayRequest`], and its result is a [`Transcript`].
pub const METHOD: &str = "germline.dev/replay";

#[derive(Serialize, Deserialize)]
pub struct ReplayRequest {
    pub name: String,
    pub run: ReplayInput,
}

/// The values of all sources.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayInput {
    #[serde(deserialize_with = "crate::json::object")]
    pub arguments: Arguments,
    pub staging: Staging,
}

/// What a replay's copy finds in place of the real world.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Staging {
    /// The body of every reply of a sink. Other sinks give an empty JSON object.
    pub replies: BTreeMap<String, String>,
    /// If this is set, the result is a [`crate::recording::Recording`] in place of a [`Transcript`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<crate::recording::RecordingSetup>,
    /// The copy has only this sink's files. By default it has all.
    pub files_of: Option<String>,
    /// Makes the copy a twin. Otherwise it is an ordinary copy, with the real time and its own random numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub twin: Option<TwinSeed>,
}

/// Twins with the same seed read the same times and draw the same random numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TwinSeed {
    /// When the twin starts, in seconds since 1970.
    pub time: u32,
    pub seed: u32,
}

impl TwinSeed {
    /// Starts at the present time, so that a leak which waits for a date shows as it would in a live call.
    pub fn now(seed: u32) -> Self {
        Self { time: std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32, seed }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    /// The runtime's id of the image that ran.
    pub image: String,
    /// The call had a result that is not an error.
    #[serde(default)]
    pub succeeded: bool,
    /// By sink, in order.
    pub sent: BTreeMap<String, Vec<SentRequest>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SentRequest {
    /// Of the method, URL, headers and body.
    pub digest: String,
    /// The start of the same, for people.
    pub text: String,
}
