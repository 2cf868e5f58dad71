//! How a broker reaches its coordinator, and keeps others out of its znodes.

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use zookeeper_client::{
    Acls, Client, CreateMode, Error, TlsCa, TlsCerts, TlsDynamicCerts, TlsIdentity, TlsOptions,
};

use super::{Trouble, unless};
use crate::wire::tls::{Clients, Reloading};

/// How long a silent broker counts as alive.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Access {
    pub(super) hosts: String,
    pub(super) root: String,
    tls: Option<(Reloading<TlsCerts>, TlsDynamicCerts)>,
}

impl Access {
    /// `connect` is a ZooKeeper connection string, and `tls` a folder of certificates.
    pub fn new(connect: &str, tls: Option<&Path>) -> anyhow::Result<Self> {
        let (hosts, root) = connect.split_at(connect.find('/').unwrap_or(connect.len()));
        let root = Some(root.trim_end_matches('/')).filter(|root| !root.is_empty());
        let files = tls.map(|folder| {
            Reloading::follow(folder, Clients::Certified, |pem| {
                let identity = TlsIdentity::from_pem(&pem.chain, &pem.key)?;
                let certificates = TlsCerts::builder().with_ca(TlsCa::from_pem(&pem.authorities)?);
                Ok(certificates.with_identity(identity).build()?)
            })
        });
        let tls = files.transpose()?.map(|files| {
            let in_use = TlsDynamicCerts::new(files.current());
            (files, in_use)
        });
        Ok(Self { hosts: hosts.to_owned(), root: root.unwrap_or("/klamm").to_owned(), tls })
    }

    pub(super) async fn connect(&self) -> Result<Client, Error> {
        // Failing eagerly avoids the client's own back-off, which grows past a second.
        let connector =
            Client::connector().with_session_timeout(SESSION_TIMEOUT).with_fail_eagerly();
        match &self.tls {
            None => connector.connect(&self.hosts).await,
            Some((_, in_use)) => {
                let options = TlsOptions::new().with_certs(in_use.clone());
                connector.with_tls(options).secure_connect(&self.hosts).await
            }
        }
    }

    /// A session reconnects by itself, so its certificates are kept current from outside.
    pub(super) async fn follow_certificates(&self) -> ! {
        let Some((files, in_use)) = &self.tls else { std::future::pending().await };
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            in_use.update(files.current());
        }
    }

    /// With a certificate, only its subject gets in.
    pub(super) fn acls(&self) -> Acls<'static> {
        if self.tls.is_some() { Acls::creator_all() } else { Acls::anyone_all() }
    }

    pub(super) async fn create_root(&self, zk: &Client) -> Result<(), Error> {
        if let Some((parent, _)) =
            self.root.rsplit_once('/').filter(|(parent, _)| !parent.is_empty())
        {
            zk.mkdir(parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        }
        let created =
            zk.create(&self.root, &[], &CreateMode::Persistent.with_acls(self.acls())).await;
        unless(Error::NodeExists, created).map(drop)
    }

    /// Someone else may have made the root first, and kept a way in.
    pub(super) async fn check_private(&self, zk: &Client) -> Result<(), Trouble> {
        if self.tls.is_none() {
            return Ok(());
        }
        match unless(Error::NoNode, zk.get_acl(&self.root).await)? {
            Some((acl, _)) if acl.len() > 1 || acl.iter().any(|it| it.scheme() != "x509") => {
                Err(anyhow!(
                    "{} on the coordinator is open to others; delete it, or use another path",
                    self.root
                )
                .into())
            }
            _ => Ok(()),
        }
    }
}
