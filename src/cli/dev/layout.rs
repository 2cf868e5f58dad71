//! Which processes the manifests call for, with their addresses and command lines.
//!
//! A member's internal listeners use its own port number on other loopback addresses. So they are
//! free exactly when that port is, and two instances can only clash where the user can see it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, ensure};
use kube::ResourceExt;

use super::manifests::Manifests;
use crate::api::{BrokerCluster, CoordinatorEnsemble};

#[derive(Clone, Debug)]
pub struct Member {
    /// The name that its pod would have.
    pub name: String,
    pub port: u16,
    /// The command line, without `--data-dir`.
    pub args: Vec<String>,
}

impl Member {
    pub fn public(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn internal(&self) -> SocketAddr {
        (Ipv4Addr::new(127, 0, 0, 2), self.port).into()
    }

    pub fn health(&self) -> SocketAddr {
        (Ipv4Addr::new(127, 0, 0, 3), self.port).into()
    }

    fn flag(&mut self, name: &str, value: impl ToString) {
        self.args.extend([name.to_owned(), value.to_string()]);
    }
}

/// The members of one resource, in the order of their numbers.
#[derive(Clone, Debug, Default)]
pub struct Members {
    pub all: Vec<Member>,
    /// The option that moves their ports.
    pub port_option: &'static str,
    /// The name that one more member would have.
    next_name: Option<String>,
}

impl Members {
    fn new(
        role: &str,
        (port_option, base_port): (&'static str, u16),
        count: i32,
        name: impl Fn(i32) -> String,
    ) -> anyhow::Result<Self> {
        let member = |id: i32| {
            let port = u16::try_from(i32::from(base_port) + id).ok().with_context(|| {
                format!("{port_option} {base_port} leaves no room for {count} {role}s; lower it")
            })?;
            let args = vec![role.to_owned(), "--id".to_owned(), id.to_string()];
            Ok(Member { name: name(id), port, args })
        };
        let all = (0..count).map(member).collect::<anyhow::Result<_>>()?;
        Ok(Self { all, port_option, next_name: Some(name(count)) })
    }

    fn coordinators(ensemble: &CoordinatorEnsemble, base_port: u16) -> anyhow::Result<Self> {
        let ports = ("--coordinator-port", base_port);
        let mut members =
            Self::new("coordinator", ports, ensemble.spec.replicas, |id| ensemble.pod_name(id))?;
        for member in &mut members.all {
            member.flag("--listen", member.public());
            member.flag("--peer-listen", member.internal());
        }
        Ok(members)
    }

    fn brokers(cluster: &BrokerCluster, base_port: u16, ensemble: &Self) -> anyhow::Result<Self> {
        let external = cluster.spec.external_coordinator.as_ref();
        let mut connect = external.map_or_else(|| ensemble.addresses(), |it| it.connect.clone());
        if !connect.contains('/') {
            connect = format!("{connect}/klamm/{}", cluster.name_any());
        }
        let count = cluster.spec.replicas;
        let mut members =
            Self::new("broker", ("--port", base_port), count, |id| cluster.pod_name(id))?;
        for member in &mut members.all {
            member.flag("--coordinator", &connect);
            member.flag("--listener", format!("client={}", member.public()));
            member.flag("--internal-listen", member.internal());
            member.flag("--health-listen", member.health());
            member.flag("--cluster-size", count);
            member.flag("--set", "auto.create.topics.enable=true");
        }
        Ok(members)
    }

    /// What a client is given to connect.
    pub fn addresses(&self) -> String {
        self.all.iter().map(|member| member.public().to_string()).collect::<Vec<_>>().join(",")
    }

    /// Leaving out a member that has run before would take its votes or its replicas away.
    pub fn check_none_is_left_out(&self, data_dir: &Path) -> anyhow::Result<()> {
        let Some(name) = &self.next_name else { return Ok(()) };
        let has_data = data_dir.join(name).read_dir().is_ok_and(|mut files| files.next().is_some());
        ensure!(
            !has_data,
            "{} holds the data of {name}, which spec.replicas: {} leaves out; raise it again, or \
             start afresh with another --data-dir",
            data_dir.display(),
            self.all.len()
        );
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Layout {
    pub coordinators: Members,
    pub brokers: Members,
}

impl Layout {
    pub fn of(manifests: &Manifests, port: u16, coordinator_port: u16) -> anyhow::Result<Self> {
        let mut layout = Self::default();
        if let Some(ensemble) = &manifests.ensemble {
            layout.coordinators = Members::coordinators(ensemble, coordinator_port)?;
        }
        if let Some(cluster) = &manifests.cluster {
            layout.brokers = Members::brokers(cluster, port, &layout.coordinators)?;
        }
        for coordinator in &layout.coordinators.all {
            ensure!(
                layout.brokers.all.iter().all(|broker| broker.port != coordinator.port),
                "a broker and a coordinator would both take port {}; move --port and \
                 --coordinator-port further apart",
                coordinator.port
            );
        }
        Ok(layout)
    }
}
