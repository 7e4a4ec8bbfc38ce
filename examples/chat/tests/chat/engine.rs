//! Batches over the paged cache, and what a step of decoding costs.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tracing::{Event, Metadata, Subscriber, span};
use xpu_chat::{Checkpoint, Engine, Options, RandomWeights, Server, Source};
use xpu_codegen::xpu_core::SpanKind;
use xpu_codegen::{DataType, Device};
use xpu_tests::{Case, Result, cases, executes};

use crate::reference::assert_close;
use crate::tiny::{self, Model};

fn load(model: &Model, device: &Device) -> Result<Engine> {
    model.load(slice::from_ref(device), &tiny::options(DataType::F32))
}

fn a_ragged_batch_equals_its_sequences_alone(device: &Device) -> Result<()> {
    // How many tokens each of three sequences gets in each run. They take pages in turn, so each
    // one's pages lie apart.
    const RUNS: [[usize; 3]; 4] = [[5, 19, 1], [14, 2, 33], [20, 13, 3], [1, 1, 1]];
    for name in ["llama", "mistral"] {
        let mut engine = load(&Model::named(name), device)?;
        let texts = [7, 31, 113].map(|step| tiny::prompt(40, step));
        let mut together = Vec::new();
        for counts in RUNS {
            let rows = [0, 1, 2].map(|i| (i, &texts[i][engine.length(i)..][..counts[i]]));
            let logits = engine.forward(&rows, 1)?.to_vec::<f32>(engine.stream())?;
            for (i, logits) in logits.chunks(engine.config().vocabulary).enumerate() {
                together.push((&texts[i][..engine.length(i)], logits.to_vec()));
            }
        }
        for (text, together) in together {
            engine.set_length(3, 0)?;
            engine.prefill(3, text)?;
            let alone = engine.stream().download(&engine.logits()?)?;
            assert_close(&together, &alone, 1e-4, &format!("{name}, {text:?}"));
        }
    }
    Ok(())
}

fn served_requests_get_the_replies_that_they_get_alone(device: &Device) -> Result<()> {
    // The step at which each arrives, its prompt and its reply. The last must wait for pages.
    const REQUESTS: [(usize, i32, usize); 4] = [(0, 5, 12), (0, 37, 4), (2, 1, 9), (3, 990, 2)];
    const CUT_SHORT: usize = 2;
    let prompts = REQUESTS.map(|(_, len, _)| tiny::prompt(len, 7 + len));
    let mut engine = load(&Model::named("llama"), device)?;
    let mut alone = Vec::new();
    for (prompt, (.., max_tokens)) in prompts.iter().zip(REQUESTS) {
        engine.set_length(0, 0)?;
        alone.push(tiny::continuation(&mut engine, prompt, max_tokens)?);
    }
    alone[CUT_SHORT].truncate(6);

    let (mut server, mut replies) = (Server::new(engine)?, vec![Vec::new(); 4]);
    let refusal = server.add(&[1; 1000], 25, 0).unwrap_err().to_string();
    assert!(refusal.contains("do not fit a context"), "{refusal}");
    let mut step = 0;
    while step <= 3 || !server.is_idle() {
        for (prompt, (arrival, _, max_tokens)) in prompts.iter().zip(REQUESTS) {
            if arrival == step {
                server.add(prompt, max_tokens, 0)?;
            }
        }
        for token in server.step()? {
            replies[token.request].push(token.id);
        }
        if replies[CUT_SHORT].len() == 6 {
            server.remove(CUT_SHORT)?;
        }
        step += 1;
    }
    assert_eq!(replies, alone);
    Ok(())
}

fn a_layer_decodes_in_seven_launches(device: &Device) -> Result<()> {
    for name in ["llama", "qwen2", "mixed", "qwen3"] {
        let launches = |layers: usize| -> Result<Vec<String>> {
            let mut model = Model::named(name);
            model.config["num_hidden_layers"] = layers.into();
            // With a cache this large, attention takes two launches on a CPU too.
            let options = Options::new(DataType::F32, 32_768);
            let mut engine = model.load(slice::from_ref(device), &options)?;
            let stream = engine.stream().clone();
            engine.set_length(0, 1000)?;
            engine.decode(0)?;
            stream.reset_profile();
            stream.set_profiling(true);
            let result = engine.decode(0);
            stream.set_profiling(false);
            result?;
            let spans = stream.profile()?;
            assert!(spans.iter().all(|span| span.kind() == SpanKind::Kernel));
            Ok(spans.iter().map(|span| span.name().to_owned()).collect())
        };
        let (two, four) = (launches(2)?, launches(4)?);
        let of_two_layers = four.len() - two.len();
        assert!((2..=2 * 7).contains(&of_two_layers), "{name}: {two:?}");
        // The positions, the embedding and the head.
        assert!(two.len() - of_two_layers <= 7, "{name}: {two:?}");
    }
    Ok(())
}

/// Counts the programs that are built, or taken from the cache on disk.
#[derive(Default)]
struct Builds(AtomicUsize);

impl Subscriber for Builds {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "xpu_core::program::build"
    }
    fn event(&self, _: &Event<'_>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn decoding_allocates_and_builds_nothing(device: &Device) -> Result<()> {
    let builds = Arc::new(Builds::default());
    let _listening = tracing::subscriber::set_default(builds.clone());
    let options = Options {
        sampling: tiny::SAMPLING,
        ..tiny::options(DataType::F32)
    };
    let mut engine = Model::named("llama").load(slice::from_ref(device), &options)?;
    assert!(builds.0.load(Ordering::Relaxed) > 0, "builds go unheard");

    let mut readings = Vec::new();
    engine.generate(0, &[1, 2, 3], 600, |_| {
        if readings.is_empty() {
            device.reset_peak_stats();
        }
        // Any buffer, however short its life, would raise the peak above what is held.
        let memory = device.memory_stats();
        assert_eq!(memory.requested.peak, memory.requested.current);
        let from_driver = memory.driver_allocations + device.pinned_stats().driver_allocations;
        readings.push((
            memory.requested.peak,
            from_driver,
            builds.0.load(Ordering::Relaxed),
        ));
        Ok(true)
    })?;
    assert_eq!(readings, [readings[0]; 600]);
    Ok(())
}

fn random_weights_run_from_any_length(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    Model::named("llama").write_folder(folder.path())?;
    let config = Checkpoint::open(folder.path())?.config().clone();
    for weights in [RandomWeights::float, RandomWeights::four_bit].map(|new| new(config.clone())) {
        let (options, mut steps) = (tiny::options(DataType::F32), Vec::new());
        let progress = |done, total| steps.push((done, total));
        let mut engine = Engine::load(&weights, slice::from_ref(device), &options, progress)?;
        assert!(steps.is_sorted() && steps.last().is_some_and(|last| last.0 == last.1));
        engine.set_length(0, 100)?;
        engine.prefill(0, &[1, 2, 3])?;
        engine.sample()?;
        engine.decode(0)?;
        assert_eq!(engine.length(0), 104);
        let logits = engine.stream().download(&engine.logits()?)?;
        let power = logits.iter().map(|x| x * x).sum::<f32>() / logits.len() as f32;
        assert!(!executes() || (0.1..10.0).contains(&power), "{power}");
    }
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_ragged_batch_equals_its_sequences_alone.large(),
        served_requests_get_the_replies_that_they_get_alone.large(),
        a_layer_decodes_in_seven_launches.costly().large(),
        decoding_allocates_and_builds_nothing.large(),
        random_weights_run_from_any_length.costly().builds_only(),
    ]
}
