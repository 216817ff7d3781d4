//! The layout of a server's pod, and of a copy's files.

/// The name of the pod's one container.
pub const CONTAINER: &str = "server";

/// Where the pod's one volume is mounted. It holds the placeholder and, in a sink's pods, that sink's credentials and
/// CA bundles. Germline pods and sink pods thus have the same mounts, and what one shows about the image holds for
/// the other. No copy sees this volume.
pub const VOLUME: &str = "/.germline";

/// The placeholder's name in the volume.
pub const HOLD: &str = "hold";

/// The private, writable home folder of a germline or copy.
pub const HOME: &str = "/home/germline";

/// Where a germline or copy finds the CA that signs its endpoints' certificates.
pub const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
