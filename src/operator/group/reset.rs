//! Applies each reset exactly once, wherever the operator is interrupted.
//!
//! The offsets are committed together with a stamp of the reset's ID. That then moves to a note,
//! which unlike an offset never expires.

use super::{plan, survey, unless_joined};
use crate::api::ConsumerGroup;
use crate::api::group::GroupStatus;
use crate::operator::admin::{Admin, Group};

pub fn note_key(resource: &ConsumerGroup) -> String {
    format!("reset/{}", resource.group_id())
}

/// Returns false while it has to wait.
pub async fn apply_once(
    resource: &ConsumerGroup,
    admin: &Admin,
    group: &Group<'_>,
    members: usize,
    status: &mut GroupStatus,
) -> anyhow::Result<bool> {
    let Some(reset) = resource.spec.reset.as_ref() else { return Ok(true) };
    let id = Some(reset.id.clone());
    if status.last_reset == id {
        return Ok(true);
    }
    let is_noted = admin.note(note_key(resource)).await? == id;
    let mut is_stamped = group.stamp().await? == id;
    if !is_noted && !is_stamped {
        if members > 0 {
            return Ok(false);
        }
        let (seen, layouts, ends) = survey(admin, group, &resource.spec.topics).await?;
        if seen.missing_topic().is_some() && !resource.spec.topics.is_empty() {
            return Ok(false);
        }
        let positions = seen.all_at(reset.position()?);
        let found = admin.list_offsets(&layouts, &positions).await?;
        let offsets = plan::starting_offsets(&positions, &found, &ends);
        is_stamped = unless_joined(group.commit(&offsets, Some(&reset.id)).await)?;
        if !is_stamped {
            return Ok(false);
        }
    }
    if is_stamped {
        admin.write_note(note_key(resource), id.clone()).await?;
        group.remove_stamp().await?;
    }
    status.last_reset = id;
    Ok(true)
}
