//! Normalising a quotient keeps its value.

use fastrand::Rng;

use super::*;

/// The value of every symbol, given those of the named ones.
fn values(symbols: &Symbols, named: &[i64]) -> IdVec<SymbolId, i64> {
    let (mut values, mut named) = (IdVec::new(), named.iter());
    for symbol in &symbols.list {
        let value = match symbol {
            Symbol::Named(_) => *named.next().unwrap(),
            Symbol::Quotient { numerator, divisor } => {
                let numerator = numerator.evaluate(|id| values[id]).unwrap();
                // Comparing sizes relies on this.
                assert!(numerator >= 0);
                numerator / divisor
            }
        };
        values.push(value);
    }
    values
}

#[test]
fn normalising_never_changes_a_value() {
    const POINTS: usize = 12;
    let (mut negative, mut derived) = (0, 0);
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut symbols = Symbols::default();
        // Each size, with its value at each point as plain arithmetic gives it.
        let mut sizes: Vec<(Size, [i64; POINTS])> = Vec::new();
        for name in ["h", "w"] {
            let at_points = std::array::from_fn(|point| rng.i64(0..=1 << point));
            sizes.push((symbols.named(name), at_points));
        }
        for _ in 0..40 {
            let (a, at_a) = sizes[rng.usize(..sizes.len()).min(rng.usize(..40))].clone();
            let (b, at_b) = sizes[rng.usize(..sizes.len())].clone();
            let (number, divisor) = (
                rng.i64(-9..=9),
                rng.choice([1, 2, 2, 3, 3, 4, 6, 35]).unwrap(),
            );
            let shifted = &a + &Size::fixed(number);
            let (size, plain): (Size, &dyn Fn(i64, i64) -> i64) = match rng.u8(..9) {
                0 => (&a + &b, &|a, b| a + b),
                1 | 2 => (&a - &b, &|a, b| a - b),
                3 => (&a * &Size::fixed(number), &|a, _| a * number),
                4 => (&a * &b, &|a, b| a * b),
                _ => (symbols.quotient(&shifted, divisor), &|a, _| {
                    (a + number).div_euclid(divisor)
                }),
            };
            let expected = std::array::from_fn(|point| plain(at_a[point], at_b[point]));
            if expected.iter().all(|value| value.abs() < 1 << 20) && size.term_count() < 20 {
                negative += usize::from(expected.iter().any(|&value| value < 0));
                sizes.push((size, expected));
            }
        }
        for point in 0..POINTS {
            let values = values(&symbols, &[sizes[0].1[point], sizes[1].1[point]]);
            for (size, expected) in &sizes {
                let (got, shown) = (size.evaluate(|id| values[id]), || symbols.show(size));
                assert_eq!(got, Some(expected[point]), "seed {seed}: {}", shown());
            }
        }
        derived += symbols.known.len() - symbols.list.len();
    }
    assert!(negative > 1000 && derived > 100, "{negative}, {derived}");
}

#[test]
fn a_chain_of_windows_has_one_form_however_it_is_grouped() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut symbols = Symbols::default();
        let h = symbols.named("h");
        // After any number of steps, the size is `(h + shift) / divisor`.
        let (mut size, mut shift, mut divisor) = (h.clone(), 0, 1);
        for _ in 0..6 {
            let (added, stride) = (rng.i64(-7..=7), rng.i64(1..=4));
            size = symbols.quotient(&(&size + &Size::fixed(added)), stride);
            (shift, divisor) = (shift + added * divisor, divisor * stride);
            let at_once = symbols.quotient(&(&h + &Size::fixed(shift)), divisor);
            assert_eq!(size, at_once, "seed {seed}");
        }
    }
}
