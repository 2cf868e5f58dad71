//! One member of a classic group.

use std::cmp::Reverse;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use crate::broker::group::record::{MemberRecord, Profile};
use crate::broker::ids::Timestamp;
use crate::broker::machine::Ticket;

/// The protocols (for consumers, the assignors) that a member speaks, its favourite first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocols(pub Vec<(StrBytes, Bytes)>);

impl Protocols {
    pub fn names(&self) -> impl Iterator<Item = &StrBytes> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.0.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, metadata)| name.len() + metadata.len()).sum()
    }
}

/// Of the protocols that all voters speak, the one that most of them like best.
pub fn elect<'a>(voters: impl Iterator<Item = &'a Protocols> + Clone) -> Option<&'a StrBytes> {
    let common = |name: &&StrBytes| voters.clone().all(|voter| voter.metadata(name).is_some());
    let candidates: Vec<_> = voters.clone().next()?.names().filter(common).collect();
    let votes = |candidate| {
        let favourite = |voter: &'a Protocols| voter.names().find(|name| candidates.contains(name));
        voters.clone().filter(|voter| favourite(voter) == Some(candidate)).count()
    };
    candidates.iter().copied().min_by_key(|candidate| Reverse(votes(*candidate)))
}

/// The request that a member is blocked in.
#[derive(Clone, Copy, Debug)]
pub enum Waiting {
    Join(Ticket),
    Sync(Ticket),
}

#[derive(Clone, Debug)]
pub struct Member {
    pub profile: Profile,
    pub protocols: Protocols,
    pub assignment: Bytes,
    pub waiting: Option<Waiting>,
    pub last_seen: Timestamp,
    /// Until its first join completes, when to conclude that the client gave up on it.
    pub abandoned_at: Option<Timestamp>,
    /// Until it asks for this generation's assignment, when it must have.
    pub sync_due: Option<Timestamp>,
}

impl Member {
    pub fn new(profile: Profile, protocols: Protocols, now: Timestamp) -> Self {
        Self {
            profile,
            protocols,
            assignment: Bytes::new(),
            waiting: None,
            last_seen: now,
            abandoned_at: None,
            sync_due: None,
        }
    }

    pub fn has_joined(&self) -> bool {
        matches!(self.waiting, Some(Waiting::Join(_)))
    }

    /// When it is to be removed. A blocked member cannot send heartbeats, so it needs none.
    pub fn deadline(&self) -> Option<Timestamp> {
        let silent = self.waiting.is_none().then(|| self.last_seen + self.profile.session_timeout);
        [silent, self.abandoned_at, self.sync_due].into_iter().flatten().min()
    }

    pub fn subscription(&self, protocol: Option<&StrBytes>) -> Bytes {
        protocol.and_then(|name| self.protocols.metadata(name)).cloned().unwrap_or_default()
    }

    pub fn record(&self, id: &StrBytes, protocol: Option<&StrBytes>) -> MemberRecord {
        MemberRecord {
            id: id.clone(),
            profile: self.profile.clone(),
            subscription: self.subscription(protocol),
            assignment: self.assignment.clone(),
        }
    }

    /// Roughly its size. The names count twice, because the member ID repeats one of them.
    pub fn bytes(&self) -> usize {
        let Profile { instance_id, client_id, .. } = &self.profile;
        let names = client_id.len() + instance_id.as_ref().map_or(0, |id| id.len());
        size_of::<Self>() + 2 * names + self.protocols.bytes() + self.assignment.len()
    }
}
