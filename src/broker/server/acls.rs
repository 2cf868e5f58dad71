//! Listing, adding and removing ACLs.

use std::net::IpAddr;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::*;

use super::{Server, text};
use crate::broker::auth::Rights;
use crate::broker::controller::{Answer, Command};
use crate::broker::metadata::AclFilter;
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::wire::kafka::acl::{Acl, CLUSTER, Kind, Operation, Pattern, Permission, WILDCARD};

pub const MAX_NAME_BYTES: usize = 1024;

/// Describing and deleting take the same fields, under two types.
macro_rules! filter_of {
    ($message:expr) => {
        AclFilter {
            kind: $message.resource_type_filter,
            name: $message.resource_name_filter.as_deref().map(str::to_owned),
            pattern: $message.pattern_type_filter,
            principal: $message.principal_filter.as_deref().map(str::to_owned),
            host: $message.host_filter.as_deref().map(str::to_owned),
            operation: $message.operation,
            permission: $message.permission_type,
        }
    };
}

/// The fields that say who may do what.
macro_rules! grant_as {
    ($message:ty, $acl:expr) => {
        <$message>::default()
            .with_principal(text(&$acl.principal))
            .with_host(text(&$acl.host))
            .with_operation($acl.operation as i8)
            .with_permission_type($acl.permission as i8)
    };
}

impl Server {
    pub(super) fn describe_acls(
        &self,
        rights: &Rights,
        request: DescribeAclsRequest,
    ) -> DescribeAclsResponse {
        let response = DescribeAclsResponse::default().with_error_message(None);
        if let Err(error) = rights.check_security(Operation::Describe) {
            return response.with_error_code(error.code());
        }
        let mut acls = self.store.view().image.security.find_acls(&filter_of!(request));
        acls.sort();
        let resources =
            acls.chunk_by(|a, b| (a.kind, &a.name, a.pattern) == (b.kind, &b.name, b.pattern));
        let resources = resources.map(|acls| {
            DescribeAclsResource::default()
                .with_resource_type(acls[0].kind as i8)
                .with_resource_name(text(&acls[0].name))
                .with_pattern_type(acls[0].pattern as i8)
                .with_acls(acls.iter().map(|acl| grant_as!(AclDescription, acl)).collect())
        });
        response.with_resources(resources.collect())
    }

    pub(super) async fn create_acls(
        &self,
        rights: &Rights,
        request: CreateAclsRequest,
    ) -> CreateAclsResponse {
        let commands = request.creations.iter().map(|creation| {
            rights.check_security(Operation::Alter)?;
            checked(creation).map(Command::AddAcl)
        });
        let answers = self.forward(commands.enumerate().collect(), false, 0).await;
        let results = answers.into_iter().map(|answer| outcome_as!(AclCreationResult, answer));
        CreateAclsResponse::default().with_results(results.collect())
    }

    pub(super) async fn delete_acls(
        &self,
        rights: &Rights,
        request: DeleteAclsRequest,
    ) -> DeleteAclsResponse {
        let commands = request.filters.iter().map(|filter| {
            rights.check_security(Operation::Alter)?;
            Ok(Command::RemoveAcls(filter_of!(filter)))
        });
        let answers = self.forward(commands.enumerate().collect(), false, 0).await;
        let results = answers.into_iter().map(|answer| {
            let result = outcome_as!(DeleteAclsFilterResult, answer);
            let Ok(Answer::RemovedAcls(acls)) = answer else { return result };
            let removed = acls.iter().map(|acl| {
                grant_as!(DeleteAclsMatchingAcl, acl)
                    .with_error_message(None)
                    .with_resource_type(acl.kind as i8)
                    .with_resource_name(text(&acl.name))
                    .with_pattern_type(acl.pattern as i8)
            });
            result.with_matching_acls(removed.collect())
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}

fn checked(creation: &AclCreation) -> Result<Acl, Refusal> {
    let AclCreation { resource_name: name, principal, host, .. } = creation;
    let (Some(kind), Some(pattern), Some(operation), Some(permission)) = (
        Kind::from_code(creation.resource_type),
        Pattern::from_code(creation.resource_pattern_type),
        Operation::from_code(creation.operation),
        Permission::from_code(creation.permission_type),
    ) else {
        refuse!(
            InvalidRequest,
            "an ACL needs one resource type, pattern type, operation and permission"
        );
    };
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || (kind == Kind::Cluster && &**name != CLUSTER)
    {
        refuse!(
            InvalidRequest,
            "a resource's name has 1 to {MAX_NAME_BYTES} bytes, and the cluster's is {CLUSTER}"
        );
    }
    if !principal.contains(':') || principal.len() > MAX_NAME_BYTES {
        refuse!(
            InvalidRequest,
            "a principal has the form User:name, in at most {MAX_NAME_BYTES} bytes"
        );
    }
    // A denial that can never match would only look like protection.
    if &**host != WILDCARD && host.parse::<IpAddr>().is_err() {
        refuse!(InvalidRequest, "a host is * or an IP address, not {:?}", &**host);
    }
    let (name, principal, host) = (name.to_string(), principal.to_string(), host.to_string());
    Ok(Acl { kind, name, pattern, principal, host, operation, permission })
}
