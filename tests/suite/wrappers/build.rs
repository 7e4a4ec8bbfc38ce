//! Writes a Rust wrapper of each graph.

mod graphs;
#[path = "../../released/0.1.0/wrapper/graph.rs"]
mod v0_1_0;
#[path = "../../released/0.1.1/wrapper/graph.rs"]
mod v0_1_1;

fn main() -> xpu_codegen::Result<()> {
    println!("cargo::rerun-if-changed=graphs.rs");
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let write = |(name, graph)| xpu_codegen::Wrapper::new(name).rust(&graph)?.write(&folder);
    write(("regenerated_0_1_0", v0_1_0::graph()))?;
    write(("regenerated_0_1_1", v0_1_1::graph()))?;
    graphs::all().into_iter().try_for_each(write)
}
