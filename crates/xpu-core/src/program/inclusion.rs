//! Whether a build may read a file. The cache's key cannot cover a file, so such a build is never
//! cached. In doubt the answer is yes, which costs only a compile.

/// What the names of the directives that read a file start with.
const DIRECTIVES: [&str; 4] = ["include", "import", "embed", "__include_macros"];
/// The preprocessor's tests for a file, and the ways in which inline assembly reads one.
const WORDS: [&str; 4] = ["__has_include", "__has_embed", ".incbin", ".include"];

/// Flags that name no file. `-I` only says where directives look.
const PLAIN_FLAGS: [&str; 4] = ["-w", "-g", "-Werror", "-gline-tables-only"];
const PLAIN_PREFIXES: [&str; 8] = ["-cl-", "-ze-", "-nv-", "-Wno-", "-O", "-D", "-U", "-I"];
/// Flags whose value may be the next word.
const TAKE_A_VALUE: [&str; 3] = ["-D", "-U", "-I"];

/// Comments and strings are searched too, which spares parsing them.
pub(super) fn source_may_read_files(source: &str) -> bool {
    // `??/` and `??=` are the trigraphs of `\` and `#`, and `%:` is the digraph of `#`.
    let text = join_lines(&source.replace("??/", "\\"))
        .replace("??=", "#")
        .replace("%:", "#");
    let reads = |after_hash: &str| {
        // Clang skips Unicode spaces too. A comment or an escape may stand before the name.
        let name = after_hash.trim_start_matches(|c: char| !c.is_ascii_graphic());
        let mut suspects = DIRECTIVES.iter().chain(&["/*", "\\"]);
        suspects.any(|start| name.starts_with(start))
    };
    text.split('#').skip(1).any(reads) || WORDS.iter().any(|word| text.contains(word))
}

/// Compilers have too many flags that read a file to list (`-include`, `-imacros`, `@file`,
/// `-Xclang ...`), so every flag counts unless it is known not to.
pub(super) fn flags_may_read_files(flags: &str) -> bool {
    let mut words = flags.split_whitespace();
    while let Some(word) = words.next() {
        if TAKE_A_VALUE.contains(&word) {
            words.next();
        } else if !PLAIN_FLAGS.contains(&word)
            && !PLAIN_PREFIXES.iter().any(|start| word.starts_with(start))
        {
            return true;
        }
    }
    // The value of a `-D` is source text.
    source_may_read_files(flags)
}

/// Removes each backslash that ends a line, with the white space after it. Compilers remove less,
/// so this can only join more words than they do.
fn join_lines(source: &str) -> String {
    let mut pieces = source.split('\\');
    let mut joined = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start();
        if piece[..piece.len() - rest.len()].contains(['\n', '\r']) {
            joined += rest;
        } else {
            joined.extend(["\\", piece]);
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_that_reads_a_file_is_found() {
        for source in [
            "#include \"v.h\"",
            "#import \"v.h\"",
            "#include_next <v.h>",
            "#embed \"v.bin\"",
            "#define H \"v.h\"\n  # \t include H",
            "#\u{a0}include \"v.h\"",
            "#\\u00a0include \"v.h\"",
            "# /* a\n # comment */ include \"v.h\"",
            "#/\\\n**/import \"v.h\"",
            "#\\\ninc\\ \r\nlu\\\rde \"v.h\"",
            "%:include \"v.h\"",
            "%\\\n:include \"v.h\"",
            "??=im??/\nport \"v.h\"",
            "#if __has_include(\"v.h\")",
            "#if __has_\\\ninclude_next(<v.h>)",
            "#if __has_embed(\"v.bin\")",
            "__asm__(\".incbin \\\"v.bin\\\"\");",
        ] {
            assert!(source_may_read_files(source), "{source:?}");
        }
    }

    #[test]
    fn ordinary_source_stays_cached() {
        let source = "// This includes what is important.\n\
            #pragma OPENCL EXTENSION cl_khr_fp16 : enable\n\
            #define JOIN(a, b) \\\n a ## b\n\
            kernel void embed(global int *x) { printf(\"é\\n\"); *x %= 2; }";
        assert!(!source_may_read_files(source));
    }

    #[test]
    fn only_known_flags_stay_cached() {
        for flags in [
            "-include v.h",
            "-w --include=v.h",
            "-imacros v.h",
            "@flags.txt",
            "-Wp,-include,v.h",
            "-Xclang -mlink-builtin-bitcode -Xclang v.bc",
            "-D HAS=__has_include(<v.h>)",
        ] {
            assert!(flags_may_read_files(flags), "{flags}");
        }
        for flags in ["", "-cl-std=CL2.0 -w", "-D N=1 -DM -I include -Werror"] {
            assert!(!flags_may_read_files(flags), "{flags}");
        }
    }
}
