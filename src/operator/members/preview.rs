//! What would become of the members' pods.

use super::Members;
use crate::operator::preview::{Effect, Notes};

impl Members<'_> {
    /// Returns those that would restart. A roll takes `last` last.
    pub fn preview(&self, last: Option<i32>, notes: &mut Notes) -> Vec<i32> {
        let fleet = self.fleet;
        let mut restarted = self.to_restart(last);
        restarted.retain(|&n| n < fleet.replicas);
        let created = (0..fleet.replicas).filter(|n| !fleet.pods.contains_key(n)).collect();
        let removed = fleet.pods.range(fleet.replicas..).rev().map(|(&n, _)| n).collect();
        for (effect, members, remark) in [
            (Effect::Create, &created, ""),
            (Effect::Restart, &restarted, ""),
            (Effect::Delete, &removed, "; the volumes are kept"),
        ] {
            let names: Vec<_> = members.iter().map(|&n| fleet.pod_name(n)).collect();
            if !names.is_empty() {
                notes.add(effect, names.join(", ") + remark);
            }
        }
        if fleet.spec.paused {
            notes.add(Effect::Change, "none of this happens while spec.paused is true");
        }
        restarted
    }
}
