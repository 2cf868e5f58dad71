//! Where clients reach each listener.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use crate::api::cluster::{Listener, ListenerStatus, ServiceType};
use crate::operator::members::{Fleet, Kind, Port};
use crate::operator::names;

/// The broker puts its node's address in place of this.
pub const NODE_HOST: &str = "{host}";
const BOOTSTRAP_NODES: usize = 3;

pub fn port(listener: &Listener) -> Port {
    let (service_type, service_annotations) =
        (listener.service_type, listener.service_annotations.clone());
    Port { service_type, service_annotations, ..Port::open(&listener.name, listener.port) }
}

/// An external address if it has one.
pub fn node_address(node: &Node) -> Option<String> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    let of_kind = |kind| addresses.iter().find(|address| address.type_ == kind);
    Some(of_kind("ExternalIP").or(of_kind("InternalIP"))?.address.clone())
}

/// `None` until the Service has a node port or a load balancer.
fn service_address(listener: &Listener, fleet: &Fleet, stem: &str) -> Option<(String, i64)> {
    let name = port(listener).service_name(stem);
    let service = fleet.others.get(&(Kind::Service, name.clone())).unwrap_or(&Value::Null);
    match listener.service_type {
        ServiceType::ClusterIp => {
            Some((names::host(&name, &fleet.namespace), listener.port.into()))
        }
        ServiceType::NodePort => {
            Some((NODE_HOST.to_owned(), service["spec"]["ports"][0]["nodePort"].as_i64()?))
        }
        ServiceType::LoadBalancer => {
            let ingress = &service["status"]["loadBalancer"]["ingress"][0];
            Some((
                ingress["hostname"].as_str().or(ingress["ip"].as_str())?.to_owned(),
                listener.port.into(),
            ))
        }
    }
}

pub fn advertised(listener: &Listener, fleet: &Fleet, broker: i32) -> Option<(String, i64)> {
    let own = service_address(listener, fleet, &fleet.pod_name(broker));
    match listener.advertised_host_of(broker) {
        Some(host) if listener.service_type == ServiceType::NodePort => Some((host, own?.1)),
        Some(host) => Some((host, listener.port.into())),
        None => own,
    }
}

fn bootstrap(listener: &Listener, fleet: &Fleet) -> Option<(String, i64)> {
    service_address(listener, fleet, &format!("{}-bootstrap", fleet.owner.name))
}

/// `nodes` has the address of each broker's node.
pub fn status(
    listener: &Listener,
    fleet: &Fleet,
    nodes: &BTreeMap<i32, String>,
) -> Option<ListenerStatus> {
    let (host, port) = bootstrap(listener, fleet)?;
    let hosts: BTreeSet<_> = match host.as_str() {
        NODE_HOST => nodes
            .iter()
            .map(|(&n, node)| listener.advertised_host_of(n).unwrap_or(node.clone()))
            .collect(),
        _ => [host].into(),
    };
    let address = |host: &String| {
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    };
    let bootstrap_servers =
        hosts.iter().take(BOOTSTRAP_NODES).map(address).collect::<Vec<_>>().join(",");
    (!hosts.is_empty()).then(|| ListenerStatus { name: listener.name.clone(), bootstrap_servers })
}

/// What the operator's certificate for the listeners must name.
pub fn hosts(listeners: &[Listener], fleet: &Fleet, nodes: &BTreeSet<String>) -> BTreeSet<String> {
    let mut hosts = BTreeSet::from(fleet.service_hosts("bootstrap"));
    for listener in listeners.iter().filter(|it| it.tls && it.certificate_secret.is_none()) {
        let is_usual =
            listener.service_type == ServiceType::ClusterIp && listener.advertised_host.is_none();
        let brokers = fleet
            .staying()
            .into_iter()
            .filter(|_| !is_usual)
            .map(|n| advertised(listener, fleet, n));
        hosts.extend(brokers.chain([bootstrap(listener, fleet)]).flatten().map(|(host, _)| host));
    }
    if hosts.remove(NODE_HOST) {
        hosts.extend(nodes.iter().cloned());
    }
    hosts
}
