//! `BrokerCluster`.

use std::collections::BTreeMap;

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{is_dns_label, reported, require};
use super::config::Config;
use super::ensemble::three;
use super::members::{MemberSpec, name_rule};
use super::quantity::Quantity;
use super::{Problem, Progress};
use crate::wire::kafka::settings::{self, Scope};

/// Replication, controller and operator traffic.
pub const INTERNAL_PORT: i32 = 9090;
/// The readiness probe of brokers and coordinators.
pub const HEALTH_PORT: i32 = 9089;
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// The cluster that you want.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "klamm.dev",
    version = "v1alpha1",
    kind = "BrokerCluster",
    doc = "A replicated, Kafka-compatible cluster of brokers.",
    namespaced,
    category = "klamm",
    status = "ClusterStatus",
    derive = "PartialEq",
    validation = name_rule(),
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Up", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Controller", type_ = "integer", json_path = ".status.controller"),
    printcolumn(
        name = "Under-replicated",
        type_ = "integer",
        json_path = ".status.underReplicatedPartitions"
    ),
    printcolumn(name = "Offline", type_ = "integer", json_path = ".status.offlinePartitions"),
    printcolumn(
        name = "Bootstrap",
        type_ = "string",
        json_path = ".status.bootstrapServers",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.coordinatorRef) != has(self.externalCoordinator)",
        "message": "set exactly one of coordinatorRef and externalCoordinator",
    },
    {
        "rule": "has(self.coordinatorRef) \
                 ? has(oldSelf.coordinatorRef) && self.coordinatorRef == oldSelf.coordinatorRef \
                 : !has(oldSelf.coordinatorRef)",
        "message": "coordinatorRef cannot be changed, because the cluster's metadata lives there",
    },
    {
        "rule": "has(self.externalCoordinator) \
                 ? has(oldSelf.externalCoordinator) && self.externalCoordinator == oldSelf.externalCoordinator \
                 : !has(oldSelf.externalCoordinator)",
        "message": "externalCoordinator cannot be changed, because the cluster's metadata lives there",
    },
]))]
pub struct ClusterSpec {
    /// The number of brokers. Added ones take their share, and removed ones are emptied first.
    #[serde(default = "three")]
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: i32,
    /// The CoordinatorEnsemble, in this namespace, that keeps the cluster's metadata. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coordinator_ref: Option<CoordinatorRef>,
    /// An existing ZooKeeper to use instead of coordinatorRef. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_coordinator: Option<ExternalCoordinator>,
    /// The node label that gives a broker its rack. On a node without it, a broker has none.
    #[serde(default = "zone_label")]
    #[schemars(length(max = 317))]
    pub rack_label: String,
    /// The ports for clients. By default there is one, on 9092, with TLS and SCRAM.
    #[serde(default = "default_listeners")]
    #[schemars(
        length(max = 16),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]),
        extend("x-kubernetes-validations" = [{
            "rule": "self.all(a, self.exists_one(b, a.port == b.port))",
            "message": "each listener needs a port of its own",
        }, {
            "rule": "self.all(a, a.tls || (a.authentication != 'MutualTLS' && !has(a.certificateSecret)))",
            "message": "MutualTLS and certificateSecret need tls: true",
        }])
    )]
    pub listeners: Vec<Listener>,
    /// Cluster-wide settings under Kafka's names, as strings, numbers or booleans. Changes apply
    /// without a restart.
    /// Those made through the admin API are undone.
    #[serde(default, skip_serializing_if = "Config::is_empty")]
    pub config: Config,
    /// How leaders and replicas are kept even.
    #[serde(default)]
    pub rebalance: Rebalance,
    /// How brokers are restarted.
    #[serde(default)]
    pub rollout: Rollout,
    /// Other namespaces whose Topics, ConsumerGroups and BrokerUsers may refer to this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.all(b, a.name == b.name || !a.prefix.startsWith(b.prefix)))",
        "message": "the prefixes of different namespaces must not overlap",
    }]))]
    pub allowed_namespaces: Vec<AllowedNamespace>,
    #[serde(flatten)]
    pub members: MemberSpec,
}

fn zone_label() -> String {
    ZONE_LABEL.to_owned()
}

fn yes() -> bool {
    true
}

fn default_listeners() -> Vec<Listener> {
    vec![Listener { name: "client".to_owned(), port: 9092, tls: true, ..Listener::default() }]
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CoordinatorRef {
    /// The name of the CoordinatorEnsemble.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExternalCoordinator {
    /// A connect string such as zk-0:2181,zk-1:2181/events. Without a chroot, the cluster gets
    /// one of its own.
    /// One that you name is not emptied when the volumes are deleted, so do not reuse it.
    #[schemars(length(min = 1, max = 2048))]
    pub connect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Listener {
    /// Names the listener and its port in Services.
    /// The names internal and health are taken.
    #[schemars(length(max = 15), pattern(r"^[a-z](-?[a-z0-9])*$"))]
    pub name: String,
    /// The port on every broker and on the bootstrap Service. 9089 and 9090 are taken.
    #[schemars(range(min = 1024, max = 65535))]
    pub port: i32,
    /// The type of the Services. NodePort and LoadBalancer get one for each broker and one to
    /// bootstrap from.
    #[serde(default, rename = "type")]
    pub service_type: ServiceType,
    /// Whether connections are encrypted.
    #[serde(default = "yes")]
    pub tls: bool,
    /// How clients prove who they are. None allows all but the calls for ACLs, credentials and
    /// quotas. MutualTLS needs tls.
    #[serde(default)]
    pub authentication: Authentication,
    /// A kubernetes.io/tls Secret with the listener's certificate. By default the operator issues
    /// one.
    /// Its ca.crt, if any, goes into users' Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub certificate_secret: Option<String>,
    /// The host that clients are told to use, with {id} for the broker's number. By default the
    /// name of the broker's Service, the address of its node, or that of its load balancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub advertised_host: Option<String>,
    /// Annotations for the Services that carry this listener.
    /// ClusterIP listeners share theirs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Authentication {
    #[default]
    Scram,
    #[serde(rename = "MutualTLS")]
    MutualTls,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rebalance {
    /// Whether leadership returns to each partition's first replica. By default it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferred_leaders: Option<bool>,
    /// Whether replicas are evened out when brokers are added or removed. By default they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<bool>,
    /// Bytes per second that each broker sends, and receives, for replica moves. By default 50Mi.
    /// At least 1Ki.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttle: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// What a restart does about a partition that cannot spare a replica: Borrow one from another
    /// broker, as when unset; Wait; or Restart, which accepts the outage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_spare_replica: Option<NoSpareReplica>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NoSpareReplica {
    Borrow,
    Wait,
    Restart,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AllowedNamespace {
    /// The namespace.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// What the names of its topics, groups and transactional IDs must start with.
    /// Prefixes may not overlap.
    #[schemars(length(min = 1, max = 63))]
    pub prefix: String,
}

/// The cluster as last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    #[serde(flatten)]
    pub progress: Progress,
    /// The address for clients of the first listener.
    pub bootstrap_servers: Option<String>,
    /// The listeners that have an address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,
    /// The number of pods.
    pub replicas: Option<i32>,
    /// The number of pods that are ready.
    pub ready_replicas: Option<i32>,
    /// The znode under which the cluster keeps its metadata.
    pub chroot: Option<String>,
    /// The ID of the broker that is the controller.
    pub controller: Option<i32>,
    /// Partitions with a replica that is not in sync.
    pub under_replicated_partitions: Option<i32>,
    /// Partitions without a leader.
    pub offline_partitions: Option<i32>,
    /// Partitions whose replicas are being moved.
    pub moving_partitions: Option<i32>,
    /// How often, in the cluster's whole life, a partition has stopped taking writes because it
    /// lost its leader or fell below min.insync.replicas.
    pub partition_outages: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    /// The listener.
    pub name: String,
    /// The address for its clients.
    pub bootstrap_servers: String,
}

reported!(BrokerCluster, ClusterStatus);

impl BrokerCluster {
    pub fn check(&self) -> Result<(), Problem> {
        self.check_pods()?;
        self.spec.check_prefixes()?;
        self.spec.settings().map(drop)
    }

    /// The part of [`Self::check`] that pods depend on.
    pub fn check_pods(&self) -> Result<(), Problem> {
        let spec = &self.spec;
        require((1..=1000).contains(&spec.replicas), "spec.replicas", "must be from 1 to 1000")?;
        require(
            spec.coordinator_ref.is_some() != spec.external_coordinator.is_some(),
            "spec.coordinatorRef",
            "set exactly one of coordinatorRef and externalCoordinator",
        )?;
        spec.external_coordinator.iter().try_for_each(ExternalCoordinator::check)?;
        for (index, listener) in spec.listeners.iter().enumerate() {
            listener.check(&format!("spec.listeners[{index}]"), &spec.listeners[..index])?;
            // The longest of the names that its Services get.
            let service = format!("{}-{}", self.pod_name(999), listener.name);
            require(
                listener.service_type == ServiceType::ClusterIp || service.len() <= 63,
                &format!("spec.listeners[{index}].name"),
                format!("is too long for a Service to be named {service}; shorten it"),
            )?;
        }
        spec.members.check(&self.name_any())
    }

    /// The name of its CoordinatorEnsemble.
    pub fn ensemble(&self) -> Option<&String> {
        self.spec.coordinator_ref.as_ref().map(|reference| &reference.name)
    }

    pub fn pod_name(&self, broker: i32) -> String {
        format!("{}-broker-{broker}", self.name_any())
    }
}

impl ClusterSpec {
    fn check_prefixes(&self) -> Result<(), Problem> {
        for (index, allowed) in self.allowed_namespaces.iter().enumerate() {
            let field = format!("spec.allowedNamespaces[{index}].prefix");
            require(!allowed.prefix.is_empty(), &field, "must not be empty")?;
            for other in self.allowed_namespaces.iter().filter(|other| other.name != allowed.name) {
                require(
                    !allowed.prefix.starts_with(&other.prefix),
                    &field,
                    format!("overlaps the prefix of namespace {}; choose another", other.name),
                )?;
            }
        }
        Ok(())
    }

    /// The cluster-wide settings: `config`, and the fields that stand for a setting.
    pub fn settings(&self) -> Result<BTreeMap<String, String>, Problem> {
        let mut settings = self.config.checked(Scope::Broker)?;
        let Rebalance { preferred_leaders, replicas, throttle } = &self.rebalance;
        let flag = |on: &Option<bool>| on.map(|on| on.to_string());
        let bytes = |rate: &Quantity| rate.amount().map_or(rate.0.clone(), |n| format!("{n:.0}"));
        let mode = self.rollout.no_spare_replica.map(|mode| format!("{mode:?}"));
        for (field, setting, value) in [
            (
                "spec.rebalance.preferredLeaders",
                &settings::AUTO_LEADER_REBALANCE,
                flag(preferred_leaders),
            ),
            ("spec.rebalance.replicas", &settings::AUTO_REPLICA_REBALANCE, flag(replicas)),
            (
                "spec.rebalance.throttle",
                &settings::REPLICA_MOVE_THROTTLE,
                throttle.as_ref().map(bytes),
            ),
            ("spec.rollout.noSpareReplica", &settings::NO_SPARE_REPLICA, mode),
        ] {
            let (name, Some(value)) = (setting.broker_names[0].0, value) else { continue };
            let value =
                Scope::Broker.check(name, &value).map_err(|error| Problem::new(field, error))?;
            require(
                *settings.entry(name.to_owned()).or_insert(value.clone()) == value,
                field,
                format!("contradicts {name} in spec.config; remove one of them"),
            )?;
        }
        Ok(settings)
    }
}

fn is_host(host: &str) -> bool {
    !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

impl ExternalCoordinator {
    /// The servers, and the chroot with its leading slash.
    pub fn split(&self) -> (&str, Option<&str>) {
        let (servers, chroot) =
            self.connect.split_at(self.connect.find('/').unwrap_or(self.connect.len()));
        (servers, Some(chroot).filter(|chroot| !chroot.is_empty()))
    }

    fn check(&self) -> Result<(), Problem> {
        let (servers, chroot) = self.split();
        let is_server = |server: &str| {
            server.parse::<std::net::SocketAddr>().is_ok()
                || server
                    .split_once(':')
                    .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
        };
        let is_step = |step: &str| is_host(step) && !matches!(step, "." | "..");
        require(
            servers.split(',').all(is_server)
                && chroot.is_none_or(|chroot| chroot.split('/').skip(1).all(is_step)),
            "spec.externalCoordinator.connect",
            "must have the form host:port,host:port/chroot, where the chroot is optional",
        )
    }
}

impl Listener {
    fn check(&self, path: &str, earlier: &[Self]) -> Result<(), Problem> {
        let (name, port) = (format!("{path}.name"), format!("{path}.port"));
        require(
            is_dns_label(&self.name, 15) && !self.name.contains("--"),
            &name,
            "must start with a letter and have at most 15 lower-case letters, digits and hyphens",
        )?;
        require(
            !["internal", "health"].contains(&self.name.as_str())
                && earlier.iter().all(|other| other.name != self.name),
            &name,
            format!("{} is taken; choose another name", self.name),
        )?;
        require((1024..=65535).contains(&self.port), &port, "must be from 1024 to 65535")?;
        require(
            ![INTERNAL_PORT, HEALTH_PORT].contains(&self.port)
                && earlier.iter().all(|other| other.port != self.port),
            &port,
            format!("{} is taken; choose another port", self.port),
        )?;
        require(
            self.tls
                || (self.authentication != Authentication::MutualTls
                    && self.certificate_secret.is_none()),
            &format!("{path}.tls"),
            "must be true for MutualTLS or a certificateSecret",
        )?;
        require(
            self.advertised_host_of(0).is_none_or(|host| is_host(&host)),
            &format!("{path}.advertisedHost"),
            "must be a host name without a port, such as broker-{id}.example.com",
        )
    }

    pub fn advertised_host_of(&self, broker: i32) -> Option<String> {
        self.advertised_host.as_ref().map(|host| host.replace("{id}", &broker.to_string()))
    }
}
