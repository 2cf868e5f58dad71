//! A member's pod.

use serde_json::{Value, json};

use super::{Blueprint, Kind, Members, template};
use crate::api::Problem;
use crate::api::cluster::HEALTH_PORT;
use crate::operator::names;

/// Below the mount point, which may hold `lost+found` and belongs to root.
const DATA_DIR: &str = "/data/klamm";
pub(super) const CONTAINER: &str = "klamm";
/// The image's user.
const USER: i64 = 65532;

/// What a kind adds to the pod.
pub struct Workload<'a> {
    pub args: Vec<String>,
    /// The node label that pods are spread over, beside the nodes themselves.
    pub zone_label: &'a str,
    /// For each [`tls_folder`], the sources of its projected volume.
    pub certificates: Vec<(String, Value)>,
    /// Merged into the PodSpec as a template is, and before the user's.
    pub spec: Value,
}

pub fn tls_folder(name: &str) -> String {
    format!("/tls/{name}")
}

impl<'a> Blueprint<'a> {
    pub fn pods<'w>(&self, workload: impl Fn(i32) -> Workload<'w>) -> Result<Members<'a>, Problem> {
        let pods = self.members.iter().map(|&n| Ok((n, self.pod(n, workload(n))?)));
        Ok(Members { fleet: self.fleet, wanted: pods.collect::<Result<_, Problem>>()? })
    }

    fn pod(&self, member: i32, workload: Workload) -> Result<Value, Problem> {
        let (fleet, name) = (self.fleet, self.fleet.pod_name(member));
        let mut pod = self.object(Kind::Pod, &name, Some(member), self.pod_spec(member, &workload));
        template::merge(&mut pod["spec"], &workload.spec);
        for (folder, sources) in &workload.certificates {
            let name = format!("tls-{folder}");
            let mount = json!({"name": name, "mountPath": tls_folder(folder), "readOnly": true});
            let volume =
                json!({"name": name, "projected": {"sources": sources, "defaultMode": 0o440}});
            let spec = json!({"containers": [{"name": CONTAINER, "volumeMounts": [mount]}], "volumes": [volume]});
            template::merge(&mut pod["spec"], &spec);
        }
        if let Some(template) = &fleet.spec.pod_template {
            template::merge(&mut pod, &json!(template));
            template::merge(&mut pod["metadata"]["labels"], &json!(self.labels_of(Some(member))));
            template::check(&pod)?;
        }
        pod["metadata"]["labels"][names::SERVING] = json!("true");
        if let Some(restarted_at) = &fleet.spec.restarted_at {
            pod["metadata"]["annotations"]["klamm.dev/restarted-at"] = json!(restarted_at);
        }
        Ok(self.seal(pod))
    }

    fn pod_spec(&self, member: i32, workload: &Workload) -> Value {
        // Both are preferences. A pod is tied to its volume's node or zone, where a hard rule
        // could bar it for good once nodes have been added.
        let fellows = json!({"matchLabels": self.selector(None)});
        let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": fellows});
        let over_zones = json!([{
            "topologyKey": workload.zone_label,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": fellows,
        }]);
        let claim = self.fleet.volume_name(member);
        json!({
            "containers": [self.container(member, workload)],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "affinity": {"podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution":
                    [{"weight": 100, "podAffinityTerm": apart}],
            }},
            "topologySpreadConstraints": (!workload.zone_label.is_empty()).then_some(over_zones),
        })
    }

    fn container(&self, member: i32, workload: &Workload) -> Value {
        let (role, spec) = (self.fleet.role, &self.fleet.spec);
        let mut args = vec![
            role.name.to_owned(),
            format!("--id={member}"),
            format!("--data-dir={DATA_DIR}"),
            format!("--health-listen=0.0.0.0:{HEALTH_PORT}"),
        ];
        args.extend(workload.args.clone());
        let ports = self.ports.iter().map(|p| json!({"name": p.name, "containerPort": p.number}));
        let default = json!({"requests": {"cpu": role.default_cpu, "memory": role.default_memory}});
        json!({
            "name": CONTAINER,
            "image": spec.image.as_ref().unwrap_or(&self.installation.image),
            "args": args,
            "ports": ports.collect::<Vec<_>>(),
            "resources": spec.resources.as_ref().map_or(default, |resources| json!(resources)),
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "readinessProbe": {
                "httpGet": {"path": "/ready", "port": HEALTH_PORT},
                "periodSeconds": 1,
                "timeoutSeconds": 2,
            },
            // Puts the reason for a crash where the resource's status can quote it.
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }
}
