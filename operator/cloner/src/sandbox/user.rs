//! The user and the security label that a process takes over from its pod.

use rustix::fs::{Gid, Uid};

use crate::linux::parse;

/// The ids that a pod's processes run with.
pub struct PodUser {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

/// The pod's label under a Linux security module.
#[derive(Debug, PartialEq)]
pub enum SecurityLabel {
    AppArmor(String),
    SeLinux(String),
}

pub fn parse_user(status: &str) -> Option<PodUser> {
    let ids = |field: &str| -> Option<Vec<u32>> {
        parse::field(status, field)?.split_whitespace().map(|id| id.parse().ok()).collect()
    };
    Some(PodUser {
        uid: Uid::from_raw(*ids("Uid:")?.first()?),
        gid: Gid::from_raw(*ids("Gid:")?.first()?),
        groups: ids("Groups:")?.into_iter().map(Gid::from_raw).collect(),
    })
}

pub fn parse_label(text: &str) -> Option<SecurityLabel> {
    let text = text.trim_end_matches(['\0', '\n']);
    match text.rsplit_once(" (") {
        Some((profile, _mode)) => Some(SecurityLabel::AppArmor(profile.into())),
        None => text.contains(':').then(|| SecurityLabel::SeLinux(text.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_told_apart() {
        assert_eq!(parse_label("cri.apparmor.d (enforce)\n"), Some(SecurityLabel::AppArmor("cri.apparmor.d".into())));
        assert_eq!(
            parse_label("u:r:container_t:s0:c1,c2\0"),
            Some(SecurityLabel::SeLinux("u:r:container_t:s0:c1,c2".into()))
        );
        assert_eq!(parse_label("unconfined\n"), None);
    }
}
