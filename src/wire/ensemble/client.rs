//! Calling members.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use futures::future::join_all;
use tokio::time::timeout;

use super::{
    Expected, MAX_CALL_BYTES, Observation, Ordinal, PROTOCOL_VERSION, Reply, Request, Status, Step,
};
use crate::wire::frame::{FrameReader, put_frame, put_message, take_message};
use crate::wire::net::{Dialer, Stream};

const STATUS_PATIENCE: Duration = Duration::from_secs(2);
const ORDER_PATIENCE: Duration = Duration::from_secs(10);

/// Sends the first request of a connection, and keeps the connection.
pub async fn open(
    dialer: &Dialer,
    address: &str,
    request: &Request,
) -> io::Result<(Stream, Status)> {
    let mut stream = dialer.connect(address, STATUS_PATIENCE).await?;
    let mut out = BytesMut::new();
    put_frame(&mut out, |out| put_message(out, &(PROTOCOL_VERSION, request)));
    stream.send(&out).await?;
    let mut frame = FrameReader::new(&mut stream, MAX_CALL_BYTES).expect().await?;
    let status = take_message::<Reply>(&mut frame)?.map_err(io::Error::other)?;
    Ok((stream, status))
}

/// A refusal comes back as an error with the member's reason.
async fn call(dialer: &Dialer, address: &str, request: &Request) -> io::Result<Status> {
    let patience = if *request == Request::Status { STATUS_PATIENCE } else { ORDER_PATIENCE };
    Ok(timeout(patience, open(dialer, address, request)).await??.1)
}

pub async fn status(dialer: &Dialer, address: &str) -> io::Result<Status> {
    call(dialer, address, &Request::Status).await
}

/// Returns once the member at `address` no longer leads. A leader also does this on SIGTERM.
pub async fn transfer_leader(dialer: &Dialer, address: &str) -> io::Result<Status> {
    call(dialer, address, &Request::TransferLeader).await
}

/// Asks the expected members, and then any others that they name: the leader may be among those.
pub async fn observe(dialer: &Dialer, expected: &Expected) -> Observation {
    let mut statuses = ask(dialer, expected).await;
    let others = (statuses.values().flatten())
        .flat_map(|status| status.membership.all())
        .filter(|member| !expected.contains_key(&member.ordinal))
        .map(|member| (member.ordinal, member.address.clone()))
        .collect();
    statuses.extend(ask(dialer, &others).await);
    let mut addresses = others;
    addresses.extend(expected.clone());
    Observation { addresses, statuses }
}

async fn ask(dialer: &Dialer, members: &Expected) -> BTreeMap<Ordinal, Result<Status, String>> {
    let ask_one = async |(&ordinal, address): (&Ordinal, &String)| {
        let answer = match status(dialer, address).await {
            Ok(status) if status.member.ordinal == ordinal => Ok(status),
            Ok(status) => Err(format!("{address} is member {}", status.member.ordinal)),
            Err(error) => Err(format!("{address}: {error}")),
        };
        (ordinal, answer)
    };
    let mut calls = Vec::new();
    for member in members {
        calls.push(ask_one(member));
    }
    join_all(calls).await.into_iter().collect()
}

impl Step {
    /// Does nothing for [`Step::Done`] and [`Step::Wait`]. After an error, observe again.
    pub async fn carry_out(&self, dialer: &Dialer) -> io::Result<()> {
        let (address, request) = match self {
            Step::Done | Step::Wait(_) => return Ok(()),
            Step::Found { at, members } => (at, Request::Found(members.clone())),
            Step::Readdress { at, members } => (at, Request::Readdress(members.clone())),
            Step::Change { at, ensemble, change } => {
                (at, Request::Change(*ensemble, change.clone()))
            }
            Step::TransferLeader { at } => (at, Request::TransferLeader),
        };
        call(dialer, address, &request).await.map(drop)
    }
}
