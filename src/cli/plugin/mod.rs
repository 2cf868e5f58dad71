//! The commands that talk to Kubernetes. Named `kubectl-klamm`, the program is a kubectl plugin.

pub mod plan;
pub mod restart;
pub mod status;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::api::Reported;

#[derive(clap::Args)]
struct Connection {
    /// [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Of the kubeconfig [default: the current one]
    #[arg(long)]
    context: Option<String>,
    /// [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Connection {
    /// The client's default namespace is the one to work in.
    async fn open(self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context, ..Default::default() };
        let config = async {
            anyhow::Ok(match self.kubeconfig {
                Some(file) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
                }
                None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
                None => Config::infer().await?,
            })
        };
        let mut config = config.await.context("cannot find a Kubernetes cluster")?;
        config.default_namespace = self.namespace.unwrap_or(config.default_namespace);
        Ok(Client::try_from(config)?)
    }
}

impl Output {
    /// Tabs in `text` make columns.
    fn print(self, value: &impl Serialize, text: &str) -> anyhow::Result<()> {
        let mut out = TabWriter::new(std::io::stdout()).padding(3);
        match self {
            Self::Text => write!(out, "{text}")?,
            Self::Json => writeln!(out, "{}", serde_json::to_string_pretty(value)?)?,
            Self::Yaml => write!(out, "---\n{}", serde_saphyr::to_string(value)?)?,
        }
        Ok(out.flush()?)
    }
}

/// The state and the Ready condition, once the operator has seen the latest spec.
fn readiness(resource: &impl Reported) -> Option<(&'static str, &Condition)> {
    let progress = resource.progress().filter(|it| it.is_about(resource))?;
    Some((progress.state(resource), progress.condition("Ready")?))
}

/// For text from a resource, which must not move the cursor or start a column.
fn cell(text: &str) -> String {
    text.replace(char::is_control, " ")
}
