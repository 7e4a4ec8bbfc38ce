//! A kernel follows the files that it reads, whatever the disk cache holds.

use xpu_core::{BuildOptions, Device, Grid};
use xpu_tests::{Case, Result, cases};

use crate::support::assert_holds;

pub(crate) fn cases() -> Vec<Case> {
    cases![a_changed_header_changes_the_kernel]
}

fn a_changed_header_changes_the_kernel(device: &Device) -> Result<()> {
    let (stream, folder) = (device.current_stream()?, tempfile::tempdir()?);
    let header = folder.path().join("v.h");
    let mut out = stream.zeros::<i32>(1)?;
    for directive in ["#import", "%: /* */ inc\\\nlude"] {
        let source = format!(
            "{directive} \"{}\"\nkernel void get(global int *out) {{ *out = V; }}",
            header.display()
        );
        for value in [1, 2] {
            std::fs::write(&header, format!("#define V {value}\n"))?;
            let program = device.compile_with(&source, &BuildOptions::new().flag("-w"))?;
            // SAFETY: one work-item writes one element.
            unsafe { stream.launch(&program.kernel("get")?, Grid::exact([1; 3]), (&mut out,)) }?;
            assert_holds(&stream, &out, &[value]);
        }
    }
    Ok(())
}
