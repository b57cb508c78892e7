//! `cache`: shows or clears the compiled kernels.

use std::io::Write;

use anyhow::{Context, Result};
use understudy_client::{Cache, CacheEntry};
use understudy_options::message::Escaped;
use understudy_options::{Bytes, Options};

use crate::settings::Settings;
use crate::words::counted;

#[derive(clap::Args)]
pub struct CacheCommand {
    #[arg(value_enum, default_value = "show")]
    action: Action,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Say where the cache is and how large
    Show,
    /// List its objects, most recently used first
    List,
    /// Remove them all
    Clear,
}

impl CacheCommand {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let options = &self.settings.options;
        match self.action {
            Action::Show => writeln!(out, "{}", summary(options)?)?,
            Action::List => {
                for CacheEntry { label, bytes, .. } in entries(&open(options)?)? {
                    writeln!(out, "{:>9}  {}", Bytes(bytes), Escaped(label.as_deref().unwrap_or("(damaged)")))?;
                }
            }
            Action::Clear => {
                let cache = open(options)?;
                let removed = cache.clear().with_context(|| format!("cannot clear {}", cache.dir().display()))?;
                writeln!(out, "Removed {} from {}", counted(removed, "object"), cache.dir().display())?;
            }
        }
        Ok(())
    }
}

/// Where the cache is and how full.
pub fn summary(options: &Options) -> Result<String> {
    let cache = open(options)?;
    let entries = entries(&cache)?;
    let objects = counted(entries.len(), "object");
    let used = Bytes(entries.iter().map(|entry| entry.bytes).sum());
    Ok(format!("{}: {objects}, {used} of at most {}", cache.dir().display(), Bytes(Cache::MAX_BYTES)))
}

fn open(options: &Options) -> Result<Cache> {
    Cache::new(options).context("there is no cache, as this user has no home: set UNDERSTUDY_CACHE_DIR")
}

fn entries(cache: &Cache) -> Result<Vec<CacheEntry>> {
    cache.list().with_context(|| format!("cannot read {}", cache.dir().display()))
}
