//! What clients can make a coordinator hold. `docs/consumer-groups.md` lists these.

const MIB: usize = 1 << 20;

/// A group ID, instance ID, protocol type or protocol name. Client IDs are cut to this.
pub const NAME_BYTES: usize = 1024;
pub const OFFSET_METADATA_BYTES: usize = 4096;
/// The records of one offset commit.
pub const COMMIT_BYTES: usize = 8 * MIB;

pub const MEMBER_PROTOCOLS: usize = 16;
/// All of one member's protocol metadata.
pub const MEMBER_METADATA_BYTES: usize = MIB;
/// Counting those that were given an ID and have yet to join with it.
pub const GROUP_MEMBERS: usize = 2000;
/// The names, metadata and assignments of a group's members, which share one record.
pub const GROUP_BYTES: usize = 16 * MIB;

pub const SHARD_GROUPS: usize = 10_000;
pub const SHARD_MEMBER_BYTES: usize = 128 * MIB;
pub const SHARD_OFFSET_BYTES: usize = 128 * MIB;
/// One producer's uncommitted offsets, which one batch must commit.
pub const PENDING_BYTES: usize = COMMIT_BYTES;
