//! The running brokers, in the order in which they become controller.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Context;
use tokio::io::AsyncReadExt;
use zookeeper_client::{Acls, Client, CreateMode, Error, OneshotWatcher};

use super::{MEMBERS, Trouble, unless};
use crate::broker::metadata::Member;
use crate::stored::Format;
use crate::wire::net;

const MEMBER: Format = Format { magic: *b"KLMB", version: 1 };
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_PAUSE: Duration = Duration::from_millis(200);

pub struct Seat {
    pub member: Member,
    /// This session holds it.
    pub own: bool,
}

/// By the znodes' paths, which sort by their sequence numbers.
#[derive(Default)]
pub struct Seats(pub BTreeMap<String, Seat>);

impl Seats {
    /// The result fires at the next change.
    pub(super) async fn refresh(&mut self, zk: &Client) -> Result<OneshotWatcher, Trouble> {
        let (names, watcher) = zk.list_and_watch_children(MEMBERS).await?;
        let paths: Vec<_> = names.iter().map(|name| format!("{MEMBERS}/{name}")).collect();
        self.0.retain(|path, _| paths.contains(path));
        for path in paths {
            if !self.0.contains_key(&path)
                && let Some((data, stat)) = unless(Error::NoNode, zk.get_data(&path).await)?
            {
                let member = MEMBER.decode(&data).with_context(|| format!("cannot read {path}"))?;
                self.0
                    .insert(path, Seat { member, own: stat.ephemeral_owner == zk.session_id().0 });
            }
        }
        Ok(watcher)
    }

    /// Takes a seat, and clears any left from an earlier run or session on this data folder.
    pub(super) async fn join(
        &self,
        zk: &Client,
        me: &Member,
        acls: Acls<'_>,
    ) -> Result<(), Trouble> {
        let mut write = zk.new_multi_writer();
        for (path, Seat { member, .. }) in self.0.iter().filter(|(_, seat)| seat.member.id == me.id)
        {
            if member.directory != me.directory {
                tracing::warn!(address = %member.direct, "waiting for another broker with this ID to go");
                return Ok(());
            }
            write.add_delete(path, None)?;
        }
        let options = CreateMode::EphemeralSequential.with_acls(acls);
        write.add_create(&format!("{MEMBERS}/m-"), &MEMBER.encode(me), &options)?;
        unless(Error::NoNode, write.commit().await.map_err(Error::from))?;
        Ok(())
    }
}

/// Returns when a process that used to accept connections refuses them, which is much sooner than
/// its session would expire. Silence proves nothing, and is left to the session's timeout.
pub async fn died(address: String) {
    let mut was_reachable = false;
    loop {
        let pause = tokio::time::sleep(PROBE_PAUSE / if was_reachable { 20 } else { 1 });
        match net::connect(&address, PROBE_TIMEOUT).await {
            Ok(mut stream) => {
                was_reachable = true;
                let _ = stream.read(&mut [0]).await;
                pause.await;
            }
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && was_reachable => return,
            Err(_) => tokio::time::sleep(PROBE_PAUSE).await,
        }
    }
}
