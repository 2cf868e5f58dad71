//! Taking a backup from a running member, and giving one to a new ensemble.

use std::fs::File;

use anyhow::{Context, anyhow};

use super::raft::peer::Link;
use super::raft::snapshot;
use crate::wire::ensemble::{self, Request};
use crate::wire::net::Dialer;

/// It asks the leader if the member knows one, since a follower may lag. Returns whether it did.
pub async fn save(dialer: &Dialer, member: &str, file: &File) -> anyhow::Result<bool> {
    let status = ensemble::status(dialer, member).await.with_context(|| member.to_owned())?;
    let leader = status.membership.all().find(|it| Some(it.node) == status.leader);
    let source = leader.filter(|_| !status.is_leader()).map_or(member, |leader| &leader.address);
    let mut link = open(dialer, source, Request::Backup).await?;
    while let Some(chunk) = link.receiver.receive_chunk().await.context("the backup broke off")? {
        snapshot::write_chunk(file, &chunk)?;
    }
    Ok(leader.is_some())
}

pub async fn restore(dialer: &Dialer, member: &str, file: File) -> anyhow::Result<()> {
    let mut link = open(dialer, member, Request::Restore).await?;
    link.sender.send_file(file).await.context("cannot send the backup")?;
    let outcome: Result<(), String> =
        link.receiver.receive().await.context("the restore broke off")?;
    outcome.map_err(|reason| anyhow!(reason))
}

async fn open(dialer: &Dialer, member: &str, request: Request) -> anyhow::Result<Link> {
    let opened = ensemble::open(dialer, member, &request).await;
    let mut link = Link::new(opened.with_context(|| member.to_owned())?.0);
    link.sender.send(&()).await?;
    Ok(link)
}
