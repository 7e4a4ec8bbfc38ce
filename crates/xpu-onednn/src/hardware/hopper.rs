//! Reaches the instructions that only NVIDIA's Hopper GPUs have, such as `wgmma`.
//!
//! They need the target `sm_90a`, for which the OpenCL driver cannot be asked to compile. But its
//! binaries are PTX text, and it loads those for any target. So a kernel writes each such instruction
//! as a comment, in which the compiler still fills in the operands, and the binary is then edited.

/// Starts such a comment.
pub(crate) const MARK: &str = "//90a ";

/// `ptx` with the marked instructions in force. `None` if it is not what the driver is known to give.
pub(crate) fn unmarked(ptx: &[u8]) -> Option<Vec<u8>> {
    let (head, rest) = str::from_utf8(ptx).ok()?.split_once(".target sm_90")?;
    let is_expected = rest.starts_with([',', ' ', '\r', '\n']) && rest.contains(MARK);
    // Before PTX 8.5, a tensor map's strides were in other units.
    let version = head.split_once(".version ").and_then(|(_, rest)| {
        let (major, minor) = rest.split_whitespace().next()?.split_once('.')?;
        Some((major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?))
    });
    let is_expected = is_expected && (version >= Some((8, 5)) || !rest.contains("tensormap"));
    is_expected.then(|| format!("{head}.target sm_90a{}", rest.replace(MARK, "")).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_text_for_sm_90_is_edited() {
        let edited = unmarked(b".target sm_90, texmode_independent\n\t//90a wgmma.fence;\n\0");
        let expected = b".target sm_90a, texmode_independent\n\twgmma.fence;\n\0";
        assert_eq!(edited.as_deref(), Some(&expected[..]));
        // A kernel that has lost its comments would compute zeros.
        assert_eq!(unmarked(b".target sm_90\n\tret;\n"), None);
        assert_eq!(unmarked(b".target sm_80\n\t//90a wgmma.fence;\n"), None);
        assert_eq!(unmarked(b"\x7fELF\xff"), None);
    }

    #[test]
    fn tensor_maps_need_a_driver_that_takes_their_strides_in_bytes() {
        for (version, is_taken) in [("8.4", false), ("8.5", true), ("8.10", true), ("9.0", true)] {
            let ptx = format!(".version {version}\n.target sm_90\n\t//90a tensormap.replace;\n");
            assert_eq!(unmarked(ptx.as_bytes()).is_some(), is_taken, "{version}");
        }
    }
}
