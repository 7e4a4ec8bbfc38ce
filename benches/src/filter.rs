//! Which rows the command line asks for.

pub(crate) struct Filter {
    wanted: Vec<String>,
    unwanted: Vec<String>,
}

impl Filter {
    pub(crate) fn new(terms: &[String]) -> Self {
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for term in terms.iter().map(|term| term.trim().to_lowercase()) {
            match term.strip_prefix('!') {
                Some(rest) => unwanted.push(rest.to_owned()),
                None => wanted.push(term),
            }
        }
        Self { wanted, unwanted }
    }

    pub(crate) fn nothing() -> Self {
        // Every name contains the empty text.
        Self::new(&["!".to_owned()])
    }

    pub(crate) fn asks_for(&self, name: &str) -> bool {
        !self.wanted.is_empty() && self.allows(name)
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        let matches = |term: &String| match term.strip_prefix('=') {
            // A benchmark names its further rows `name/peer`.
            Some(whole) => name == whole || name.split('/').next() == Some(whole),
            None => name.contains(term.as_str()),
        };
        (self.wanted.is_empty() || self.wanted.iter().any(matches))
            && !self.unwanted.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_select_and_exclude() {
        let filter = Filter::new(&[" GEMM".to_owned(), "conv".to_owned(), "!clblast".to_owned()]);
        let allowed = ["sgemm", "conv", "sgemm/clblast", "gemv"].map(|name| filter.allows(name));
        assert_eq!(allowed, [true, true, false, false]);
        assert!(Filter::new(&[]).allows("gemv") && !Filter::new(&[]).asks_for("gemv"));
        assert!(filter.asks_for("conv") && !filter.asks_for("gemv"));
        let whole = Filter::new(&["=gemv".to_owned()]);
        assert!(whole.allows("gemv") && whole.allows("gemv/copy") && !whole.allows("gemv-bt"));
        assert!(!Filter::nothing().allows("gemv"));
    }
}
