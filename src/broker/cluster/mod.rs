//! The broker's life in the coordinator: membership, election and the metadata log.
//!
//! ```text
//! /cluster          the cluster's ID
//! /controller-epoch its version is the epoch, which every write to the log checks
//! /members/m-<n>    one ephemeral znode for each running broker; the lowest is the controller
//! /log              the number of the first entry that a reader needs
//! /log/<n>          metadata records
//! ```

mod access;
mod controlling;
mod link;
mod members;
mod metadata_log;
mod session;

pub use access::Access;
pub use controlling::Inbox;
pub use link::ControllerLink;
pub use session::Session;

const CLUSTER: &str = "/cluster";
const CONTROLLER_EPOCH: &str = "/controller-epoch";
const MEMBERS: &str = "/members";
const LOG: &str = "/log";

#[derive(Debug, thiserror::Error)]
enum Trouble {
    /// Temporary: the work starts over, in a new session if need be.
    #[error(transparent)]
    Coordinator(#[from] zookeeper_client::Error),
    /// The broker must stop.
    #[error(transparent)]
    Fatal(#[from] anyhow::Error),
}

impl From<zookeeper_client::MultiWriteError> for Trouble {
    fn from(error: zookeeper_client::MultiWriteError) -> Self {
        Self::Coordinator(error.into())
    }
}

/// Turns one expected error into `None`.
fn unless<T>(
    expected: zookeeper_client::Error,
    result: Result<T, zookeeper_client::Error>,
) -> Result<Option<T>, zookeeper_client::Error> {
    match result {
        Err(error) if error == expected => Ok(None),
        result => result.map(Some),
    }
}
