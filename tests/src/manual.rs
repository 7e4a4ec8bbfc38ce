//! Runs the manual's Rust blocks as doctests, and checks its links.

macro_rules! pages {
    ($($module:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $module {}
        )*
        #[cfg(test)]
        // `xpu-chat` runs the blocks of its own page.
        const PAGES: &[&str] = &[$($path,)* "docs/chat.md"];
    };
}

pages! {
    contributing: "CONTRIBUTING.md",
    readme: "README.md",
    architecture: "docs/architecture.md",
    checks: "docs/checks.md",
    codegen: "docs/codegen.md",
    compiler: "docs/compiler.md",
    configuration: "docs/configuration.md",
    drivers: "docs/drivers.md",
    getting_started: "docs/getting-started.md",
    intel: "docs/intel.md",
    interop: "docs/interop.md",
    kernels: "docs/kernels.md",
    names: "docs/names.md",
    onnx: "docs/onnx.md",
    performance: "docs/performance.md",
    primitives: "docs/primitives.md",
    runtime: "docs/runtime.md",
    safety: "docs/safety.md",
    testing: "docs/testing.md",
    wrappers: "docs/wrappers.md",
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    use super::PAGES;

    fn in_root(path: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
    }

    /// The lines of a page that are outside its code blocks.
    fn prose(page: &Path) -> Vec<String> {
        let text = fs::read_to_string(page).unwrap();
        let outside = text.split("```").step_by(2);
        outside.flat_map(str::lines).map(str::to_owned).collect()
    }

    /// The anchor that GitHub gives a heading.
    fn anchor(line: &str) -> Option<String> {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
        let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        Some(
            title
                .to_lowercase()
                .replace(|c| !kept(c), "")
                .replace(' ', "-"),
        )
    }

    fn resolves(page: &Path, link: &str) -> bool {
        let (file, heading) = link.split_once('#').unwrap_or((link, ""));
        let target = match file {
            "" => page.to_owned(),
            file => page.with_file_name(file),
        };
        let is_heading = |line: &String| anchor(line).is_some_and(|anchor| anchor == heading);
        target.exists() && (heading.is_empty() || prose(&target).iter().any(is_heading))
    }

    #[test]
    fn every_page_is_tested_and_in_the_readme() {
        let readme = fs::read_to_string(in_root("README.md")).unwrap();
        for folder in ["", "docs/"] {
            for entry in fs::read_dir(in_root(folder)).unwrap() {
                let page = format!("{folder}{}", entry.unwrap().file_name().display());
                if page.ends_with(".md") && page != "README.md" {
                    assert!(PAGES.contains(&&*page), "add {page} to {}", file!());
                    assert!(
                        readme.contains(&format!("]({page})")),
                        "link {page} in the README"
                    );
                }
            }
        }
    }

    #[test]
    fn no_rust_block_is_exempt() {
        for page in PAGES {
            let text = fs::read_to_string(in_root(page)).unwrap();
            for language in text
                .lines()
                .filter_map(|line| line.trim().strip_prefix("```"))
            {
                let exempt =
                    language.contains("ignore") || language.contains("no_run") || language == "rs";
                assert!(!exempt, "{page} has a block marked {language}");
            }
        }
    }

    #[test]
    fn relative_links_resolve() {
        let mut broken = Vec::new();
        for page in PAGES {
            let text = prose(&in_root(page)).join("\n");
            let links = text
                .split("](")
                .skip(1)
                .filter_map(|rest| rest.split(')').next());
            broken.extend(
                links
                    .filter(|link| !link.contains("://") && !resolves(&in_root(page), link))
                    .map(|link| format!("{page}: {link}")),
            );
        }
        assert!(broken.is_empty(), "{broken:#?}");
    }

    #[test]
    fn a_wrong_file_or_heading_does_not_resolve() {
        let readme = in_root("README.md");
        assert!(resolves(&readme, "docs/runtime.md#the-runtime-xpu-core"));
        assert!(!resolves(&readme, "docs/runtime.md#nowhere") && !resolves(&readme, "nowhere.md"));
    }
}
