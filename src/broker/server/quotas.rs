//! Listing and changing quotas.

use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request as alter,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};

use super::acls::MAX_NAME_BYTES;
use super::{Server, text};
use crate::broker::auth::Rights;
use crate::broker::controller::Command;
use crate::broker::metadata::{Direction, Entity, Whom};
use crate::broker::refusal::{Outcome, Refusal, refuse};
use crate::wire::kafka::acl::Operation;

const KEYS: [(&str, Direction); 2] =
    [("producer_byte_rate", Direction::Produce), ("consumer_byte_rate", Direction::Consume)];
const MATCH_EXACTLY: i8 = 0;
const MATCH_DEFAULT: i8 = 1;

/// Those that are set, under Kafka's names.
fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    [("user", &entity.user), ("client-id", &entity.client)].into_iter().filter_map(
        |(kind, whom)| match whom {
            Whom::Unset => None,
            Whom::Default => Some((kind, None)),
            Whom::Named(name) => Some((kind, Some(&**name))),
        },
    )
}

impl Server {
    pub(super) fn describe_quotas(
        &self,
        rights: &Rights,
        request: DescribeClientQuotasRequest,
    ) -> DescribeClientQuotasResponse {
        let response = DescribeClientQuotasResponse::default().with_error_message(None);
        if let Err(error) = rights.check_security(Operation::DescribeConfigs) {
            return response.with_error_code(error.code()).with_entries(None);
        }
        let matches = |entity: &Entity| {
            let has_all = request.components.iter().all(|wanted| {
                parts(entity).any(|(kind, name)| {
                    kind == &*wanted.entity_type
                        && match wanted.match_type {
                            MATCH_EXACTLY => name.is_some() && name == wanted._match.as_deref(),
                            MATCH_DEFAULT => name.is_none(),
                            _ => true,
                        }
                })
            });
            has_all && (!request.strict || parts(entity).count() == request.components.len())
        };
        let quotas = &self.store.view().image.security.quotas;
        let entries = quotas.iter().filter(|(entity, _)| matches(entity)).map(|(entity, rates)| {
            let entity = parts(entity).map(|(kind, name)| {
                described::EntityData::default()
                    .with_entity_type(kind.into())
                    .with_entity_name(name.map(text))
            });
            let values = KEYS.iter().filter_map(|&(key, direction)| {
                Some(
                    described::ValueData::default()
                        .with_key(key.into())
                        .with_value(*rates.get(&direction)? as f64),
                )
            });
            described::EntryData::default()
                .with_entity(entity.collect())
                .with_values(values.collect())
        });
        response.with_entries(Some(entries.collect()))
    }

    pub(super) async fn alter_quotas(
        &self,
        rights: &Rights,
        request: AlterClientQuotasRequest,
    ) -> AlterClientQuotasResponse {
        let commands = request.entries.iter().map(|entry| command(rights, entry));
        let answers = self.forward(commands.enumerate().collect(), request.validate_only, 0).await;
        let entries = request.entries.into_iter().zip(answers).map(|(entry, answer)| {
            let entity = entry.entity.into_iter().map(|part| {
                altered::EntityData::default()
                    .with_entity_type(part.entity_type)
                    .with_entity_name(part.entity_name)
            });
            outcome_as!(altered::EntryData, answer).with_entity(entity.collect())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

fn command(rights: &Rights, entry: &alter::EntryData) -> Result<Command, Refusal> {
    rights.check_security(Operation::AlterConfigs)?;
    let mut entity = Entity::default();
    for part in &entry.entity {
        let whom =
            part.entity_name.as_ref().map_or(Whom::Default, |name| Whom::Named(name.to_string()));
        match &*part.entity_type {
            _ if part.entity_name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) => {
                refuse!(InvalidRequest, "a name has at most {MAX_NAME_BYTES} bytes")
            }
            "user" => entity.user = whom,
            "client-id" => entity.client = whom,
            kind => {
                refuse!(InvalidRequest, "quotas are for a user or a client-id, not for {kind:?}")
            }
        }
    }
    if entity == Entity::default() {
        refuse!(InvalidRequest, "a quota needs a user or a client-id");
    }
    let changes = entry.ops.iter().map(|op| match KEYS.iter().find(|(key, _)| *key == &*op.key) {
        None => refuse!(InvalidRequest, "{:?} is not supported; only byte rates are", &*op.key),
        Some(&(_, direction)) if op.remove => Ok((direction, None)),
        Some(&(_, direction)) if op.value >= 1.0 => Ok((direction, Some(op.value as u64))),
        Some((key, _)) => refuse!(InvalidRequest, "{key} must be at least 1"),
    });
    Ok(Command::SetQuota(entity, changes.collect::<Result<_, _>>()?))
}
