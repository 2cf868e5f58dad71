//! The four-letter words, in the form that monitoring tools parse.

use std::time::Duration;

use super::Hub;
use super::client::{Client, Traffic};
use crate::wire::metrics::Histogram;

/// Tools read the features to expect from the number at the start.
const VERSION: &str = concat!("3.9.0-klamm-", env!("CARGO_PKG_VERSION"));
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

#[derive(Clone, Copy)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
}

/// How long updates have taken from arrival to reply. Reads are answered on arrival.
#[derive(Default)]
pub struct Latency {
    least: Option<Duration>,
    most: Duration,
    total: Duration,
    count: u64,
    pub histogram: Histogram,
}

impl Latency {
    pub fn note(&mut self, taken: Duration) {
        self.least = Some(self.least.map_or(taken, |least| least.min(taken)));
        self.most = self.most.max(taken);
        self.total += taken;
        self.count += 1;
        self.histogram.note(taken);
    }
}

pub fn answer(word: &[u8; 4], hub: &Hub, mode: Mode) -> String {
    let mode = match mode {
        Mode::Standalone => "standalone",
        Mode::Leader => "leader",
        Mode::Follower => "follower",
        Mode::Observer => "observer",
    };
    let Traffic { received, sent } = hub.traffic();
    let outstanding: usize = hub.clients.values().map(|client| client.outstanding()).sum();
    let (connections, image) = (hub.clients.len(), &hub.state.image);
    let nodes = image.tree.root().descendants() + 1;
    let latency = &hub.latency;
    let (least, most) = (latency.least.unwrap_or_default().as_millis(), latency.most.as_millis());
    let mean = latency.total.as_secs_f64() * 1000.0 / latency.count.max(1) as f64;
    let summary = format!(
        "Latency min/avg/max: {least}/{mean:.4}/{most}\n\
         Received: {received}\nSent: {sent}\nConnections: {connections}\n\
         Outstanding: {outstanding}\nZxid: {:#x}\nMode: {mode}\nNode count: {nodes}\n",
        hub.state.zxid().0
    );
    match word {
        b"ruok" => "imok".into(),
        b"envi" => format!("Environment:\nzookeeper.version={VERSION}\n"),
        b"isro" => if hub.is_serving() { "rw" } else { "null" }.into(),
        b"srvr" | b"stat" | b"mntr" if !hub.is_serving() => NOT_SERVING.into(),
        b"srvr" => format!("Zookeeper version: {VERSION}\n{summary}"),
        b"stat" => {
            let clients: String = hub.clients.values().map(|client| describe(client)).collect();
            format!("Zookeeper version: {VERSION}\nClients:\n{clients}\n{summary}")
        }
        b"mntr" => format!(
            "zk_version\t{VERSION}\nzk_server_state\t{mode}\nzk_packets_received\t{received}\n\
             zk_packets_sent\t{sent}\nzk_num_alive_connections\t{connections}\n\
             zk_outstanding_requests\t{outstanding}\nzk_znode_count\t{nodes}\n\
             zk_watch_count\t{}\nzk_ephemerals_count\t{}\nzk_approximate_data_size\t{}\n\
             zk_global_sessions\t{}\nzk_min_latency\t{least}\nzk_avg_latency\t{mean:.4}\n\
             zk_max_latency\t{most}\n",
            hub.watches.count(),
            image.tree.ephemeral_count(),
            image.tree.bytes(),
            image.sessions.len(),
        ),
        _ => format!("{} is not a command of this server.\n", word.escape_ascii()),
    }
}

fn describe(client: &Client) -> String {
    let (address, queued, traffic) = (client.address, client.outstanding(), client.traffic);
    format!(" /{address}[1](queued={queued},recved={},sent={})\n", traffic.received, traffic.sent)
}
