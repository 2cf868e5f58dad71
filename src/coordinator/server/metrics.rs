//! What a member tells Prometheus.

use super::{Hub, Mode};
use crate::wire::metrics::Page;

impl Hub {
    pub fn measure(&self, mode: Mode, page: &mut Page) {
        let (image, leads) = (&self.state.image, matches!(mode, Mode::Leader | Mode::Standalone));
        for (name, help, value) in [
            ("leader", "1 on the leader.", u64::from(leads)),
            ("serving", "1 while it serves clients.", self.is_serving().into()),
            ("znodes", "Znodes in the tree.", u64::from(image.tree.root().descendants()) + 1),
            ("data_bytes", "The size of all paths and data.", image.tree.bytes() as u64),
            ("sessions", "Sessions in the ensemble.", image.sessions.len() as u64),
            ("connections", "Connections to this member.", self.clients.len() as u64),
            ("watches", "Watches on this member.", self.watches.count() as u64),
            ("requests_total", "Requests to this member.", self.traffic().received),
        ] {
            page.add(&format!("coordinator_{name}"), help, value);
        }
        let help = "From a write's arrival to its answer.";
        page.add_histogram("coordinator_write_seconds", help, &self.latency.histogram);
    }
}
