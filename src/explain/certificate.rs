//! A client certificate that has lapsed, or soon will.

use super::finding::Finding;
use super::snapshot::Snapshot;
use crate::api::validity::Lapse;

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let describe = |lapse: Lapse| {
        let (code, command) = match lapse {
            Lapse::Expiring(_) => ("credentials-expiring", "kubeadm certs check-expiration"),
            Lapse::Expired(_) => ("credentials-expired", "kubeadm certs check-expiration"),
            Lapse::Early(_) => ("clock-behind", "timedatectl"),
        };
        Finding::new(code, vec!["kubeconfig".into()], lapse.cause(), vec![command.into()])
            .advising(lapse.remedy())
    };
    Vec::from_iter(snapshot.lapse.map(describe))
}
