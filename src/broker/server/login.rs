//! The SASL exchange that opens a connection to a SCRAM listener.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Server;
use super::apis::{Call, Header, api_versions};
use crate::broker::auth::{Challenge, Identity};
use crate::broker::gather::Gather;
use crate::broker::socket::Socket;
use crate::wire::kafka::scram::Mechanism;

/// Slows down guessing.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
const FAILURE: &str = "Authentication failed: unknown user or wrong password";

pub async fn scram(server: &Server, socket: &mut Socket) -> anyhow::Result<Identity> {
    let (mechanism, is_bare) = agree(socket).await?;
    let mut exchange = Exchange { socket, is_bare, asked: None };
    let first = exchange.receive().await?;
    let challenge =
        Challenge::new(mechanism, &first, &server.store.view().image.security, rand::random());
    if let Some(challenge) = challenge {
        exchange.send(challenge.message.clone()).await?;
        if let Some((identity, proof)) = challenge.verify(&exchange.receive().await?) {
            return exchange.send(proof).await.map(|()| identity);
        }
    }
    tokio::time::sleep(FAILURE_DELAY).await;
    if let Some(header) = exchange.asked {
        let refusal = SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(FAILURE.into()));
        respond(exchange.socket, header, &refusal).await?;
    }
    bail!(FAILURE)
}

/// Also tells whether the tokens come as bare frames, as they do after version 0.
async fn agree(socket: &mut Socket) -> anyhow::Result<(Mechanism, bool)> {
    loop {
        let Call { header, body, .. } = Call::parse(socket.frames.expect().await?)?;
        match header.api {
            ApiKey::ApiVersions => {
                let mut out = Gather::default();
                api_versions(header, &mut out)?;
                socket.send(&mut out).await?;
            }
            ApiKey::SaslHandshake => {
                let asked = SaslHandshakeRequest::decode(&mut body.rest.freeze(), header.version)?
                    .mechanism;
                let mechanism = Mechanism::ALL.into_iter().find(|it| it.name() == &*asked);
                let response = SaslHandshakeResponse::default()
                    .with_mechanisms(Mechanism::ALL.map(|it| it.name().into()).into())
                    .with_error_code(
                        mechanism.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0),
                    );
                respond(socket, header, &response).await?;
                return Ok((
                    mechanism.context("the client wants a mechanism other than SCRAM")?,
                    header.version == 0,
                ));
            }
            api => bail!("{api:?} came before authentication"),
        }
    }
}

struct Exchange<'a> {
    socket: &'a mut Socket,
    is_bare: bool,
    asked: Option<Header>,
}

impl Exchange<'_> {
    async fn receive(&mut self) -> anyhow::Result<Bytes> {
        let frame = self.socket.frames.expect().await?;
        if self.is_bare {
            return Ok(frame.freeze());
        }
        let Call { header, body, .. } = Call::parse(frame)?;
        ensure!(
            header.api == ApiKey::SaslAuthenticate,
            "{:?} came before authentication",
            header.api
        );
        self.asked = Some(header);
        Ok(SaslAuthenticateRequest::decode(&mut body.rest.freeze(), header.version)?.auth_bytes)
    }

    async fn send(&mut self, token: String) -> anyhow::Result<()> {
        let Some(header) = self.asked else {
            return Ok(self.socket.send_frame(token.as_bytes()).await?);
        };
        let response = SaslAuthenticateResponse::default()
            .with_error_message(None)
            .with_auth_bytes(token.into());
        respond(self.socket, header, &response).await
    }
}

async fn respond(
    socket: &mut Socket,
    header: Header,
    response: &impl Encodable,
) -> anyhow::Result<()> {
    let mut out = Gather::default();
    header.respond(response, &mut out)?;
    Ok(socket.send(&mut out).await?)
}
