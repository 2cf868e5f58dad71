//! Reconciles BrokerUsers, and each cluster's admin: a Secret, a password, ACLs and quotas.
//!
//! A BrokerUser has no finalizer, so that it never strands a namespace. Instead the brokers are
//! swept of users whose resource is gone.

mod grants;
mod secret;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::{Resource, ResourceExt};

use self::secret::Connection;
use super::admin::{Admin, Password, Rates};
use super::cache::is_deleting;
use super::cluster::{authority_name, own_certificate};
use super::context::Context;
use super::controller::{self, Report};
use super::managed::{self, Key};
use super::members::Fleet;
use super::names;
use super::outcome::Outcome;
use super::pki::{Content, Issuer, Place, Purpose};
use crate::api::cluster::{Authentication, ClusterStatus, Listener};
use crate::api::quantity::Quantity;
use crate::api::user::{Credential, UserStatus};
use crate::api::{BrokerCluster, BrokerUser, Problem};
use crate::wire::kafka::acl::principal;

/// A BrokerUser's name has a slash, so none can be this.
const ADMIN: &str = "admin";
const INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const CONCURRENT_SWEEPS: usize = 16;

pub async fn run(context: Arc<Context>) {
    let users = &context.users;
    let triggers = vec![
        context.secrets.triggers_anywhere(users, |secret, user| {
            let ((home, cluster), secret) = (cluster_key(user), managed::key(secret));
            secret == managed::key(user)
                || secret == (home, authority_name(&cluster, Purpose::Client))
        }),
        context
            .clusters
            .triggers_anywhere(users, |cluster, user| managed::key(cluster) == cluster_key(user)),
    ];
    tokio::join!(
        controller::run(Arc::clone(&context), users, triggers, pass),
        keep_sweeping(&context)
    );
}

fn cluster_key(user: &BrokerUser) -> Key {
    managed::resolve(&user.spec.cluster_ref, user)
}

fn check_allowed(user: &BrokerUser, cluster: &BrokerCluster) -> Result<(), Problem> {
    let names = user.spec.access.iter().enumerate().flat_map(|(index, grant)| {
        grant.names().map(move |(field, name)| {
            (format!("spec.access[{index}].{field}"), name.trim_end_matches('*'))
        })
    });
    managed::check_names(&names::namespace(user), names.collect(), cluster)
}

async fn pass(user: Arc<BrokerUser>, context: Arc<Context>) -> anyhow::Result<Report<BrokerUser>> {
    let (user, (home, name)) = (&*user, cluster_key(&user));
    if is_deleting(user) {
        return Err(Outcome::reconciling("Deleting", "the resource is being deleted").into());
    }
    let cluster =
        context.cluster(&home, &name).ok_or_else(|| managed::no_cluster(&cluster_key(user)))?;
    let (namespace, owner) =
        (names::namespace(user), user.controller_owner_ref(&()).unwrap_or_default());
    let place = Place {
        namespace: &namespace,
        name: user.name_any(),
        owner: &owner,
        label: None,
        outlives_owner: false,
        is_paused: false,
    };
    if let Err(problem) = check_allowed(user, &cluster) {
        place.clear(&context).await?;
        return Err(Outcome::stalled("NotAllowed", problem).into());
    }
    user.check().map_err(Outcome::from)?;

    // Before the Secret, whose troubles must not keep a grant from being taken away.
    let (admin, username) = (context.connect(&home, &name)?, user.username());
    let rate = |rate: &Option<Quantity>| rate.as_ref()?.amount();
    admin.set_acls(&username, &grants::acls(&username, &user.spec.access)).await?;
    let rates = Rates {
        produce: rate(&user.spec.quotas.produce),
        consume: rate(&user.spec.quotas.consume),
    };
    admin.set_quota(&username, rates).await?;

    let authority = authority_name(&name, Purpose::Client);
    let issuer = Issuer::find(&context, &home, &authority, &cluster.spec.members)?;
    let listener = listener_for(user, &cluster).map_err(Outcome::from)?;
    let status = cluster.status.clone().unwrap_or_default();
    let waiting = || {
        Outcome::reconciling(
            "WaitingForAddress",
            format!("listener {} has no address yet", listener.name),
        )
    };
    let connection =
        connection(&context, &home, &username, listener, &status).await?.ok_or_else(waiting)?;
    let content = place.keep(&context, |before| connection.content(&issuer, before)).await?;
    admin.set_password(&username, password(&content, &owner.uid).as_ref()).await?;

    let outcome = Outcome::ready(format!("the credentials are in Secret {}", place.name));
    let status = UserStatus { principal: Some(principal(&username)), ..UserStatus::default() };
    Ok(Report { again_in: INTERVAL.min(issuer.lifetime / 6), ..Report::new(outcome, status) })
}

fn listener_for<'a>(
    user: &BrokerUser,
    cluster: &'a BrokerCluster,
) -> Result<&'a Listener, Problem> {
    let wanted = match user.spec.authentication {
        Credential::Scram => Authentication::Scram,
        Credential::MutualTls => Authentication::MutualTls,
    };
    let mut fitting = cluster.spec.listeners.iter().filter(|it| it.authentication == wanted);
    let advice =
        "the cluster has no such listener with this authentication; add one, or choose another";
    match &user.spec.listener {
        Some(name) => {
            fitting.find(|it| it.name == *name).ok_or_else(|| Problem::new("spec.listener", advice))
        }
        None => fitting.next().ok_or_else(|| Problem::new("spec.authentication", advice)),
    }
}

/// `None` while the listener has no address.
async fn connection<'a>(
    context: &Context,
    home: &str,
    username: &'a str,
    listener: &'a Listener,
    status: &'a ClusterStatus,
) -> kube::Result<Option<Connection<'a>>> {
    let own_authority = match &listener.certificate_secret {
        Some(name) => {
            Some(own_certificate(context, home, name).await?.unwrap_or_default().authorities)
        }
        None => None,
    };
    let found = status.listeners.iter().find(|found| found.name == listener.name);
    Ok(found.map(|found| Connection {
        username,
        listener,
        bootstrap: &found.bootstrap_servers,
        own_authority,
    }))
}

/// The salt stays the same from pass to pass, or each would end the user's connections.
fn password(content: &Content, uid: &str) -> Option<Password> {
    content
        .data
        .get("password")
        .map(|text| Password { text: text.clone(), salt: names::digest(uid) })
}

/// Keeps the Secret `<cluster>-admin`, and with `admin` also its rights.
pub async fn keep_admin(
    context: &Context,
    cluster: &BrokerCluster,
    fleet: &Fleet,
    status: &ClusterStatus,
    issuer: &Issuer,
    admin: Option<&Admin>,
) -> anyhow::Result<()> {
    // SCRAM comes before MutualTLS, and both before no authentication.
    let listeners = cluster.spec.listeners.iter();
    let Some(listener) = listeners.min_by_key(|it| it.authentication as u8) else { return Ok(()) };
    let Some(connection) = connection(context, &fleet.namespace, ADMIN, listener, status).await?
    else {
        return Ok(());
    };
    let place = fleet.secret(format!("{}-{ADMIN}", fleet.owner.name));
    let content = place.keep(context, |before| connection.content(issuer, before)).await?;
    if let Some(admin) = admin.filter(|_| !fleet.spec.paused) {
        admin.set_acls(ADMIN, &grants::everything(ADMIN)).await?;
        admin.set_password(ADMIN, password(&content, &fleet.owner.uid).as_ref()).await?;
    }
    Ok(())
}

async fn keep_sweeping(context: &Context) {
    let changes = stream::select(
        context.users.own_triggers().map(drop),
        context.clusters.own_triggers().map(drop),
    );
    let mut changes = changes.ready_chunks(1 << 16).boxed();
    loop {
        let _ = tokio::time::timeout(SWEEP_INTERVAL, changes.next()).await;
        let sweeps = stream::iter(context.clusters.filter_all(|_| true));
        let sweeps = sweeps.for_each_concurrent(CONCURRENT_SWEEPS, |cluster| async move {
            if let Err(error) = sweep(context, &cluster).await {
                tracing::debug!(cluster = cluster.name_any(), "cannot remove old users: {error:#}");
            }
        });
        sweeps.await;
    }
}

async fn sweep(context: &Context, cluster: &BrokerCluster) -> anyhow::Result<()> {
    let key = managed::key(cluster);
    let admin = context.connect(&key.0, &key.1)?;
    for username in admin.users().await? {
        let Some((namespace, name)) = username.split_once('/') else { continue };
        let stays = context.users.get(namespace, name).is_some_and(|user| {
            !is_deleting(&*user)
                && cluster_key(&user) == key
                && check_allowed(&user, cluster).is_ok()
        });
        if !stays {
            admin.set_quota(&username, Rates::default()).await?;
            admin.set_acls(&username, &BTreeSet::new()).await?;
            admin.set_password(&username, None).await?;
            context
                .announce(
                    cluster,
                    &Outcome::reconciling("UserRemoved", format!("removed user {username}")),
                )
                .await;
        }
    }
    Ok(())
}
