//! Previews are served on the pod's loopback address, so only those who may forward a port to the
//! operator can ask.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use bytes::BytesMut;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Finding, Proposal, preview};
use crate::operator::context::Context;
use crate::operator::lease;
use crate::wire::frame::{FrameReader, put_frame};
use crate::wire::net;

const PORT: u16 = 9088;
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

type Answer = Result<Vec<Finding>, String>;

/// One at a time, which bounds the memory.
pub async fn serve(context: Arc<Context>) -> anyhow::Result<()> {
    let listener = net::listen((Ipv4Addr::LOCALHOST, PORT).into()).await?;
    loop {
        let (mut stream, _) = net::accept(&listener, net::Callers::Peers).await;
        let exchange = async {
            let findings = async { preview(&context, receive(&mut stream).await?).await }.await;
            send(&mut stream, &findings.map_err(|error| format!("{error:#}"))).await
        };
        if let Ok(Err(error)) = timeout(PATIENCE, exchange).await {
            tracing::debug!("cannot send a preview: {error:#}");
        }
    }
}

/// Without a namespace, it looks for the operator in all.
pub async fn ask(
    client: &Client,
    namespace: Option<&str>,
    proposal: &Proposal,
) -> anyhow::Result<Vec<Finding>> {
    let (namespace, pod) = lease::holder(client, namespace).await?;
    let exchange = async {
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
        let mut tunnel = pods.portforward(&pod, &[PORT]).await?;
        let mut stream = tunnel.take_stream(PORT).expect("it was asked for");
        send(&mut stream, proposal).await?;
        receive::<Answer>(&mut stream).await
    };
    let answer = timeout(2 * PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
    answer
        .with_context(|| format!("no answer from pod {namespace}/{pod}"))?
        .map_err(|why| anyhow!(why))
}

async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> anyhow::Result<()> {
    let (mut out, text) = (BytesMut::new(), serde_json::to_vec(message)?);
    put_frame(&mut out, |out| out.extend_from_slice(&text));
    Ok(stream.write_all(&out).await?)
}

async fn receive<T: DeserializeOwned>(stream: impl AsyncRead + Unpin) -> anyhow::Result<T> {
    Ok(serde_json::from_slice(&FrameReader::new(stream, MAX_MESSAGE_BYTES).expect().await?)?)
}
