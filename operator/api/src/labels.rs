//! Labels and annotations. An admission policy reserves the `germline.dev/` ones on pods for the controller.

/// The name of the GermlineTool, on everything that is made for it.
pub const SERVER: &str = "germline.dev/server";
/// [`GERMLINE`] or [`COPY`], on pods.
pub const ROLE: &str = "germline.dev/role";
pub const GERMLINE: &str = "germline";
pub const COPY: &str = "copy";
/// The name of the sink, on the pods of its pool.
pub const SINK: &str = "germline.dev/sink";
/// The revision of the spec, on a germline's pod.
pub const REVISION: &str = "germline.dev/revision";

/// An annotation on a germline's pod: the spec from which it was made, as JSON.
pub const SPEC: &str = "germline.dev/spec";
/// An annotation on a copy's pod: the UID of its germline's pod.
pub const PARENT: &str = "germline.dev/parent";
/// An annotation on a copy's pod: the start of the germline for which it was made.
pub const SEED: &str = "germline.dev/seed";
/// An annotation on a copy's pod: a digest of its volume.
pub const VOLUME: &str = "germline.dev/volume";
