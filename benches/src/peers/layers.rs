//! Runs `layers.py` in several processes, which compile at once and are then timed one at a time.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tempfile::TempDir;
use xpu_core::Device;

use super::pytorch::{Conversation, device_arguments};
use crate::timing::core_count;

/// Each process holds a context on the GPU, of about half a GiB.
const MEMORY_FOR_A_PROCESS: u64 = 4 << 30;
const START: &str = "import sys; sys.path.insert(0, sys.argv[3]); import layers; layers.main()";

pub(crate) struct LayerPeers {
    layers: Vec<Value>,
    /// Layer `i` belongs to process `i % len`. One that failed is the reason why.
    processes: Vec<Result<Conversation>>,
    _scripts: Option<TempDir>,
}

impl LayerPeers {
    /// Starts compiling `layers`, each of which is the name of a type and a layer's fields.
    pub(crate) fn start(device: &Device, layers: impl Iterator<Item = Value>) -> Self {
        let layers: Vec<Value> = layers.collect();
        let room = (device.properties().global_memory / MEMORY_FOR_A_PROCESS) as usize;
        let count = core_count().min(layers.len()).min(room).max(1);
        let scripts = write_scripts();
        let start = |share: usize| {
            let folder = scripts.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            let mut arguments = device_arguments(device).to_vec();
            arguments.push(folder.path().display().to_string());
            let mut process = Conversation::start(START, &arguments)?;
            process.say(&json!(Vec::from_iter(
                layers.iter().skip(share).step_by(count)
            )))?;
            Ok(process)
        };
        Self {
            processes: (0..count).map(start).collect(),
            layers,
            _scripts: scripts.ok(),
        }
    }

    pub(crate) fn wait_until_compiled(&mut self) {
        for process in &mut self.processes {
            if let Ok(conversation) = process
                && let Err(error) = conversation.answer()
            {
                *process = Err(error);
            }
        }
    }

    /// The name of PyTorch's fastest way to run `layer`, and its seconds.
    pub(crate) fn fastest(&mut self, layer: &Value) -> Result<(String, f64)> {
        let index = self.layers.iter().position(|known| known == layer);
        let owner = index.context("the layer was not compiled")? % self.processes.len();
        let process = self.processes[owner]
            .as_mut()
            .map_err(|error| anyhow!("{error:#}"))?;
        process.say(layer)?;
        let (way, seconds): (String, f64) = serde_json::from_value(process.answer()?)?;
        Ok((format!("PyTorch {way}"), seconds))
    }
}

impl Drop for LayerPeers {
    /// PyTorch takes a second to exit, so all are told before the first is waited for.
    fn drop(&mut self) {
        self.processes
            .iter_mut()
            .flatten()
            .for_each(Conversation::end);
    }
}

/// They are files, since one imports the other and `torch.compile` reads their source.
fn write_scripts() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("pytorch.py"), include_str!("pytorch.py"))?;
    std::fs::write(folder.path().join("layers.py"), include_str!("layers.py"))?;
    Ok(folder)
}
