//! Operands that show whether division is correctly rounded.

/// Dividends and divisors, all positive: whole multiples such as 165 and 15, a number and itself,
/// and random pairs of many magnitudes. Each multiple of a number by itself also has a whole root.
pub fn hard_quotients() -> [Vec<f32>; 2] {
    let whole = || (1..=32u8).map(f32::from);
    let multiples = whole().flat_map(|b| whole().map(move |quotient| (quotient * b, b)));
    let mut rng = fastrand::Rng::with_seed(15);
    let mut random = || (1.0 + rng.f32()) * 2f32.powi(rng.i32(-60..60));
    let others = (0..256).flat_map(|_| {
        let (a, b) = (random(), random());
        [(a, a), (a, b)]
    });
    let (dividends, divisors) = multiples.chain(others).unzip();
    [dividends, divisors]
}
