//! The server's side of a SCRAM exchange (RFC 5802). Any fault gives `None`, and no reason.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Identity;
use crate::broker::metadata::{Credential, Security};
use crate::wire::kafka::scram::Mechanism;

pub struct Challenge {
    mechanism: Mechanism,
    user: String,
    credential: Credential,
    /// The client's header, which it must repeat.
    header: String,
    client_first: String,
    nonce: String,
    /// What to send to the client.
    pub message: String,
}

impl Challenge {
    pub fn new(
        mechanism: Mechanism,
        first: &[u8],
        security: &Security,
        random: [u8; 18],
    ) -> Option<Self> {
        let mut parts = str::from_utf8(first).ok()?.splitn(3, ',');
        let (binding, acting_as, client_first) = (parts.next()?, parts.next()?, parts.next()?);
        let mut fields = client_first.split(',');
        let (name, nonce) =
            (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        let acts_as_itself = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
        if !matches!(binding, "n" | "y") || !acts_as_itself {
            return None;
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let credential = security.credential(&user, mechanism)?.clone();
        let nonce = format!("{nonce}{}", hex::encode(random));
        let salt = BASE64_STANDARD.encode(&credential.salt);
        let message = format!("r={nonce},s={salt},i={}", credential.iterations);
        let (header, client_first) = (format!("{binding},{acting_as},"), client_first.to_owned());
        Some(Self { mechanism, user, credential, header, client_first, nonce, message })
    }

    /// Returns who it is, and the server's own proof.
    pub fn verify(self, last: &[u8]) -> Option<(Identity, String)> {
        let Self { mechanism, user, credential, header, client_first, nonce, message } = self;
        let (unproved, proof) = str::from_utf8(last).ok()?.rsplit_once(",p=")?;
        let mut fields = unproved.split(',');
        let repeats_header = fields.next()?.strip_prefix("c=")? == BASE64_STANDARD.encode(header);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let repeats_nonce = fields.next()?.strip_prefix("r=")?.ends_with(&nonce);

        let transcript = format!("{client_first},{message},{unproved}");
        let signature = mechanism.sign(&credential.stored_key, transcript.as_bytes());
        let proof = BASE64_STANDARD.decode(proof).ok().filter(|it| it.len() == signature.len())?;
        let client_key: Vec<_> = proof.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        verify_slices_are_equal(&mechanism.hash(&client_key), &credential.stored_key).ok()?;
        let own_proof =
            BASE64_STANDARD.encode(mechanism.sign(&credential.server_key, transcript.as_bytes()));
        (repeats_header && repeats_nonce).then(|| {
            (Identity::user(user, Some((mechanism, credential))), format!("v={own_proof}"))
        })
    }
}
