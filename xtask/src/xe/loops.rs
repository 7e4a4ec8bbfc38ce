//! Finds a kernel's main loops in its listing.
//!
//! A loop is all the code from a label to the last jump back to it, so both arms of a branch count.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::instruction::{Instruction, Mix};

/// A product's whole loop over k, or attention's over its keys.
#[derive(Debug, PartialEq)]
pub(super) struct MainLoop {
    /// Where the listing has its first instruction, counting lines from 1.
    pub line: usize,
    /// Everything in it, each instruction once.
    pub mix: Mix,
    /// The loops in it, at any depth. How often they run is not in the listing.
    pub inner: Vec<Mix>,
    /// Whether it calls a subroutine, whose instructions lie elsewhere.
    pub calls: bool,
}

/// Every main loop that has a `dpas`. Without any, the one that has the most `mad`, if one has.
pub(super) fn main_loops(listing: &str) -> Result<Vec<MainLoop>> {
    let code = Code::parse(listing)?;
    let nests = code.loops_directly_in(None);
    let mut spans: Vec<_> = nests.flat_map(|nest| code.main_loops_of(nest)).collect();
    if spans.iter().any(|span| code.mix(span).dpas > 0) {
        spans.retain(|span| code.mix(span).dpas > 0);
    } else {
        spans.retain(|span| code.mix(span).mad > 0);
        spans = Vec::from_iter(spans.into_iter().max_by_key(|span| code.mix(span).mad));
    }
    let describe = |span: &Span| MainLoop {
        line: code.lines[span.start],
        mix: code.mix(span),
        inner: (code.loops.iter())
            .filter(|other| encloses(span, other))
            .map(|other| code.mix(other))
            .collect(),
        calls: (code.instructions[span.clone()].iter()).any(|i| i.mnemonic.starts_with("call")),
    };
    Ok(spans.into_iter().map(describe).collect())
}

/// Indices of instructions.
type Span = Range<usize>;

fn encloses(outer: &Span, inner: &Span) -> bool {
    outer != inner && outer.start <= inner.start && inner.end <= outer.end
}

struct Code<'a> {
    instructions: Vec<Instruction<'a>>,
    /// Each instruction's line.
    lines: Vec<usize>,
    /// In the order of the listing. Any two lie apart, or one in the other.
    loops: Vec<Span>,
}

impl<'a> Code<'a> {
    fn parse(listing: &'a str) -> Result<Self> {
        let (mut instructions, mut lines, mut labels) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, line) in listing.lines().enumerate() {
            if let Some(label) = line.trim().strip_suffix(':') {
                labels.insert(label, instructions.len());
            } else if let Some(instruction) = Instruction::parse(line) {
                instructions.push(instruction);
                lines.push(index + 1);
            }
        }
        ensure!(!instructions.is_empty(), "its listing has no instructions");

        let mut loops = Vec::<Span>::new();
        for (index, instruction) in instructions.iter().enumerate() {
            // A call to an earlier subroutine comes back, and so makes no loop.
            for target in instruction
                .targets()
                .filter(|_| instruction.mnemonic != "call")
            {
                let start = labels.get(target);
                let mut start = *start.with_context(|| format!("its listing has no {target}"))?;
                if start > index {
                    continue;
                }
                // A jump into the middle of an earlier loop can repeat all of that loop.
                if let Some(entered) = loops.iter().rfind(|earlier| earlier.contains(&start)) {
                    start = entered.start;
                }
                loops.push(start..index + 1);
            }
        }
        loops.sort_by_key(|span| span.start);
        loops.dedup();
        Ok(Self {
            instructions,
            lines,
            loops,
        })
    }

    fn mix(&self, span: &Span) -> Mix {
        Mix::of(&self.instructions[span.clone()])
    }

    /// With `None`, the outermost loops.
    fn loops_directly_in(&self, outer: Option<&Span>) -> impl Iterator<Item = &Span> {
        let is_inside = move |span: &&Span| outer.is_none_or(|outer| encloses(outer, span));
        let inside = move || self.loops.iter().filter(is_inside);
        inside().filter(move |span| !inside().any(|other| encloses(other, span)))
    }

    /// The outermost loop counts, so that no work hides around an inner one.
    ///
    /// But attention may have a loop around its loop over keys, to start again after an overflow.
    /// A loop over keys is known by doing the whole job: it loads, multiplies and takes exponentials.
    fn main_loops_of<'s>(&'s self, nest: &'s Span) -> Vec<&'s Span> {
        let does_it_all = |span: &&Span| {
            let mix = self.mix(span);
            mix.global_messages > 0 && mix.multiplies() > 0 && mix.exp > 0
        };
        let over_keys: Vec<_> = self
            .loops_directly_in(Some(nest))
            .filter(does_it_all)
            .collect();
        let their_dpas: usize = over_keys.iter().map(|span| self.mix(span).dpas).sum();
        if over_keys.is_empty() || their_dpas < self.mix(nest).dpas {
            return vec![nest];
        }
        over_keys
            .into_iter()
            .flat_map(|span| self.main_loops_of(span))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a line: a label, `^label` for a jump, or a short name for an instruction.
    fn find(words: &str) -> Result<Vec<MainLoop>> {
        let line = |word: &str| match word {
            "dpas" => "dpas.8x8 (16|M0) r1:f r1:f r9:hf r7.0:hf".to_owned(),
            "mad" => "mad (16|M0) r1.0<1>:f r2.0<1;0>:f r3.0<1;0>:f r4.0<1>:f".to_owned(),
            "load" => "(W) send.ugm (1|M0) r1 r9 null:0 0x0 0x02200303".to_owned(),
            "exp" => "math.exp (16|M0) r1.0<1>:f r1.0<1;1,0>:f".to_owned(),
            _ => word.replace('^', "(W&f0.0) jmpi ").replace('_', " "),
        };
        main_loops(&Vec::from_iter(words.split(' ').map(line)).join("\n"))
    }

    /// Of each main loop: its multiplies, its other instructions and its inner loops.
    fn counts(words: &str) -> Vec<[usize; 3]> {
        let count = |found: &MainLoop| {
            [
                found.mix.multiplies(),
                found.mix.others(),
                found.inner.len(),
            ]
        };
        find(words).unwrap().iter().map(count).collect()
    }

    #[test]
    fn a_loop_runs_from_its_label_to_the_last_jump_back() {
        let words = "mov L1: load dpas ^L2 add L2: ^L1 dpas ^L1 mov";
        assert_eq!(counts(words), [[2, 5, 1]]);
        assert_eq!(find(words).unwrap()[0].line, 3);
        assert_eq!(counts("L1: dpas goto.b_(16|M0)_L2_L1 L2: mov"), [[1, 1, 0]]);
        assert_eq!(counts("dpas ^L1 dpas L1: mov"), [[0; 3]; 0]);
    }

    #[test]
    fn the_work_around_an_inner_loop_counts() {
        let words = "L1: load L2: load dpas dpas ^L2 L3: add ^L3 sync.bar ^L1";
        assert_eq!(counts(words), [[2, 7, 2]]);
    }

    #[test]
    fn a_loop_includes_one_that_it_overlaps() {
        assert_eq!(counts("L1: add L2: dpas ^L1 add ^L2"), [[1, 4, 1]]);
    }

    #[test]
    fn each_loop_with_a_dpas_is_a_main_loop() {
        let words = "L1: dpas dpas ^L1 L2: dpas add ^L2 L3: mad mad mad ^L3";
        assert_eq!(counts(words), [[2, 1, 0], [1, 2, 0]]);
    }

    #[test]
    fn without_dpas_it_is_the_loop_with_the_most_multiply_adds() {
        assert_eq!(counts("L1: mad mad ^L1 L2: mad add ^L2"), [[2, 1, 0]]);
        assert_eq!(counts("L1: add ^L1"), [[0; 3]; 0]);
    }

    #[test]
    fn attention_is_counted_over_its_keys() {
        let keys = "L2: L3: load dpas ^L3 exp L4: load dpas ^L4 ^L2".replace("L2: ", "L2: mov ");
        assert_eq!(counts(&format!("L1: mov {keys} cmp ^L1")), [[2, 7, 2]]);
        // With a product outside it, that inner loop is not the whole job.
        assert_eq!(counts(&format!("L1: dpas {keys} cmp ^L1")), [[3, 9, 3]]);
    }

    #[test]
    fn a_call_is_noticed_and_is_no_loop() {
        let found = find("L0: mad ret L1: dpas call_(16|M0)_r9.0_L0 ^L1").unwrap();
        assert_eq!(
            (found.len(), found[0].mix.all, found[0].calls),
            (1, 3, true)
        );
    }

    #[test]
    fn a_damaged_listing_is_an_error() {
        assert!(find("L1:").is_err() && find("dpas ^L7").is_err());
    }
}
