//! A connection to one Kafka-protocol server.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::BytesMut;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::wire::frame::{FrameReader, put_frame};
use crate::wire::net::{Dialer, Stream};

const MAX_RESPONSE_BYTES: usize = 128 * 1024 * 1024;

/// Drop it after an error or a cancelled call.
pub struct Connection {
    address: String,
    frames: FrameReader<Stream>,
    timeout: Duration,
    last_correlation_id: i32,
    offered: Vec<ApiVersion>,
}

impl Connection {
    /// `timeout` bounds connecting, and then each call.
    pub async fn open(dialer: &Dialer, address: &str, timeout: Duration) -> anyhow::Result<Self> {
        let stream = dialer
            .connect(address, timeout)
            .await
            .with_context(|| format!("cannot connect to {address}"))?;
        let mut connection = Self {
            address: address.to_owned(),
            frames: FrameReader::new(stream, MAX_RESPONSE_BYTES),
            timeout,
            last_correlation_id: 0,
            offered: Vec::new(),
        };
        let versions = connection.call_at(0, &ApiVersionsRequest::default()).await?;
        if let Some(error) = versions.error_code.err() {
            return Err(error).with_context(|| format!("{address} did not list its APIs"));
        }
        connection.offered = versions.api_keys;
        Ok(connection)
    }

    /// The newest version of the request that both sides know.
    pub fn version_of<R: Request>(&self) -> anyhow::Result<i16> {
        self.offered
            .iter()
            .find(|api| api.api_key == R::KEY && api.min_version <= R::VERSIONS.max)
            .map(|api| api.max_version.min(R::VERSIONS.max))
            .with_context(|| format!("{} does not offer API {}", self.address, R::KEY))
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> anyhow::Result<R::Response> {
        self.call_at(self.version_of::<R>()?, request).await
    }

    pub async fn call_at<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> anyhow::Result<R::Response> {
        let timeout = self.timeout;
        let exchange = async {
            self.send(version, request).await?;
            let (correlation_id, response) = self.receive::<R>(version).await?;
            ensure!(correlation_id == self.last_correlation_id, "a reply is out of order");
            Ok(response)
        };
        let reply = tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|e| Err(e.into()));
        reply.with_context(|| format!("no answer from {} to API {}", self.address, R::KEY))
    }

    /// The next reply, with its correlation ID. It has no timeout, and cancelling it loses nothing.
    pub async fn receive<R: Request>(
        &mut self,
        version: i16,
    ) -> anyhow::Result<(i32, R::Response)> {
        let mut frame = self.frames.expect().await?.freeze();
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        Ok((header.correlation_id, R::Response::decode(&mut frame, version)?))
    }

    /// Does not wait for a reply.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> anyhow::Result<()> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_correlation_id)
            .with_client_id(Some(StrBytes::from_static_str("klamm")));
        let mut out = BytesMut::new();
        put_frame(&mut out, |out| {
            header.encode(out, R::header_version(version))?;
            request.encode(out, version)
        })?;
        Ok(self.frames.get_mut().send(&out).await?)
    }
}
