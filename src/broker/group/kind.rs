//! A group under either protocol. It changes from one to the other only while it is empty.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::protocol::StrBytes;

use super::store::StoredGroup;
use super::turn::Turn;
use super::{classic, consumer};
use crate::broker::ids::Timestamp;

pub enum Group {
    /// Also for a group that only stores offsets.
    Classic(classic::Group),
    Consumer(consumer::Group),
}

/// Which topics a group's members read.
pub enum Interest {
    /// There are no members, since this time if there ever were any.
    Nothing(Option<Timestamp>),
    Topics(BTreeSet<StrBytes>),
    /// They are consumers whose subscriptions are unsettled or unreadable.
    Unknown,
    NotConsumers,
}

macro_rules! either {
    ($self:ident.$($call:tt)+) => {
        match $self {
            Self::Classic(group) => group.$($call)+,
            Self::Consumer(group) => group.$($call)+,
        }
    };
}

impl Group {
    pub fn new(id: StrBytes, now: Timestamp) -> Self {
        Self::Classic(classic::Group::new(id, now))
    }

    pub fn restore(id: StrBytes, stored: &StoredGroup, now: Timestamp) -> Self {
        match (&stored.epoch, &stored.membership) {
            (Some(epoch), _) => Self::Consumer(consumer::Group::restore(id, epoch, stored, now)),
            (_, Some(membership)) => Self::Classic(classic::Group::restore(id, membership, now)),
            _ => Self::new(id, now),
        }
    }

    pub fn classic(&mut self) -> Option<&mut classic::Group> {
        if let Self::Classic(group) = self { Some(group) } else { None }
    }

    pub fn consumer(&mut self) -> Option<&mut consumer::Group> {
        if let Self::Consumer(group) = self { Some(group) } else { None }
    }

    pub fn is_empty(&self) -> bool {
        either!(self.is_empty())
    }

    pub fn is_unused(&self) -> bool {
        self.is_empty() && !matches!(self, Self::Classic(group) if group.expects_members())
    }

    /// Whether [`Group::interest`] is complete.
    pub fn is_settled(&self) -> bool {
        !matches!(self, Self::Classic(group) if !group.is_stable())
    }

    pub fn interest(&self) -> Interest {
        either!(self.interest())
    }

    pub fn bytes(&self) -> usize {
        either!(self.bytes())
    }

    pub fn listing(&self) -> ListedGroup {
        either!(self.listing())
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        either!(self.deadline())
    }

    pub fn handle_timeout(&mut self, turn: &mut Turn) {
        either!(self.handle_timeout(turn));
    }
}
