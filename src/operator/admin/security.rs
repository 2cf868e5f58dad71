//! Users' passwords, ACLs and quotas. Setting each to what it is already changes nothing.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;

use super::{Admin, accepted, only, text};
use crate::wire::kafka::acl::{ANY, Acl, Kind, Operation, Pattern, Permission, principal};
use crate::wire::kafka::scram::Mechanism;

/// The least that Kafka allows: the passwords are random, so there is no guessing to slow down.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

pub struct Password {
    pub text: String,
    pub salt: String,
}

/// Bytes per second.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    pub produce: Option<f64>,
    pub consume: Option<f64>,
}

impl Admin {
    pub async fn set_password(
        &self,
        user: &str,
        password: Option<&Password>,
    ) -> anyhow::Result<()> {
        // One at a time, since Kafka refuses all deletions if one finds nothing.
        for mechanism in Mechanism::ALL {
            let request = AlterUserScramCredentialsRequest::default();
            let request = match password {
                None => request.with_deletions(vec![
                    ScramCredentialDeletion::default()
                        .with_name(text(user))
                        .with_mechanism(mechanism as i8),
                ]),
                Some(Password { text: password, salt }) => request.with_upsertions(vec![
                    ScramCredentialUpsertion::default()
                        .with_name(text(user))
                        .with_mechanism(mechanism as i8)
                        .with_iterations(ITERATIONS.get() as i32)
                        .with_salt(salt.clone().into())
                        .with_salted_password(
                            mechanism.salted_password(password, salt.as_bytes(), ITERATIONS).into(),
                        ),
                ]),
            };
            let result = only(self.call(&request).await?.results)?;
            if result.error_code != ResponseError::ResourceNotFound.code() {
                accepted(result.error_code, result.error_message)
                    .context("cannot set the password")?;
            }
        }
        Ok(())
    }

    pub async fn set_quota(&self, user: &str, rates: Rates) -> anyhow::Result<()> {
        let ops = [("producer_byte_rate", rates.produce), ("consumer_byte_rate", rates.consume)]
            .map(|(key, rate)| {
                OpData::default()
                    .with_key(key.into())
                    .with_value(rate.unwrap_or(0.0))
                    .with_remove(rate.is_none())
            });
        let entity = EntityData::default()
            .with_entity_type("user".into())
            .with_entity_name(Some(text(user)));
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(ops.into());
        let result = only(
            self.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]))
                .await?
                .entries,
        )?;
        accepted(result.error_code, result.error_message).context("cannot set the quota")
    }

    /// Makes `wanted` the user's only ACLs. It adds first, so no right that stays ever lapses.
    pub async fn set_acls(&self, user: &str, wanted: &BTreeSet<Acl>) -> anyhow::Result<()> {
        let actual = self.acls(Some(principal(user))).await?;
        let mut missing: Vec<_> = wanted.difference(&actual).collect();
        missing.sort_by_key(|acl| acl.permission);
        let creations = missing.iter().map(|acl| {
            AclCreation::default()
                .with_resource_type(acl.kind as i8)
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(acl.pattern as i8)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        let filters = actual.difference(wanted).map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.kind as i8)
                .with_resource_name_filter(Some(text(&acl.name)))
                .with_pattern_type_filter(acl.pattern as i8)
                .with_principal_filter(Some(text(&acl.principal)))
                .with_host_filter(Some(text(&acl.host)))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        let create = CreateAclsRequest::default().with_creations(creations.collect());
        let delete = DeleteAclsRequest::default().with_filters(filters.collect());
        let created = self
            .call(&create)
            .await?
            .results
            .into_iter()
            .map(|it| (it.error_code, it.error_message));
        let deleted = self
            .call(&delete)
            .await?
            .filter_results
            .into_iter()
            .map(|it| (it.error_code, it.error_message));
        created
            .chain(deleted)
            .try_for_each(|(code, why)| accepted(code, why))
            .context("cannot set the ACLs")
    }

    /// Everyone with a password or an ACL.
    pub async fn users(&self) -> anyhow::Result<BTreeSet<String>> {
        let described =
            self.call(&DescribeUserScramCredentialsRequest::default().with_users(None)).await?;
        accepted(described.error_code, described.error_message).context("cannot list the users")?;
        let granted = self.acls(None).await?.into_iter();
        let granted =
            granted.filter_map(|acl| Some(acl.principal.strip_prefix("User:")?.to_owned()));
        Ok(described.results.iter().map(|result| result.user.to_string()).chain(granted).collect())
    }

    async fn acls(&self, principal: Option<String>) -> anyhow::Result<BTreeSet<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(principal.map(Into::into))
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let response = self.call(&request).await?;
        accepted(response.error_code, response.error_message).context("cannot list the ACLs")?;
        let acls = response.resources.iter().flat_map(|resource| {
            resource.acls.iter().filter_map(|acl| {
                Some(Acl {
                    kind: Kind::from_code(resource.resource_type)?,
                    name: resource.resource_name.to_string(),
                    pattern: Pattern::from_code(resource.pattern_type)?,
                    principal: acl.principal.to_string(),
                    host: acl.host.to_string(),
                    operation: Operation::from_code(acl.operation)?,
                    permission: Permission::from_code(acl.permission_type)?,
                })
            })
        });
        Ok(acls.collect())
    }
}
