//! Where the manifests come from, and noticing when they are saved.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use super::QUICK_START;
use super::manifests::Manifests;
use crate::cli::manifests;

/// Editors truncate or move a file before they write it. Half a file must not be applied, since
/// a resource that is missing from it counts as deleted.
const SETTLING_TIME: Duration = Duration::from_millis(300);

/// The bytes, or why there are none.
type Content = Result<Vec<u8>, String>;

pub struct Source {
    /// `None` for what cannot be read twice: the built-in file, or a pipe.
    watched: Option<PathBuf>,
    content: Content,
    changed_at: Option<Instant>,
}

impl Source {
    pub fn open(path: Option<PathBuf>) -> anyhow::Result<(Self, Manifests)> {
        let content = path.as_deref().map_or_else(|| Ok(QUICK_START.into()), read);
        let name = path.as_deref().unwrap_or("the quick start".as_ref());
        let manifests = parse(&content).with_context(|| name.display().to_string())?;
        let watched = path.filter(|path| path.is_file());
        Ok((Self { watched, content, changed_at: None }, manifests))
    }

    /// Yields the file's name and manifests once after each save.
    pub fn poll(&mut self) -> Option<(&Path, anyhow::Result<Manifests>)> {
        let path = self.watched.as_deref()?;
        let content = read(path);
        if content != self.content {
            (self.content, self.changed_at) = (content, Some(Instant::now()));
        }
        self.changed_at.take_if(|changed_at| changed_at.elapsed() >= SETTLING_TIME)?;
        Some((path, parse(&self.content)))
    }
}

fn read(path: &Path) -> Content {
    let bytes = File::open(path).and_then(manifests::read);
    bytes.map_err(|error| format!("cannot read the file: {error}"))
}

fn parse(content: &Content) -> anyhow::Result<Manifests> {
    Manifests::parse(content.as_ref().map_err(|error| anyhow!("{error}"))?)
}
