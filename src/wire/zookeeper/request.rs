//! Decoding requests. They borrow from their frames.

use super::jute::Decoder;
use super::{ErrorCode, Grant, Permissions, Result, SessionId, Xid, Zxid, op};

const MAX_TTL_MILLIS: i64 = (1 << 40) - 1;

/// The first frame of a connection.
#[derive(Debug)]
pub struct Connect<'a> {
    pub last_zxid: Zxid,
    pub timeout_millis: i32,
    /// `None` asks for a new session.
    pub session: Option<SessionId>,
    pub password: &'a [u8],
}

impl<'a> Connect<'a> {
    pub fn decode(frame: &'a [u8]) -> Result<Self> {
        let mut input = Decoder(frame);
        let _protocol_version = input.int()?;
        Ok(Self {
            last_zxid: Zxid(input.long()?),
            timeout_millis: input.int()?,
            session: Some(SessionId(input.long()?)).filter(|session| session.0 != 0),
            password: input.buffer()?.unwrap_or_default(),
        })
    }
}

/// Any later frame, with its body still encoded.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub xid: Xid,
    pub op: i32,
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn decode(frame: &'a [u8]) -> Result<Self> {
        let mut input = Decoder(frame);
        Ok(Self { xid: Xid(input.int()?), op: input.int()?, body: input.0 })
    }

    /// Whether it is an [`Update`], which every member must see in the same order.
    pub fn is_update(&self) -> bool {
        use op::*;
        matches!(self.op, CREATE | CREATE_WITH_STAT | CREATE_CONTAINER | CREATE_TTL)
            || matches!(self.op, DELETE | SET_DATA | SET_ACL | MULTI | SYNC | CLOSE_SESSION)
    }
}

pub fn sasl_token(body: &[u8]) -> Result<&[u8]> {
    Ok(Decoder(body).buffer()?.unwrap_or_default())
}

pub struct Auth<'a> {
    pub scheme: &'a str,
    pub secret: &'a [u8],
}

impl<'a> Auth<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self> {
        let mut input = Decoder(body);
        let _kind = input.int()?;
        Ok(Self { scheme: input.string()?, secret: input.buffer()?.unwrap_or_default() })
    }
}

#[derive(Clone, Debug)]
pub enum Update<'a> {
    Write(Write<'a>),
    Multi(Vec<Write<'a>>),
    Sync { path: &'a str },
    CloseSession,
}

/// A `version` of -1 matches any.
#[derive(Clone, Debug)]
pub enum Write<'a> {
    Create(Create<'a>),
    Delete { path: &'a str, version: i32 },
    SetData { path: &'a str, data: Option<&'a [u8]>, version: i32 },
    SetAcl { path: &'a str, acl: Vec<Grant<&'a str>>, version: i32 },
    Check { path: &'a str, version: i32 },
}

#[derive(Clone, Debug)]
pub struct Create<'a> {
    pub path: &'a str,
    pub data: Option<&'a [u8]>,
    pub acl: Vec<Grant<&'a str>>,
    /// A bad mode fails this operation, not the `multi` around it.
    pub mode: Result<CreateMode>,
    pub wants_stat: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct CreateMode {
    pub kind: NodeKind,
    pub sequential: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum NodeKind {
    Persistent,
    Ephemeral,
    Container,
    Ttl { millis: i64 },
}

impl CreateMode {
    fn new(flags: i32, ttl: Option<i64>) -> Result<Self> {
        let kind = match (flags, ttl.filter(|&millis| millis >= 0)) {
            (0 | 2, None) => NodeKind::Persistent,
            (1 | 3, None) => NodeKind::Ephemeral,
            (4, None) => NodeKind::Container,
            (5 | 6, Some(millis @ 1..=MAX_TTL_MILLIS)) => NodeKind::Ttl { millis },
            _ => return Err(ErrorCode::BadArguments),
        };
        Ok(Self { kind, sequential: matches!(flags, 2 | 3 | 6) })
    }
}

impl<'a> Update<'a> {
    pub fn decode(op: i32, body: &'a [u8]) -> Result<Self> {
        let input = &mut Decoder(body);
        Ok(match op {
            op::MULTI => Self::Multi(parts(input, |op, input| match op {
                op::SET_ACL => Err(ErrorCode::Marshalling),
                op => Write::decode(op, input),
            })?),
            op::SYNC => Self::Sync { path: input.string()? },
            op::CLOSE_SESSION => Self::CloseSession,
            op => Self::Write(Write::decode(op, input)?),
        })
    }
}

impl<'a> Write<'a> {
    fn decode(op: i32, input: &mut Decoder<'a>) -> Result<Self> {
        let path = input.string()?;
        Ok(match op {
            op::CREATE | op::CREATE_WITH_STAT | op::CREATE_CONTAINER | op::CREATE_TTL => {
                let (data, acl, flags) = (input.buffer()?, input.list(grant)?, input.int()?);
                let ttl = (op == op::CREATE_TTL).then(|| input.long()).transpose()?;
                let mode = CreateMode::new(flags, ttl);
                Self::Create(Create { path, data, acl, mode, wants_stat: op != op::CREATE })
            }
            op::DELETE => Self::Delete { path, version: input.int()? },
            op::SET_DATA => Self::SetData { path, data: input.buffer()?, version: input.int()? },
            op::SET_ACL => Self::SetAcl { path, acl: input.list(grant)?, version: input.int()? },
            op::CHECK => Self::Check { path, version: input.int()? },
            _ => return Err(ErrorCode::Marshalling),
        })
    }
}

fn grant<'a>(input: &mut Decoder<'a>) -> Result<Grant<&'a str>> {
    let permissions = Permissions(input.int()?);
    Ok(Grant { permissions, scheme: input.string()?, id: input.string()? })
}

/// The operations of a `multi`.
fn parts<'a, T>(
    input: &mut Decoder<'a>,
    part: impl Fn(i32, &mut Decoder<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut parts = Vec::new();
    loop {
        let (op, done, _error) = (input.int()?, input.bool()?, input.int()?);
        if done {
            return Ok(parts);
        }
        parts.push(part(op, input)?);
    }
}

/// What a member answers by itself.
#[derive(Debug)]
pub enum Query<'a> {
    Read { path: &'a str, view: View, watch: bool },
    MultiRead(Vec<(&'a str, View)>),
    Ephemerals { prefix: &'a str },
    WhoAmI,
    AddWatch { path: &'a str, kinds: WatchKinds },
    CheckWatches { path: &'a str, kinds: WatchKinds },
    RemoveWatches { path: &'a str, kinds: WatchKinds },
    SetWatches(SetWatches<'a>),
}

/// What a read wants of a znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Stat,
    Data,
    Children,
    ChildrenWithStat,
    Acl,
    DescendantCount,
}

/// The watches that a client held before it reconnected.
#[derive(Debug)]
pub struct SetWatches<'a> {
    pub since: Zxid,
    pub data: Vec<&'a str>,
    pub absent: Vec<&'a str>,
    pub children: Vec<&'a str>,
    pub persistent: Vec<&'a str>,
    pub recursive: Vec<&'a str>,
}

/// A set of the four kinds of watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WatchKinds(pub u8);

impl WatchKinds {
    pub const CHILDREN: Self = Self(1);
    pub const DATA: Self = Self(2);
    pub const PERSISTENT: Self = Self(4);
    pub const RECURSIVE: Self = Self(8);
    pub const ALL: Self = Self(15);

    /// `code` counts from `first` through `choices`.
    fn choose(code: i32, first: i32, choices: &[Self]) -> Result<Self> {
        let chosen = (first..).zip(choices).find(|(number, _)| *number == code);
        chosen.map(|(_, &kinds)| kinds).ok_or(ErrorCode::BadArguments)
    }
}

impl<'a> Query<'a> {
    pub fn decode(op: i32, body: &'a [u8]) -> Result<Self> {
        use WatchKinds as Kinds;
        let input = &mut Decoder(body);
        let mut read = |view, may_watch| {
            Ok(Self::Read { path: input.string()?, view, watch: may_watch && input.bool()? })
        };
        match op {
            op::EXISTS => read(View::Stat, true),
            op::GET_DATA => read(View::Data, true),
            op::GET_CHILDREN => read(View::Children, true),
            op::GET_CHILDREN_WITH_STAT => read(View::ChildrenWithStat, true),
            op::GET_ACL => read(View::Acl, false),
            op::COUNT_DESCENDANTS => read(View::DescendantCount, false),
            op::MULTI_READ => parts(input, read_part).map(Self::MultiRead),
            op::GET_EPHEMERALS => Ok(Self::Ephemerals { prefix: input.string()? }),
            op::WHO_AM_I => Ok(Self::WhoAmI),
            op::ADD_WATCH => Ok(Self::AddWatch {
                path: input.string()?,
                kinds: Kinds::choose(input.int()?, 0, &[Kinds::PERSISTENT, Kinds::RECURSIVE])?,
            }),
            op::CHECK_WATCHES | op::REMOVE_WATCHES => {
                let choices =
                    [Kinds::CHILDREN, Kinds::DATA, Kinds::ALL, Kinds::PERSISTENT, Kinds::RECURSIVE];
                let (path, kinds) = (input.string()?, Kinds::choose(input.int()?, 1, &choices)?);
                Ok(match op {
                    op::CHECK_WATCHES => Self::CheckWatches { path, kinds },
                    _ => Self::RemoveWatches { path, kinds },
                })
            }
            op::SET_WATCHES | op::SET_ALL_WATCHES => {
                let since = Zxid(input.long()?);
                let mut paths = |sent| if sent { input.list(Decoder::string) } else { Ok(vec![]) };
                Ok(Self::SetWatches(SetWatches {
                    since,
                    data: paths(true)?,
                    absent: paths(true)?,
                    children: paths(true)?,
                    persistent: paths(op == op::SET_ALL_WATCHES)?,
                    recursive: paths(op == op::SET_ALL_WATCHES)?,
                }))
            }
            op::RECONFIG => Err(ErrorCode::ReconfigDisabled),
            _ => Err(ErrorCode::Unimplemented),
        }
    }
}

fn read_part<'a>(op: i32, input: &mut Decoder<'a>) -> Result<(&'a str, View)> {
    let (path, watch) = (input.string()?, input.bool()?);
    match op {
        _ if watch => Err(ErrorCode::Unimplemented),
        op::GET_DATA => Ok((path, View::Data)),
        op::GET_CHILDREN => Ok((path, View::Children)),
        _ => Err(ErrorCode::Marshalling),
    }
}
