//! `klamm backup` and `klamm restore`.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use crate::coordinator::backup;
use crate::wire::net::Dialer;
use crate::wire::tls::Connector;

#[derive(clap::Args)]
pub struct Args {
    /// The backup, or - for the standard stream
    file: PathBuf,
    /// Any member's peer port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:2888")]
    member: String,
    /// As for the members
    #[arg(long, value_name = "DIR")]
    peer_tls: Option<PathBuf>,
}

impl Args {
    fn dialer(&self) -> anyhow::Result<Dialer> {
        Ok(Dialer(self.peer_tls.as_deref().map(Connector::follow).transpose()?.map(Arc::new)))
    }

    fn is_stream(&self) -> bool {
        self.file.as_os_str() == "-"
    }
}

pub async fn save(args: Args) -> anyhow::Result<()> {
    let dialer = args.dialer()?;
    // An earlier backup of that name stays until this one is whole.
    let draft = args.file.with_added_extension("new");
    let file = match args.is_stream() {
        true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        false => File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft),
    };
    let file = file.with_context(|| format!("cannot write {}", draft.display()))?;
    let saved = backup::save(&dialer, &args.member, &file).await;
    if !args.is_stream() {
        match saved {
            Ok(_) => file.sync_all().and_then(|()| fs::rename(&draft, &args.file))?,
            Err(_) => fs::remove_file(&draft)?,
        }
    }
    if !saved? {
        tracing::warn!("this member has no leader, so the backup may lack the latest writes");
    }
    Ok(())
}

pub async fn restore(args: Args) -> anyhow::Result<()> {
    let file = match args.is_stream() {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(&args.file),
    };
    let file = file.with_context(|| format!("cannot read {}", args.file.display()))?;
    backup::restore(&args.dialer()?, &args.member, file).await
}
