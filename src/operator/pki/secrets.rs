//! The Secrets that the operator writes. It never overwrites one that is not its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};

use crate::operator::context::Context;
use crate::operator::names;
use crate::operator::outcome::Outcome;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Content {
    pub data: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// Where a Secret is, and whose it is.
pub struct Place<'a> {
    pub namespace: &'a str,
    pub name: String,
    pub owner: &'a OwnerReference,
    /// The label that has the owner's name, so that a change triggers its pass.
    pub label: Option<&'static str>,
    pub outlives_owner: bool,
    /// Only reads it.
    pub is_paused: bool,
}

impl Content {
    pub fn of(secret: &Secret) -> Self {
        let data = secret.data.iter().flatten();
        let data =
            data.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into_owned()));
        Self { data: data.collect(), annotations: secret.annotations().clone() }
    }

    /// Empty if it is missing.
    pub fn get(&self, key: &str) -> &str {
        self.data.get(key).map_or("", String::as_str)
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.data.insert(key.to_owned(), value.into());
    }

    pub fn annotate(&mut self, key: &str, value: String) {
        self.annotations.insert(key.to_owned(), value);
    }
}

impl Place<'_> {
    /// Makes the Secret what `next` makes of it as it is, and returns that.
    pub async fn keep(
        &self,
        context: &Context,
        next: impl FnOnce(&Content) -> anyhow::Result<Content>,
    ) -> anyhow::Result<Content> {
        let (api, name) = (self.api(context), &self.name);
        let current = match context.secrets.get(self.namespace, name) {
            Some(cached) => Some(Arc::unwrap_or_clone(cached)),
            None => api.get_opt(name).await?,
        };
        if current.as_ref().is_some_and(|secret| !self.is_ours(secret)) {
            let message = format!(
                "metadata.name: Secret {name} exists and is not this resource's; choose another name, or delete it"
            );
            return Err(Outcome::stalled("NameTaken", message).into());
        }
        let mut secret = current.clone().unwrap_or_default();
        let before = Content::of(&secret);
        if self.is_paused {
            return Ok(before);
        }
        let content = next(&before)?;
        let data =
            content.data.iter().map(|(key, value)| (key.clone(), ByteString(value.clone().into())));
        secret.data = Some(data.collect());
        secret.metadata.name = Some(name.clone());
        secret.metadata.owner_references = (!self.outlives_owner).then(|| vec![self.owner.clone()]);
        secret.annotations_mut().retain(|key, _| !key.starts_with("klamm.dev/"));
        secret.annotations_mut().extend(content.annotations.clone());
        secret.annotations_mut().insert(names::OWNER.to_owned(), self.signature());
        secret.labels_mut().insert(names::MANAGED_BY.to_owned(), names::MANAGER.to_owned());
        secret
            .labels_mut()
            .extend(self.label.map(|label| (label.to_owned(), self.owner.name.clone())));

        // Both writes fail if another came first, so a key is never replaced by mistake.
        let parameters = PostParams { field_manager: Some(names::MANAGER.into()), dry_run: false };
        match current {
            None => drop(api.create(&parameters, &secret).await?),
            Some(current) if current == secret => {}
            Some(_) => drop(api.replace(name, &parameters, &secret).await?),
        }
        Ok(content)
    }

    pub async fn clear(&self, context: &Context) -> kube::Result<()> {
        if context.secrets.get(self.namespace, &self.name).is_some_and(|it| self.is_ours(&it)) {
            self.api(context).delete(&self.name, &DeleteParams::default()).await?;
        }
        Ok(())
    }

    fn api(&self, context: &Context) -> Api<Secret> {
        Api::namespaced(context.client.clone(), self.namespace)
    }

    fn signature(&self) -> String {
        format!("{}/{}", self.owner.kind, self.owner.name)
    }

    fn is_ours(&self, secret: &Secret) -> bool {
        secret.annotations().get(names::OWNER) == Some(&self.signature())
    }
}
