//! Connections that are kept between exchanges, since a TLS handshake costs more than most of those.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_KEPT: usize = 128;
/// Short enough that nothing on the way has forgotten the connection.
const MAX_IDLE: Duration = Duration::from_secs(30);

/// Each with its peer and its last use, oldest first.
pub struct Spares<Peer, Connection>(Mutex<Vec<(Peer, Instant, Connection)>>);

impl<Peer, Connection> Default for Spares<Peer, Connection> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Peer: PartialEq, Connection> Spares<Peer, Connection> {
    /// Runs `exchange` on a kept connection, or failing that on a new one, so it must be safe to
    /// repeat. A connection whose exchange fails or is cancelled is closed.
    pub async fn lend<T, E, Exchange: Future<Output = Result<(Connection, T), E>>>(
        &self,
        peer: Peer,
        open: impl Future<Output = Result<Connection, E>>,
        exchange: impl Fn(Connection) -> Exchange,
    ) -> Result<T, E> {
        if let Some(kept) = self.take(&peer) {
            if let Ok((connection, answer)) = exchange(kept).await {
                self.keep(peer, connection);
                return Ok(answer);
            }
            // The peer has probably restarted, which closed the others too.
            self.0.lock().retain(|(other, ..)| *other != peer);
        }
        let (connection, answer) = exchange(open.await?).await?;
        self.keep(peer, connection);
        Ok(answer)
    }

    fn take(&self, peer: &Peer) -> Option<Connection> {
        let (mut kept, now) = (self.0.lock(), Instant::now());
        kept.retain(|&(_, used, _)| now - used < MAX_IDLE);
        let newest = kept.iter().rposition(|(other, ..)| other == peer)?;
        Some(kept.remove(newest).2)
    }

    fn keep(&self, peer: Peer, connection: Connection) {
        let mut kept = self.0.lock();
        if kept.len() == MAX_KEPT {
            kept.remove(0);
        }
        kept.push((peer, Instant::now(), connection));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_serves_its_own_peer_until_it_breaks() {
        let spares = Spares::default();
        let used = async |peer, new: u8, broken: u8| {
            let exchange = |it| async move { if it == broken { Err(()) } else { Ok((it, it)) } };
            spares.lend(peer, async { Ok(new) }, exchange).await
        };
        assert_eq!(used('a', 1, 0).await, Ok(1));
        assert_eq!(used('b', 2, 0).await, Ok(2));
        assert_eq!(used('a', 3, 0).await, Ok(1));
        assert_eq!(used('a', 4, 1).await, Ok(4));
        assert_eq!(used('c', 5, 5).await, Err(()));
        assert_eq!(used('c', 6, 0).await, Ok(6));
    }
}
