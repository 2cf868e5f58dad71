//! What a cluster's objects look like.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::disruption::eviction_obstacle;
use super::listeners::{self, NODE_HOST};
use super::plan::Seen;
use crate::api::BrokerCluster;
use crate::api::cluster::{Authentication, INTERNAL_PORT, Listener};
use crate::operator::context::Installation;
use crate::operator::members::{Blueprint, Fleet, Port, Workload, pods_labelled, tls_folder};
use crate::operator::names;

/// Kubernetes' default.
const GRACE_SECONDS: u64 = 30;
/// The part of the grace period that a broker without a permit needs to stop cleanly.
const STOPPING_SECONDS: u64 = 5;

/// Metadata belongs with the volumes: a cluster that adopts them finds it again, and one that
/// reuses only the name starts afresh.
pub fn chroot(cluster: &BrokerCluster, fleet: &Fleet) -> String {
    let chosen = cluster.spec.external_coordinator.as_ref().and_then(|external| external.split().1);
    let in_status = cluster.status.as_ref().and_then(|status| status.chroot.as_ref());
    let on_record = fleet.recorded(names::CHROOT).or(in_status).map(String::as_str);
    let fresh = || format!("/klamm-{}-{:.8}", cluster.name_any(), fleet.owner.uid);
    chosen.or(on_record).map_or_else(fresh, str::to_owned)
}

pub fn blueprint<'a>(
    cluster: &BrokerCluster,
    installation: &'a Installation,
    fleet: &'a Fleet,
    seen: &Seen,
) -> Blueprint<'a> {
    let open: Vec<_> = cluster.spec.listeners.iter().map(listeners::port).collect();
    let peers = vec![pods_labelled(names::CLUSTER, &fleet.owner.name), installation.peer()];
    let internal = Port::internal("internal", INTERNAL_PORT, peers);

    // A broker that was given a replica just as it was retired comes back.
    let mut members = fleet.staying();
    let holders = seen.report.iter().flat_map(|report| &report.brokers);
    let holders =
        holders.filter(|(n, broker)| broker.replicas > 0 && fleet.volumes.contains_key(n));
    members.extend(holders.map(|(n, _)| n));
    let can_lose_one = eviction_obstacle(fleet, seen).is_none();
    Blueprint {
        fleet,
        installation,
        min_available: members.len() - usize::from(can_lose_one),
        members,
        labels: cluster
            .ensemble()
            .map(|name| (names::COORDINATOR, name.clone()))
            .into_iter()
            .collect(),
        ports: [vec![internal], open.clone(), vec![Port::health()]].concat(),
        front: ("bootstrap", open),
        record: Some((names::CHROOT, chroot(cluster, fleet))),
    }
}

pub fn workload<'a>(
    cluster: &'a BrokerCluster,
    fleet: &Fleet,
    coordinators: &str,
    broker: i32,
) -> Workload<'a> {
    let host = fleet.host(broker);
    let template = fleet.spec.pod_template.as_ref();
    let grace = template.and_then(|t| t.spec.get("terminationGracePeriodSeconds")?.as_u64());
    let patience = grace.unwrap_or(GRACE_SECONDS).saturating_sub(STOPPING_SECONDS);
    let mut args = vec![
        format!("--coordinator={coordinators}{}", chroot(cluster, fleet)),
        format!("--internal-listen=0.0.0.0:{INTERNAL_PORT}"),
        format!("--internal-advertise={host}:{INTERNAL_PORT}"),
        format!("--probe-address=$(POD_IP):{INTERNAL_PORT}"),
        // Keeps topics from starting with too few replicas until the brokers are told their number.
        "--cluster-size=3".to_owned(),
        format!("--stop-patience={patience}s"),
        // By default kube-proxy can take a second to follow a withdrawal.
        "--farewell=1250ms".to_owned(),
        "--rack-file=/pod/rack".to_owned(),
    ];
    let mut certificates =
        vec![fleet.certificate_mount("internal"), fleet.certificate_mount("client")];
    args.push(format!("--internal-tls={}", tls_folder("internal")));
    if cluster.ensemble().is_some() {
        certificates.push(fleet.certificate_mount("coordinator"));
        args.push(format!("--coordinator-tls={}", tls_folder("coordinator")));
    }
    // One without an address yet is added by a restart, so that it holds up nothing else.
    for listener in &cluster.spec.listeners {
        let Some((host, port)) = listeners::advertised(listener, fleet, broker) else { continue };
        args.push(format!("--listener={}=0.0.0.0:{}={host}:{port}", listener.name, listener.port));
        args.extend(secure(listener, fleet, &mut certificates));
    }
    if args.iter().any(|arg| arg.contains(NODE_HOST)) {
        args.push("--host-file=/pod/node-address".to_owned());
    }
    let field = |path: &str| json!({"fieldPath": path});
    let files = [("rack", names::RACK), ("node-address", names::NODE_ADDRESS)].map(|(path, annotation)| {
        json!({"path": path, "fieldRef": field(&format!("metadata.annotations['{annotation}']"))})
    });
    let spec = json!({
        "containers": [{
            "name": "klamm",
            "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": field("status.podIP")}}],
            "volumeMounts": [{"name": "pod", "mountPath": "/pod", "readOnly": true}],
        }],
        "volumes": [{"name": "pod", "downwardAPI": {"items": files}}],
    });
    Workload { args, zone_label: &cluster.spec.rack_label, certificates, spec }
}

/// The listener's flags for TLS and authentication. It adds any mount that they need.
fn secure(
    listener: &Listener,
    fleet: &Fleet,
    certificates: &mut Vec<(String, Value)>,
) -> Vec<String> {
    let (name, mut folder) = (&listener.name, "client".to_owned());
    if let Some(own) = &listener.certificate_secret {
        let files = |name: &str, keys: &[&str]| {
            let items: Vec<_> = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
            json!({"secret": {"name": name, "items": items}})
        };
        // Clients' certificates still come from the cluster's own authority.
        let sources = [
            files(own, &["tls.crt", "tls.key"]),
            files(&fleet.certificate_name("client"), &["ca.crt"]),
        ];
        folder = format!("listener-{name}");
        certificates.push((folder.clone(), json!(sources)));
    }
    let authentication = match listener.authentication {
        Authentication::Scram => "Scram",
        Authentication::MutualTls => "MutualTLS",
        Authentication::None => "None",
    };
    let tls = listener.tls.then(|| format!("--listener-tls={name}={}", tls_folder(&folder)));
    tls.into_iter().chain([format!("--listener-auth={name}={authentication}")]).collect()
}
