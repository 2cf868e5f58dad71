//! Starting afresh after damage to the data folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use futures::future::join_all;

use crate::coordinator::identity::Identity;
use crate::stored;
use crate::wire::ensemble;
use crate::wire::net::Dialer;

/// While it exists, the other files are on their way out. Some of them alone could pass for whole.
const DISCARDING: &str = "discarding";

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(stored::is_damage)
}

/// Whether the ensemble has a majority without this member, and so all that was committed.
pub async fn is_dispensable(identity: &Identity, dialer: &Dialer) -> bool {
    let mut peers = identity.peers();
    peers.retain(|peer| peer.node != identity.member.node);
    let answers = join_all(peers.iter().map(|peer| ensemble::status(dialer, &peer.address))).await;
    answers.into_iter().flatten().any(|status| {
        status.ensemble == identity.ensemble() && status.leader == Some(status.member.node)
    })
}

pub fn discard(folder: &Path) -> io::Result<()> {
    File::create(folder.join(DISCARDING))?;
    File::open(folder)?.sync_all()?;
    finish_discarding(folder)
}

pub fn finish_discarding(folder: &Path) -> io::Result<()> {
    if !folder.join(DISCARDING).try_exists()? {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if ["identity", "log-", "snapshot"]
            .iter()
            .any(|own| name.as_encoded_bytes().starts_with(own.as_bytes()))
        {
            fs::remove_file(folder.join(name))?;
        }
    }
    File::open(folder)?.sync_all()?;
    fs::remove_file(folder.join(DISCARDING))?;
    File::open(folder)?.sync_all()
}
