//! Certificates, and the TLS handshakes that use them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::objects::{oid_registry, oid2abbrev};

use super::net::Stream;

/// The name in the certificate of every internal port. Members are dialled at addresses that no
/// certificate can foresee, and the port's own authority is what tells them from strangers.
pub const PEER_NAME: &str = "peer.klamm.internal";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The files of a `kubernetes.io/tls` Secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Pem {
    /// `tls.crt`: the certificate, and then any intermediates.
    pub chain: String,
    /// `tls.key`.
    pub key: String,
    /// `ca.crt`: whoever may have signed the other end's certificate.
    pub authorities: String,
}

/// What a server asks of its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clients {
    Anyone,
    Certified,
    /// Certified for [`PEER_NAME`].
    Peers,
}

/// A certificate to serve with.
pub struct Acceptor(Reloading<Arc<ServerConfig>>, Clients);

/// A certificate to dial with, and the name that servers must have.
pub struct Connector {
    config: Reloading<Arc<ClientConfig>>,
    server_name: ServerName<'static>,
}

impl Pem {
    pub fn read(folder: &Path, clients: Clients) -> anyhow::Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let authorities = (clients != Clients::Anyone).then(|| read("ca.crt")).transpose()?;
        let authorities = authorities.unwrap_or_default();
        Ok(Self { chain: read("tls.crt")?, key: read("tls.key")?, authorities })
    }

    /// Also proves that the key belongs to the certificate.
    pub fn server_config(&self, clients: Clients) -> anyhow::Result<Arc<ServerConfig>> {
        let verifier = match clients {
            Clients::Anyone => WebPkiClientVerifier::no_client_auth(),
            Clients::Certified | Clients::Peers => {
                WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider())
                    .build()?
            }
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&self.chain, "tls.crt")?, self.private_key()?);
        let mut config = config.context("tls.key does not fit tls.crt")?;
        // A resumed session would outlive the certificate that began it.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }

    /// Without a chain, the client shows no certificate.
    fn client_config(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        if self.chain.is_empty() {
            return Ok(config.with_no_client_auth().into());
        }
        let config = config
            .with_client_auth_cert(certificates(&self.chain, "tls.crt")?, self.private_key()?);
        Ok(config.context("tls.key does not fit tls.crt")?.into())
    }

    fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for authority in certificates(&self.authorities, "ca.crt")? {
            roots.add(authority).context("ca.crt holds a malformed certificate")?;
        }
        Ok(roots)
    }

    fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        // The parser's own error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(unmarked(&self.key));
        key.ok().context("tls.key holds no unencrypted private key in PEM form")
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

fn unmarked(pem: &str) -> &[u8] {
    pem.trim_start_matches('\u{feff}').as_bytes()
}

fn certificates(pem: &str, file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(unmarked(pem)).collect();
    let found = found.unwrap_or_default();
    ensure!(!found.is_empty(), "{file} holds no certificate in PEM form");
    Ok(found)
}

/// The first common name in a certificate's subject.
pub fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned())
}

/// As RFC 2253 writes it, which is how ZooKeeper's `x509` scheme names a client.
pub fn subject(certificate: &CertificateDer) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let mut parts = Vec::new();
    for attribute in certificate.subject().iter_attributes() {
        let kind = attribute.attr_type();
        let mut part =
            oid2abbrev(kind, oid_registry()).map_or(kind.to_id_string(), str::to_owned) + "=";
        for letter in attribute.as_str().ok()?.chars() {
            part.extend(",=+<>#;\"\\".contains(letter).then_some('\\').into_iter().chain([letter]));
        }
        parts.insert(0, part);
    }
    Some(parts.join(",")).filter(|subject| !subject.is_empty())
}

/// When the first certificate ends, in seconds since 1970.
pub fn expiry(chain: &str) -> Option<i64> {
    let first = CertificateDer::from_pem_slice(unmarked(chain)).ok()?;
    Some(x509_parser::parse_x509_certificate(&first).ok()?.1.validity().not_after.timestamp())
}

fn is_peer(certificate: &CertificateDer) -> bool {
    let name = ServerName::try_from(PEER_NAME).expect("it is a host name");
    ParsedCertificate::try_from(certificate).is_ok_and(|it| verify_server_name(&it, &name).is_ok())
}

impl Acceptor {
    /// Follows the files in `folder` as they change. `ca.crt` is needed for certified clients.
    pub fn follow(folder: &Path, clients: Clients) -> anyhow::Result<Self> {
        Reloading::follow(folder, clients, move |pem| pem.server_config(clients))
            .map(|config| Self(config, clients))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        let handshake = TlsAcceptor::from(self.0.current()).accept(stream);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        let stream = Stream::Tls(Box::new(stream.into()));
        if self.1 == Clients::Peers && !stream.peer_certificate().is_some_and(is_peer) {
            let refusal = format!("the certificate is not for {PEER_NAME}");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal));
        }
        Ok(stream)
    }
}

impl Connector {
    /// For internal ports. Follows the files in `folder` as they change.
    pub fn follow(folder: &Path) -> anyhow::Result<Self> {
        let config = Reloading::follow(folder, Clients::Certified, Pem::client_config)?;
        Ok(Self { config, server_name: PEER_NAME.try_into()? })
    }

    pub fn new(pem: &Pem, server_name: &str) -> anyhow::Result<Self> {
        let server_name = server_name.to_owned().try_into()?;
        Ok(Self { config: Reloading::Fixed(pem.client_config()?), server_name })
    }

    /// Under TLS 1.3, a server's refusal of our certificate shows only at the first read.
    pub async fn connect(&self, stream: TcpStream) -> io::Result<Stream> {
        let connector = TlsConnector::from(self.config.current());
        let stream = connector.connect(self.server_name.clone(), stream).await?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }
}

type Build<T> = Box<dyn Fn(&Pem) -> anyhow::Result<T> + Send + Sync>;

/// A value made from certificate files. While they are unusable, the last good value stands.
pub enum Reloading<T> {
    Fixed(T),
    Following { folder: PathBuf, clients: Clients, build: Build<T>, last: Mutex<Loaded<T>> },
}

pub struct Loaded<T> {
    value: T,
    /// As last read, usable or not, so that a fault is reported once.
    pem: Option<Pem>,
    read_at: Instant,
}

impl<T: Clone> Reloading<T> {
    pub fn follow(
        folder: &Path,
        clients: Clients,
        build: impl Fn(&Pem) -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let pem = Pem::read(folder, clients)?;
        let value = build(&pem).with_context(|| format!("cannot use {}", folder.display()))?;
        let last = Mutex::new(Loaded { value, pem: Some(pem), read_at: Instant::now() });
        Ok(Self::Following { folder: folder.to_owned(), clients, build: Box::new(build), last })
    }

    pub fn current(&self) -> T {
        let (folder, clients, build, mut last) = match self {
            Self::Fixed(value) => return value.clone(),
            Self::Following { folder, clients, build, last } => {
                (folder, *clients, build, last.lock())
            }
        };
        if last.read_at.elapsed() >= RELOAD_INTERVAL {
            last.read_at = Instant::now();
            let pem = Pem::read(folder, clients);
            if pem.as_ref().ok() != last.pem.as_ref() {
                last.pem = pem.as_ref().ok().cloned();
                let folder = folder.display();
                match pem.and_then(|pem| build(&pem)) {
                    Ok(value) => {
                        tracing::info!(%folder, "reloaded certificates");
                        last.value = value;
                    }
                    Err(error) => tracing::warn!(%folder, "keeping old certificates: {error:#}"),
                }
            }
        }
        last.value.clone()
    }
}
