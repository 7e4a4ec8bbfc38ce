//! Pointwise operations, and random uses of them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, PI};

use xpu_codegen::{DataType, Graph, Operand, Tensor};

use super::{
    builder::{
        Builder, Extent, FLOATS, Host, INTEGERS, NUMBERS, TYPES, Value, broadcast, dims, each_run,
        sizes,
    },
    cell::{Cell, wrap},
    span::{Span, TINY, ULP},
};

const BITS: &[DataType] = TYPES.split_at(4).1;

/// Applies `f` to one element of each operand, after broadcasting.
pub(super) fn combine<'g, const N: usize>(
    tensor: Tensor<'g>,
    dtype: DataType,
    operands: [&Value<'g>; N],
    f: impl Fn([Cell; N]) -> Cell,
) -> Option<Value<'g>> {
    let shape = operands.iter().try_fold(Vec::new(), |shape, operand| {
        broadcast(&shape, &operand.shape())
    })?;
    let unrounded = dtype.is_float() && operands.iter().any(|operand| operand.unrounded);
    Some(Value::new(tensor, dtype, unrounded, |run| {
        let sizes = sizes(&shape, run);
        let operands = operands.map(|operand| operand.host[run].expand(&sizes));
        Host::from_fn(&sizes, |i| {
            f(operands.each_ref().map(|operand| operand.values[i]))
        })
    }))
}

/// An integer operation, which is only followed where its operands are certain.
fn whole(dtype: DataType, a: Cell, b: Cell, f: impl Fn(i64, i64) -> i64) -> Cell {
    match (a, b) {
        (Cell::Int(a, same), Cell::Int(b, also)) if (a, b) == (same, also) => {
            wrap(f(a, b), dtype).into()
        }
        _ => Cell::any(dtype),
    }
}

fn wave(x: Span, f: fn(f64) -> f64) -> Span {
    let width = x.high - x.low;
    let ends = x.call(f, 4.0);
    match x.is_nan() || x.low == x.high {
        true => ends,
        // Between its samples a wave bends by no more than this.
        false if width < 1.0 => ends.widen(0.0, width * width / 8.0),
        false => ends.hull(Span::around(0.0, 1.0 + 4.0 * ULP)),
    }
}

/// The tangent rises between its poles, so it has passed one if it ends lower than it began.
fn tangent(x: Span) -> Span {
    let is_on_one_branch = x.high - x.low < PI / 2.0 && x.low.tan() <= x.high.tan();
    match x.is_nan() || x.low == x.high || is_on_one_branch {
        true => x.call(f64::tan, 5.0),
        false => Span::ANY,
    }
}

fn softplus(x: Span) -> Span {
    let exact = |x: f64| if x > 700.0 { x } else { x.exp().ln_1p() };
    x.call(exact, 8.0).widen(0.0, TINY)
}

/// `x / 2 * (1 + f(x))`, where the sum cancels and leaves the error of `f`.
fn gelu(x: Span, f: impl Fn(f64) -> f64) -> Span {
    x.map(|x| Span::around(x / 2.0 * (1.0 + f(x)), 12.0 * ULP * x.abs() + TINY))
        .single()
}

/// `scale(x) / (1 + exp(-x))`, where the exponential may overflow.
fn logistic(x: Span, scale: fn(f64) -> f64) -> Span {
    let exact = |x: f64| scale(x) / (1.0 + (-x).exp());
    x.map(|x| Span::around(exact(x), 8.0 * ULP * exact(x).abs() + 128.0 * TINY))
        .single()
}

type Function = (for<'g> fn(Tensor<'g>) -> Tensor<'g>, fn(Span) -> Span);

pub(super) const GELU: Function = (|x| x.gelu(), |x| gelu(x, |x| libm::erf(x * FRAC_1_SQRT_2)));
pub(super) const GELU_TANH: Function = (
    |x| x.gelu_tanh(),
    |x| {
        gelu(x, |x| {
            (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()
        })
    },
);
pub(super) const CEIL: Function = (|x| x.ceil(), |x| x.monotonic(f64::ceil).either_zero());
pub(super) const SQRT: Function = (|x| x.sqrt(), |x| x.call(f64::sqrt, 0.0));
pub(super) const RSQRT: Function = (|x| x.rsqrt(), |x| x.call(|x| 1.0 / x.sqrt(), 2.0));

pub(super) const ACTIVATIONS: [Function; 5] = [
    (|x| x.tanh(), |x| x.call(f64::tanh, 5.0)),
    (|x| x.sigmoid(), |x| logistic(x, |_| 1.0)),
    (|x| x.silu(), |x| logistic(x, |x| x)),
    GELU,
    GELU_TANH,
];

const FUNCTIONS: [Function; 22] = [
    (|x| x.floor(), |x| x.monotonic(f64::floor).either_zero()),
    CEIL,
    (
        |x| x.round(),
        |x| x.monotonic(f64::round_ties_even).either_zero(),
    ),
    SQRT,
    RSQRT,
    (|x| x.exp(), |x| x.call(f64::exp, 3.0)),
    (|x| x.log(), |x| x.call(f64::ln, 3.0)),
    (|x| x.sin(), |x| wave(x, f64::sin)),
    (|x| x.cos(), |x| wave(x, f64::cos)),
    (|x| x.tan(), tangent),
    (|x| x.softplus(), softplus),
    (|x| x.asin(), |x| x.call(f64::asin, 4.0)),
    (|x| x.acos(), |x| x.call(f64::acos, 4.0)),
    (|x| x.atan(), |x| x.call(f64::atan, 5.0)),
    (|x| x.sinh(), |x| x.call(f64::sinh, 4.0)),
    (|x| x.cosh(), |x| x.call(f64::cosh, 4.0)),
    (|x| x.asinh(), |x| x.call(libm::asinh, 4.0)),
    (|x| x.acosh(), |x| x.call(libm::acosh, 4.0)),
    (|x| x.atanh(), |x| x.call(libm::atanh, 5.0)),
    (|x| x.expm1(), |x| x.call(f64::exp_m1, 3.0)),
    (|x| x.log1p(), |x| x.call(f64::ln_1p, 2.0)),
    (|x| x.erf(), |x| x.call(libm::erf, 16.0)),
];

pub(super) fn function<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let function = b.dice.pick(&[&ACTIVATIONS[..], &FUNCTIONS].concat());
    b.operand(&FLOATS, 0..=6).apply(function)
}

fn relu<'g>(x: &Value<'g>) -> Option<Value<'g>> {
    combine(x.tensor.relu(), x.dtype, [x], |[cell]| {
        cell.extreme(Cell::from(0).cast(x.dtype), true)
    })
}

fn sign(x: Cell) -> Cell {
    let of_float = |x: f64| match x.abs() {
        0.0 => x.into(),
        // A device may flush it to zero.
        ..TINY => Span::from(x.signum()).hull(Span::ZEROS).hull(x.into()),
        _ => x.signum().into(),
    };
    match x {
        Cell::Float(span) => Cell::Float(span.map(of_float)),
        Cell::Int(low, high) => Cell::Int(low.signum(), high.signum()),
    }
}

fn is_infinite(x: Cell) -> Cell {
    let Span { low, high, nan } = x.span();
    let can_be = low == f64::NEG_INFINITY || high == f64::INFINITY;
    Cell::truth(nan || !can_be || low != high, can_be)
}

pub(super) fn unary<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let choice = b.dice.rng.u32(..8);
    let x = b.operand(
        if choice == 0 {
            BITS
        } else if choice == 1 {
            &FLOATS
        } else {
            NUMBERS
        },
        0..=6,
    );
    match choice {
        0 => x.exactly(!x.tensor, |x| x, |x| !x),
        1 => combine(x.tensor.is_nan(), DataType::Bool, [&x], |[x]| {
            Cell::truth(x.order().is_some(), x.can_be_nan())
        }),
        2 => x.neg(),
        3 => x.abs(),
        4 => x.exactly(x.tensor.square(), |x| x * x, |x| x.wrapping_mul(x)),
        5 => combine(x.tensor.sign(), x.dtype, [&x], |[x]| sign(x)),
        6 => combine(x.tensor.is_infinite(), DataType::Bool, [&x], |[x]| {
            is_infinite(x)
        }),
        _ => relu(&x),
    }
}

/// A second operand: as the graph is given it, and as the interpreter sees it.
pub(super) struct Partner<'g>(Operand<'g>, Value<'g>);

impl<'g> From<&Value<'g>> for Partner<'g> {
    fn from(value: &Value<'g>) -> Self {
        Self(value.tensor.into(), value.clone())
    }
}

impl<'g> Partner<'g> {
    /// A Rust number, which must be a value of `dtype`.
    pub(super) fn number(graph: &'g Graph, number: Cell, dtype: DataType) -> Self {
        let operand = number.operand();
        let scalar = graph.full(operand, dtype, ());
        let value = Value::new(scalar, dtype, false, |_| Host::from_fn(&[], |_| number));
        Self(operand, value)
    }

    pub(super) fn value(&self) -> &Value<'g> {
        &self.1
    }
}

/// A second operand for `x`: a Rust number, or a tensor that broadcasts with it.
fn partner<'g>(b: &mut Builder<'g>, x: &Value<'g>) -> Partner<'g> {
    let (dtype, mut shape) = (x.dtype, x.shape());
    if b.dice.one_in(4) {
        let (coarse, wild) = (b.dice.rng.bool(), b.dice.one_in(8));
        return Partner::number(b.graph, b.number(dtype, coarse, wild), dtype);
    }
    let wider: Vec<_> = shape
        .iter()
        .map(|&e| if e == 1.into() { b.extent(5) } else { e })
        .collect();
    if b.dice.one_in(3) && b.fits(&wider, 1) {
        shape = wider;
    }
    Partner::from(&b.within(dtype, &shape))
}

fn remainder(a: Span, b: Span) -> Span {
    let quotient = a.zip(b, |a, b| (a / b).trunc().into());
    let certain = a.low == a.high && b.low == b.high;
    let continuous = certain
        || quotient.is_nan()
        || (quotient.low == quotient.high && quotient.magnitude() < 1e9);
    if continuous {
        a.zip(b, |a, b| (a % b).into()).either_zero().single()
    } else {
        Span::ANY
    }
}

fn power(a: Span, b: Span) -> Span {
    // Only whole exponents suit a negative base, and an interval may hide some.
    if a.low.is_sign_negative() && b.low < b.high {
        return Span::ANY;
    }
    a.zip(b, |a, b| Span::from(a.powf(b)).call(|y| y, 16.0))
}

type Arithmetic = (
    for<'g> fn(Tensor<'g>, Operand<'g>) -> Tensor<'g>,
    fn(Span, Span) -> Span,
    fn(i64, i64) -> i64,
);

pub(super) const ADD: Arithmetic = (|a, b| a + b, Span::plus, i64::wrapping_add);
pub(super) const SUBTRACT: Arithmetic = (|a, b| a - b, Span::minus, i64::wrapping_sub);
pub(super) const MULTIPLY: Arithmetic = (|a, b| a * b, Span::times, i64::wrapping_mul);
pub(super) const DIVIDE: Arithmetic = (
    |a, b| a / b,
    Span::over,
    |a, b| if b == 0 { 0 } else { a.wrapping_div(b) },
);
pub(super) const XOR: Arithmetic = (|a, b| a ^ b, |a, _| a, |a, b| a ^ b);

fn calculate<'g>(b: &mut Builder<'g>, x: &Value<'g>, operation: Arithmetic) -> Option<Value<'g>> {
    let y = partner(b, x);
    if b.dice.one_in(3) {
        y.value().calculate(operation, x)
    } else {
        x.calculate(operation, y)
    }
}

pub(super) fn arithmetic<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (types, operation): (&[DataType], Arithmetic) = match b.dice.rng.u32(..14) {
        0..=2 => (NUMBERS, ADD),
        3 => (NUMBERS, SUBTRACT),
        4..=6 => (NUMBERS, MULTIPLY),
        7 | 8 => (NUMBERS, DIVIDE),
        9 => (
            NUMBERS,
            (
                |a, b| a % b,
                remainder,
                |a, b| a.checked_rem(b).unwrap_or(0),
            ),
        ),
        10 => (&FLOATS, (|a, b| a.pow(b), power, |a, _| a)),
        11 => (BITS, (|a, b| a & b, |a, _| a, |a, b| a & b)),
        12 => (BITS, (|a, b| a | b, |a, _| a, |a, b| a | b)),
        _ => (BITS, XOR),
    };
    let x = b.operand(types, 0..=6);
    calculate(b, &x, operation)
}

/// Counts are mostly near the type's width, on both sides of it.
pub(super) fn shift<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(INTEGERS, 0..=6);
    // An `i64` holds a narrower value exactly, so shifting that and wrapping gives the same.
    let operation: Arithmetic = match b.dice.rng.bool() {
        true => (
            |a, b| a << b,
            |a, _| a,
            |a, b| a.unbounded_shl(b.try_into().unwrap_or(64)),
        ),
        false => (
            |a, b| a >> b,
            |a, _| a,
            |a, b| a.unbounded_shr(b.try_into().unwrap_or(64)),
        ),
    };
    let bits = 8 * x.dtype.size_in_bytes() as i64;
    let count = |b: &mut Builder<'g>| Cell::from(b.dice.rng.i64(-1..bits + 2)).cast(x.dtype);
    match b.dice.rng.u32(..3) {
        0 => calculate(b, &x, operation),
        1 => x.calculate(operation, Partner::number(b.graph, count(b), x.dtype)),
        _ => {
            let shape = b.smaller(&x.shape());
            let counts = each_run(|run| Host::from_fn(&sizes(&shape, run), |_| count(b)));
            x.calculate(operation, &b.leaf_of(x.dtype, &shape, counts))
        }
    }
}

/// What usually follows a product: perhaps a bias or a residual, then perhaps an activation.
pub(super) fn epilogue<'g>(b: &mut Builder<'g>, mut x: Value<'g>) -> Option<Value<'g>> {
    for _ in 0..b.dice.rng.u32(..4) {
        x = match b.dice.rng.usize(..12) {
            choice @ 0..5 => x.apply(ACTIVATIONS[choice]),
            5 => relu(&x),
            choice => calculate(b, &x, [ADD, ADD, ADD, ADD, SUBTRACT, MULTIPLY][choice - 6]),
        }?;
    }
    Some(x)
}

pub(super) fn extreme<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 0..=6);
    let y = partner(b, &x);
    match b.dice.rng.u32(..3) {
        0 => x.minimum(y),
        1 => x.maximum(y),
        _ => {
            let Partner(operand, y) = y;
            let high = b.within(x.dtype, &x.shape());
            let clamp = |[x, low, high]: [Cell; 3]| x.extreme(low, true).extreme(high, false);
            combine(
                x.tensor.clamp(operand, high.tensor),
                x.dtype,
                [&x, &y, &high],
                clamp,
            )
        }
    }
}

/// A comparison, and what it gives for less, equal, greater and unordered operands.
type Comparison = (for<'g> fn(Tensor<'g>, Operand<'g>) -> Tensor<'g>, [u8; 4]);

pub(super) const EQUAL: Comparison = (|a, b| a.eq(b), [0, 1, 0, 0]);
pub(super) const NOT_EQUAL: Comparison = (|a, b| a.ne(b), [1, 0, 1, 1]);
pub(super) const LESS: Comparison = (|a, b| a.lt(b), [1, 0, 0, 0]);

const COMPARISONS: [Comparison; 6] = [
    EQUAL,
    NOT_EQUAL,
    LESS,
    (|a, b| a.le(b), [1, 1, 0, 0]),
    (|a, b| a.gt(b), [0, 0, 1, 0]),
    (|a, b| a.ge(b), [0, 1, 1, 0]),
];

pub(super) fn comparison<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&TYPES, 0..=6);
    let y = partner(b, &x);
    x.compare(COMPARISONS[b.dice.rng.u32(..6) as usize], y)
}

pub(super) fn select<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let condition = if b.dice.rng.bool() {
        comparison(b)?
    } else {
        b.operand(&[DataType::Bool], 0..=6)
    };
    let dtype = b.dice.pick(&TYPES);
    let x = b.within(dtype, &condition.shape());
    let y = partner(b, &x);
    broadcast(&condition.shape(), &y.value().shape()).filter(|shape| b.fits(shape, 1))?;
    condition.select(&x, y)
}

pub(super) fn cast<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (x, dtype) = (b.operand(&TYPES, 0..=6), b.dice.pick(&TYPES));
    Some(x.cast(dtype))
}

/// A tensor that is computed from sizes alone.
pub(super) fn generated<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let shape = b.operand(&TYPES, 1..=6).shape();
    let size = b.dice.pick(&shape);
    Some(if b.dice.rng.bool() {
        Value::arange(b.graph, size)
    } else {
        Value::full(b.graph, size, b.dice.pick(&NUMBERS[..6]), &shape)
    })
}

/// `None` means that the operands do not broadcast.
impl<'g> Value<'g> {
    pub(super) fn arange(graph: &'g Graph, size: Extent<'g>) -> Self {
        let count = |run: usize| Host::from_fn(&[size.at[run]], |i| (i as i64).into());
        Self::new(graph.arange(size.dim), DataType::I64, false, count)
    }

    /// A tensor whose elements are all the number `size`.
    pub(super) fn full(
        graph: &'g Graph,
        size: Extent<'g>,
        dtype: DataType,
        shape: &[Extent<'g>],
    ) -> Self {
        let filled = |run| Host::from_fn(&sizes(shape, run), |_| (size.at[run] as i64).into());
        Self::new(
            graph.full(size.dim, dtype, dims(shape)),
            dtype,
            false,
            filled,
        )
    }

    pub(super) fn cast(&self, dtype: DataType) -> Self {
        let keeps = self.unrounded && self.dtype == dtype;
        Self::new(self.tensor.cast(dtype), dtype, keeps, |run| {
            self.host[run].clone()
        })
    }

    pub(super) fn apply(&self, (graph, host): Function) -> Option<Self> {
        combine(graph(self.tensor), self.dtype, [self], |[x]| {
            Cell::Float(host(x.span()))
        })
    }

    /// A function that has no error but its rounding.
    fn exactly(
        &self,
        result: Tensor<'g>,
        float: fn(f64) -> f64,
        int: fn(i64) -> i64,
    ) -> Option<Self> {
        combine(result, self.dtype, [self], |[cell]| match cell {
            Cell::Float(span) => Cell::Float(span.map(|x| float(x).into()).single()),
            _ => whole(self.dtype, cell, cell, |x, _| int(x)),
        })
    }

    pub(super) fn neg(&self) -> Option<Self> {
        self.exactly(-self.tensor, |x| -x, i64::wrapping_neg)
    }

    pub(super) fn abs(&self) -> Option<Self> {
        self.exactly(self.tensor.abs(), f64::abs, i64::wrapping_abs)
    }

    pub(super) fn calculate(
        &self,
        (graph, float, int): Arithmetic,
        other: impl Into<Partner<'g>>,
    ) -> Option<Self> {
        let Partner(operand, other) = other.into();
        let result = graph(self.tensor, operand);
        combine(result, self.dtype, [self, &other], |[x, y]| match x {
            Cell::Float(x) => Cell::Float(float(x, y.span())),
            _ => whole(self.dtype, x, y, int),
        })
    }

    pub(super) fn minimum(&self, other: impl Into<Partner<'g>>) -> Option<Self> {
        let Partner(operand, other) = other.into();
        let result = self.tensor.minimum(operand);
        combine(result, self.dtype, [self, &other], |[x, y]| {
            x.extreme(y, false)
        })
    }

    fn maximum(&self, other: impl Into<Partner<'g>>) -> Option<Self> {
        let Partner(operand, other) = other.into();
        let result = self.tensor.maximum(operand);
        combine(result, self.dtype, [self, &other], |[x, y]| {
            x.extreme(y, true)
        })
    }

    pub(super) fn compare(
        &self,
        (graph, answers): Comparison,
        other: impl Into<Partner<'g>>,
    ) -> Option<Self> {
        let Partner(operand, other) = other.into();
        let result = graph(self.tensor, operand);
        combine(result, DataType::Bool, [self, &other], |[x, y]| {
            let [less, equal, greater] = match x.order().zip(y.order()) {
                Some(((a, b), (c, d))) => [a < d, a <= d && c <= b, b > c],
                None => [false; 3],
            };
            let possible = [less, equal, greater, x.can_be_nan() || y.can_be_nan()];
            let can_be = |answer| (0..4).any(|i| possible[i] && answers[i] == answer);
            Cell::truth(can_be(0), can_be(1))
        })
    }

    pub(super) fn select(&self, chosen: &Self, other: impl Into<Partner<'g>>) -> Option<Self> {
        let Partner(operand, other) = other.into();
        let result = self.tensor.select(chosen.tensor, operand);
        let choose = |[condition, x, y]: [Cell; 3]| match condition {
            Cell::Int(1, _) => x,
            Cell::Int(_, 0) => y,
            _ => x.hull(y),
        };
        combine(result, chosen.dtype, [self, chosen, &other], choose)
    }
}
