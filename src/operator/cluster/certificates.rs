//! The certificates of a cluster's brokers.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::blueprint::chroot;
use super::listeners::{self, node_address};
use crate::api::BrokerCluster;
use crate::operator::context::Context;
use crate::operator::ensemble::internal_authority_name;
use crate::operator::members::Fleet;
use crate::operator::outcome::Outcome;
use crate::operator::pki::{Content, Issuer, Profile, Purpose};
use crate::wire::tls::{Clients, Pem};

/// Beyond this, a NodePort's certificate names only the nodes that have brokers.
const MAX_NODES_NAMED: usize = 100;

/// Returns the internal authority and the clients'. `nodes` has the address of each broker's node.
pub async fn keep(
    context: &Context,
    cluster: &BrokerCluster,
    fleet: &Fleet,
    nodes: &BTreeMap<i32, String>,
) -> anyhow::Result<[Issuer; 2]> {
    let internal = Issuer::keep(context, fleet, Purpose::Internal).await?;
    let client = Issuer::keep(context, fleet, Purpose::Client).await?;
    let peer = Profile::peer(&fleet.stem(), []);
    internal.certify(context, fleet, fleet.certificate_name("internal"), &peer).await?;

    let all = context.nodes.filter_all(|_| true);
    let mut named: BTreeSet<_> = nodes.values().cloned().collect();
    named.extend(
        all.iter().filter(|_| all.len() <= MAX_NODES_NAMED).filter_map(|it| node_address(it)),
    );
    let hosts = listeners::hosts(&cluster.spec.listeners, fleet, &named);
    let server = Profile { name: fleet.stem(), hosts, is_client: false };
    client.certify(context, fleet, fleet.certificate_name("client"), &server).await?;
    Ok([internal, client])
}

/// Keeps or checks the certificates that come from others. The inner error is what pods wait for.
pub async fn gather(
    context: &Context,
    cluster: &BrokerCluster,
    fleet: &Fleet,
) -> anyhow::Result<Result<(), Outcome>> {
    if let Some(ensemble) = cluster.ensemble() {
        let authority = internal_authority_name(ensemble);
        let issuer = match Issuer::find(context, &fleet.namespace, &authority, &fleet.spec) {
            Ok(issuer) => issuer,
            Err(waiting) => return Ok(Err(waiting)),
        };
        // The znodes are closed to other names, so this one must last as long as they do.
        let profile = Profile::client(&chroot(cluster, fleet));
        issuer.certify(context, fleet, fleet.certificate_name("coordinator"), &profile).await?;
    }
    for (index, listener) in cluster.spec.listeners.iter().enumerate() {
        let Some(name) = &listener.certificate_secret else { continue };
        let field = format!("spec.listeners[{index}].certificateSecret: Secret {name}");
        let Some(own) = own_certificate(context, &fleet.namespace, name).await? else {
            return Ok(Err(Outcome::reconciling(
                "WaitingForSecret",
                format!("{field} does not exist"),
            )));
        };
        if let Err(error) = own.server_config(Clients::Anyone) {
            return Ok(Err(Outcome::stalled("InvalidSecret", format!("{field}: {error}"))));
        }
    }
    Ok(Ok(()))
}

/// A Secret of the user's, which no cache holds.
pub async fn own_certificate(
    context: &Context,
    namespace: &str,
    name: &str,
) -> kube::Result<Option<Pem>> {
    let secret = Api::<Secret>::namespaced(context.client.clone(), namespace).get_opt(name).await?;
    Ok(secret.map(|secret| {
        let [chain, key, authorities] =
            ["tls.crt", "tls.key", "ca.crt"].map(|key| Content::of(&secret).get(key).to_owned());
        Pem { chain, key, authorities }
    }))
}
