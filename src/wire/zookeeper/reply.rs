//! Encoding replies, straight into a connection's output.

use std::sync::Arc;

use bytes::{BufMut, BytesMut};

use super::{ErrorCode, EventKind, Grant, Password, Result, SessionId, Stat, Xid, Zxid, op};
use crate::wire::frame::put_frame;

const EVENT_XID: Xid = Xid(-1);
const STATE_CONNECTED: i32 = 3;

/// The answer to a connection's first frame. All zeros say that the session has expired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connected {
    pub session: SessionId,
    pub timeout_millis: i32,
    pub password: Password,
}

impl Connected {
    pub fn put(&self, out: &mut BytesMut) {
        put_frame(out, |out| {
            let (protocol_version, read_only) = (0, 0);
            out.put_i32(protocol_version);
            out.put_i32(self.timeout_millis);
            out.put_i64(self.session.0);
            put_bytes(out, self.password);
            out.put_u8(read_only);
        });
    }
}

/// Appends a reply with the body that `body` writes, or with its error and no body.
pub fn put_reply(
    out: &mut BytesMut,
    xid: Xid,
    zxid: Zxid,
    body: impl FnOnce(&mut BytesMut) -> Result<()>,
) {
    put_frame(out, |out| {
        out.put_i32(xid.0);
        out.put_i64(zxid.0);
        let code_at = out.len();
        out.put_i32(0);
        if let Err(code) = body(out) {
            out.truncate(code_at);
            out.put_i32(code as i32);
        }
    });
}

pub fn put_event(out: &mut BytesMut, zxid: Zxid, kind: EventKind, path: &str) {
    put_reply(out, EVENT_XID, zxid, |out| {
        out.put_i32(kind as i32);
        out.put_i32(STATE_CONNECTED);
        put_bytes(out, path);
        Ok(())
    });
}

pub fn put_bytes(out: &mut BytesMut, bytes: impl AsRef<[u8]>) {
    let bytes = bytes.as_ref();
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

pub fn put_data(out: &mut BytesMut, data: Option<&[u8]>) {
    match data {
        Some(data) => put_bytes(out, data),
        None => out.put_i32(-1),
    }
}

pub fn put_list<T>(
    out: &mut BytesMut,
    items: impl IntoIterator<Item = T>,
    mut put: impl FnMut(&mut BytesMut, T),
) {
    let count_at = out.len();
    out.put_i32(0);
    let mut count = 0_i32;
    for item in items {
        put(out, item);
        count += 1;
    }
    out[count_at..count_at + 4].copy_from_slice(&count.to_be_bytes());
}

pub fn put_grant(out: &mut BytesMut, grant: Grant<&str>) {
    out.put_i32(grant.permissions.0);
    put_bytes(out, grant.scheme);
    put_bytes(out, grant.id);
}

pub fn put_stat(out: &mut BytesMut, stat: &Stat) {
    out.put_i64(stat.czxid.0);
    out.put_i64(stat.mzxid.0);
    out.put_i64(stat.ctime);
    out.put_i64(stat.mtime);
    out.put_i32(stat.version);
    out.put_i32(stat.cversion);
    out.put_i32(stat.aversion);
    out.put_i64(stat.ephemeral_owner.map_or(0, |session| session.0));
    out.put_i32(stat.data_length);
    out.put_i32(stat.num_children);
    out.put_i64(stat.pzxid.0);
}

fn put_part_header(out: &mut BytesMut, op: i32, done: bool, code: i32) {
    out.put_i32(op);
    out.put_u8(done.into());
    out.put_i32(code);
}

fn put_failed_part(out: &mut BytesMut, code: i32) {
    put_part_header(out, op::ERROR, false, code);
    out.put_i32(code);
}

/// Appends one result of a `multi`, as [`put_reply`] does a whole reply.
pub fn put_part(out: &mut BytesMut, op: i32, body: impl FnOnce(&mut BytesMut) -> Result<()>) {
    let start = out.len();
    put_part_header(out, op, false, 0);
    if let Err(code) = body(out) {
        out.truncate(start);
        put_failed_part(out, code as i32);
    }
}

pub fn put_end_of_parts(out: &mut BytesMut) {
    put_part_header(out, op::ERROR, true, -1);
}

/// The result of one write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written {
    Created { path: Arc<str>, stat: Option<Stat> },
    Deleted,
    Set(Stat),
    Checked,
}

impl Written {
    fn op(&self) -> i32 {
        match self {
            Self::Created { stat: None, .. } => op::CREATE,
            Self::Created { .. } => op::CREATE_WITH_STAT,
            Self::Deleted => op::DELETE,
            Self::Set(_) => op::SET_DATA,
            Self::Checked => op::CHECK,
        }
    }

    fn put(&self, out: &mut BytesMut) {
        match self {
            Self::Created { path, stat } => {
                put_bytes(out, &**path);
                stat.iter().for_each(|stat| put_stat(out, stat));
            }
            Self::Set(stat) => put_stat(out, stat),
            Self::Deleted | Self::Checked => {}
        }
    }
}

/// The body of the reply to an update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Updated<'a> {
    Written(Written),
    Multi(Vec<Written>),
    /// Operation `failed` of `count` stopped a `multi`.
    RolledBack {
        count: usize,
        failed: usize,
        code: ErrorCode,
    },
    Synced {
        path: &'a str,
    },
    SessionClosed,
}

impl Updated<'_> {
    pub fn put(&self, out: &mut BytesMut) {
        match *self {
            Self::Written(ref written) => written.put(out),
            Self::Multi(ref parts) => {
                for part in parts {
                    put_part_header(out, part.op(), false, 0);
                    part.put(out);
                }
                put_end_of_parts(out);
            }
            Self::RolledBack { count, failed, code } => {
                (0..failed).for_each(|_| put_failed_part(out, 0));
                put_failed_part(out, code as i32);
                let skipped = ErrorCode::RuntimeInconsistency as i32;
                (failed + 1..count).for_each(|_| put_failed_part(out, skipped));
                put_end_of_parts(out);
            }
            Self::Synced { path } => put_bytes(out, path),
            Self::SessionClosed => {}
        }
    }
}
