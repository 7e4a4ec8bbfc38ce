//! Which families, rows and kernels the command line asks for.

use anyhow::{Result, bail, ensure};

use super::family::{FAMILIES, Family};

/// A term is a family's name, else a part of a row's, else a part of a kernel's.
pub(super) struct Filter {
    families: Vec<String>,
    rows: Vec<String>,
    kernels: Vec<String>,
}

impl Filter {
    pub(super) fn new(terms: &[String], rows: &[&str]) -> Result<Self> {
        let (mut families, mut row_terms, mut kernels) = (Vec::new(), Vec::new(), Vec::new());
        for term in terms.iter().map(|term| term.trim().to_lowercase()) {
            let kernel = term.strip_prefix("kernel:");
            ensure!(
                !kernel.unwrap_or(&term).is_empty(),
                "a term of the filter is empty"
            );
            if let Some(kernel) = kernel {
                kernels.push(kernel.to_owned());
            } else if FAMILIES.iter().any(|family| family.name == term) {
                families.push(term);
            } else if rows.iter().any(|row| matches(row, &term)) {
                row_terms.push(term);
            } else {
                kernels.push(term);
            }
        }
        Ok(Self {
            families,
            rows: row_terms,
            kernels,
        })
    }

    pub(super) fn names_families(&self) -> bool {
        !self.families.is_empty()
    }

    pub(super) fn families(&self) -> Vec<&'static Family> {
        let is_named = |family: &Family| self.families.iter().any(|name| name == family.name);
        let wanted = |family: &&Family| !self.names_families() || is_named(family);
        FAMILIES.iter().filter(wanted).collect()
    }

    /// Any row may launch a kernel that is asked for by name, so then they all run.
    pub(super) fn runs(&self, row: &str) -> bool {
        !self.kernels.is_empty() || self.shows_all_of(row)
    }

    pub(super) fn shows_all_of(&self, row: &str) -> bool {
        (self.rows.is_empty() && self.kernels.is_empty())
            || self.rows.iter().any(|term| matches(row, term))
    }

    pub(super) fn shows(&self, kernel: &str, rows: &[String]) -> bool {
        rows.iter().any(|row| self.shows_all_of(row))
            || self.kernels.iter().any(|term| matches(kernel, term))
    }

    /// Fails on a term that was taken for a kernel's name, and is in none of `kernels`.
    pub(super) fn ensure_kernels_exist(&self, kernels: &[&str], rows: &[&str]) -> Result<()> {
        let is_unknown = |term: &&String| !kernels.iter().any(|kernel| matches(kernel, term));
        let Some(term) = self.kernels.iter().find(is_unknown) else {
            return Ok(());
        };
        let mut kernels = kernels.to_vec();
        kernels.sort_unstable();
        kernels.dedup();
        bail!(
            "`{term}` matches no family, row or kernel\nfamilies: {}\nrows: {}\nkernels: {}",
            FAMILIES.map(|family| family.name).join(", "),
            rows.join(", "),
            kernels.join(", ")
        )
    }
}

/// `=name` must be the whole name, and any other term a part of it.
fn matches(name: &str, term: &str) -> bool {
    match term.strip_prefix('=') {
        Some(whole) => name == whole,
        None => name.contains(term),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: [&str; 3] = ["hgemm", "hgemm-bt", "conv"];

    fn filter(terms: &str) -> Result<Filter> {
        let terms: Vec<_> = terms.split(',').map(str::to_owned).collect();
        Filter::new(&terms, &ROWS)
    }

    #[test]
    fn a_term_is_a_family_or_a_row_before_it_is_a_kernel() {
        let some = filter("BMG, gemm").unwrap();
        let families: Vec<_> = some.families().iter().map(|family| family.name).collect();
        assert_eq!(families, ["bmg"]);
        assert_eq!(ROWS.map(|row| some.runs(row)), [true, true, false]);
        let one = filter("=hgemm").unwrap();
        assert_eq!(ROWS.map(|row| one.runs(row)), [true, false, false]);
        assert_eq!(one.families().len(), FAMILIES.len());
    }

    #[test]
    fn a_kernel_is_looked_for_in_every_row() {
        let filter = filter("kernel:gemm").unwrap();
        let conv = ["conv".to_owned()];
        assert!(filter.runs("conv") && filter.shows("gemm", &conv));
        assert!(!filter.shows("transpose", &conv));
    }

    #[test]
    fn a_term_that_matches_nothing_is_an_error() {
        let check = |terms| filter(terms)?.ensure_kernels_exist(&["softmax"], &ROWS);
        assert!(check("bmg,soft").is_ok());
        let error = check("bmg,soft,hard").unwrap_err().to_string();
        assert!(error.starts_with("`hard` matches no"), "{error}");
        assert!(check("bmg,").is_err() && check("kernel:").is_err());
    }
}
