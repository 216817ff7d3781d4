//! The labels and annotations that Germline sets. On pods, an admission policy lets only the controller set keys that
//! start with `germline.dev/`.

/// A label on every object that is created for a GermlineTool, with that GermlineTool's name.
pub const SERVER: &str = "germline.dev/server";
/// [`GERMLINE`] or [`COPY`], on pods.
pub const ROLE: &str = "germline.dev/role";
pub const GERMLINE: &str = "germline";
pub const COPY: &str = "copy";
/// A label on a copy's pod, with the name of its sink.
pub const SINK: &str = "germline.dev/sink";
/// The revision of the spec, on a germline's pod.
pub const REVISION: &str = "germline.dev/revision";

/// An annotation on a germline's pod: the spec from which it was made, as JSON.
pub const SPEC: &str = "germline.dev/spec";
/// An annotation on a copy's pod: the UID of its germline's pod.
pub const PARENT: &str = "germline.dev/parent";
/// An annotation on a copy's pod: the start of the germline for which it was made.
pub const START_ID: &str = "germline.dev/seed";
/// An annotation on a copy's pod: a digest of its volume.
pub const VOLUME: &str = "germline.dev/volume";

/// An annotation that users set on a GermlineTool: the ID of a proven leak that they accept.
pub const RELEASE: &str = "germline.dev/release";
