//! Writes a Rust wrapper of each graph.

mod graphs;
mod recurrent;
#[path = "../../released/0.1.0/wrapper/graph.rs"]
mod released;
mod sampler;
mod upsampler;

fn main() -> xpu_codegen::Result<()> {
    println!("cargo::rerun-if-changed=graphs.rs");
    println!("cargo::rerun-if-changed=recurrent.rs");
    println!("cargo::rerun-if-changed=sampler.rs");
    println!("cargo::rerun-if-changed=upsampler.rs");
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let write = |(name, graph)| xpu_codegen::Wrapper::new(name).rust(&graph)?.write(&folder);
    write(("regenerated", released::graph()))?;
    write(("recurrent", recurrent::graph()))?;
    write(("sampler", sampler::graph()))?;
    write(("upsampler", upsampler::graph()))?;
    graphs::all().into_iter().try_for_each(write)
}
