//! Listing and changing SCRAM credentials.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::*;

use super::acls::MAX_NAME_BYTES;
use super::{Server, text};
use crate::broker::auth::Rights;
use crate::broker::controller::Command;
use crate::broker::metadata::Credential;
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::wire::kafka::acl::Operation;
use crate::wire::kafka::scram::{ITERATIONS, Mechanism};

/// A mechanism's code, and its new credential if it is not to be deleted.
type Change<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

impl Server {
    pub(super) fn describe_credentials(
        &self,
        rights: &Rights,
        request: DescribeUserScramCredentialsRequest,
    ) -> DescribeUserScramCredentialsResponse {
        let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
        if let Err(error) = rights.check_security(Operation::Describe) {
            return response.with_error_code(error.code());
        }
        let all = &self.store.view().image.security.credentials;
        let mut users: BTreeSet<&str> =
            request.users.iter().flatten().map(|user| &*user.name).collect();
        if users.is_empty() {
            users.extend(all.keys().map(String::as_str));
        }
        let results = users.into_iter().map(|user| {
            let result = DescribeUserScramCredentialsResult::default()
                .with_user(text(user))
                .with_error_message(None);
            let Some(own) = all.get(user) else {
                return result.with_error_code(ResponseError::ResourceNotFound.code());
            };
            let infos = own.iter().map(|(&mechanism, credential)| {
                CredentialInfo::default()
                    .with_mechanism(mechanism as i8)
                    .with_iterations(credential.iterations)
            });
            result.with_credential_infos(infos.collect())
        });
        response.with_results(results.collect())
    }

    pub(super) async fn alter_credentials(
        &self,
        rights: &Rights,
        request: AlterUserScramCredentialsRequest,
    ) -> AlterUserScramCredentialsResponse {
        let mut by_user = BTreeMap::<&str, Vec<Change>>::new();
        request
            .deletions
            .iter()
            .for_each(|it| by_user.entry(&it.name).or_default().push((it.mechanism, None)));
        request
            .upsertions
            .iter()
            .for_each(|it| by_user.entry(&it.name).or_default().push((it.mechanism, Some(it))));
        let commands = by_user.iter().map(|(user, changes)| (user, command(rights, user, changes)));
        let answers = self.forward(commands.collect(), false, 0).await;
        let results = by_user.keys().zip(answers).map(|(user, answer)| {
            outcome_as!(AlterUserScramCredentialsResult, answer).with_user(text(user))
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn command(rights: &Rights, user: &str, changes: &[Change]) -> Result<Command, Refusal> {
    rights.check_security(Operation::Alter)?;
    if !(1..=MAX_NAME_BYTES).contains(&user.len()) {
        refuse!(UnacceptableCredential, "a user's name has 1 to {MAX_NAME_BYTES} bytes");
    }
    let mut checked = BTreeMap::new();
    for &(code, new) in changes {
        let Some(mechanism) = Mechanism::ALL.into_iter().find(|&it| it as i8 == code) else {
            refuse!(UnsupportedSaslMechanism, "there is no SCRAM mechanism {code}");
        };
        if new.is_some_and(|it| {
            !ITERATIONS.contains(&it.iterations) || it.salt.len() > MAX_NAME_BYTES
        }) {
            refuse!(
                UnacceptableCredential,
                "iterations must be in {ITERATIONS:?}, and the salt at most {MAX_NAME_BYTES} bytes"
            );
        }
        let new =
            new.map(|it| Credential::new(mechanism, &it.salt, it.iterations, &it.salted_password));
        if checked.insert(mechanism, new).is_some() {
            refuse!(DuplicateResource, "the request names a credential more than once");
        }
    }
    Ok(Command::SetCredentials(user.to_owned(), checked.into_iter().collect()))
}
