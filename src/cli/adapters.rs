//! `gibbon adapters`

use std::fmt::{self, Display};

use anyhow::Result;
use gibbon::gpu::{self, Adapter};
use serde::Serialize;

use crate::global::Global;

#[derive(Serialize)]
struct Listing {
    adapters: Vec<Adapter>,
}

pub fn run(global: &Global) -> Result<()> {
    global.print(&Listing { adapters: gpu::adapters()? })
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, adapter) in self.adapters.iter().enumerate() {
            writeln!(f, "{index}: {adapter}, driver {}", adapter.driver)?;
        }
        self.adapters
            .iter()
            .find_map(Adapter::advice)
            .into_iter()
            .try_for_each(|advice| writeln!(f, "{advice}."))
    }
}
