//! Packs seeded random tensors, and checks each packing pair by pair.

use std::cell::Cell;

use fastrand::Rng;

use super::*;

const SIZES: [fn(&mut Rng, usize) -> u64; 5] = [
    |rng, _| rng.u64(0..1000),
    |rng, _| 1 << rng.u32(0..12),
    |rng, _| rng.u64(900..1100),
    |_, step| step as u64 + 1,
    |_, step| 1000 / (step as u64 + 1),
];
const LIVES: [fn(&mut Rng, usize) -> usize; 4] = [
    |_, _| 1,
    |rng, _| rng.usize(0..5),
    |rng, steps| rng.usize(1..steps),
    |rng, _| {
        if rng.u8(..8) == 0 {
            rng.usize(1..30)
        } else {
            1
        }
    },
];

/// One tensor is born at each step, in every mixture of sizes and lives.
fn each_case(check: impl Fn(&Requests)) {
    let mut rng = Rng::with_seed(1);
    for (steps, repeats) in [(6, 40), (16, 20), (120, 2)] {
        for (size, life) in SIZES.iter().flat_map(|size| LIVES.map(|life| (size, life))) {
            for _ in 0..repeats {
                let request = |first| Request {
                    bytes: 1000 * size(&mut rng, first),
                    life: Lifetime {
                        first,
                        last: (first + life(&mut rng, steps)).min(steps),
                    },
                };
                check(&(0..steps).map(request).collect());
            }
        }
    }
}

fn assert_disjoint(requests: &Requests, packing: &Packing) {
    for (a, own) in packing.regions.entries() {
        let room = match own.home {
            Home::Arena(arena) => packing.arenas[arena],
            Home::Output(_) => {
                let loan = packing.loan.unwrap();
                assert!(requests[a].life.last < loan.until, "{requests:?}");
                loan.bytes as usize
            }
        };
        assert!(own.bytes.len() as u64 == requests[a].bytes && own.bytes.end <= room);
        for (b, other) in packing.regions.entries().filter(|&(b, _)| a < b) {
            let meet = requests[b].life.first <= requests[a].life.last && own.home == other.home;
            let start = own.bytes.start.max(other.bytes.start);
            assert!(
                !meet || start >= own.bytes.end.min(other.bytes.end),
                "{requests:?}"
            );
        }
    }
}

#[test]
fn a_packing_is_within_half_again_of_the_live_peak() {
    each_case(|requests| {
        let packing = Packing::new(requests, UNLIMITED);
        assert_disjoint(requests, &packing);
        let live = |step| {
            let alive = |own: &&Request| (own.life.first..=own.life.last).contains(&step);
            requests
                .iter()
                .filter(alive)
                .map(|own| own.bytes)
                .sum::<u64>()
        };
        let peak = (0..=requests.len()).map(live).max().unwrap();
        assert_eq!(live_peak(requests).1, peak);
        assert!(2 * packing.bytes() as u64 <= 3 * peak, "{requests:?}");
    });
}

#[test]
fn only_a_single_tensor_takes_an_arena_past_the_limit() {
    const LIMIT: usize = 1_500_000;
    each_case(|requests| {
        let packing = Packing::new(requests, LIMIT as u64);
        assert_disjoint(requests, &packing);
        for Region { bytes, .. } in &packing.regions {
            assert!(bytes.end <= LIMIT || bytes.start == 0, "{requests:?}");
        }
    });
}

#[test]
fn a_loan_never_costs_memory_and_mostly_saves_some() {
    let [cases, saved] = [Cell::new(0), Cell::new(0)];
    each_case(|requests| {
        let plain = Packing::new(requests, UNLIMITED).bytes();
        for until in [requests.len() / 2, requests.len()] {
            let (output, bytes) = (OutputId::new(0), plain as u64 / 2 + 1);
            let packing = Packing::borrowing(
                requests,
                UNLIMITED,
                [Loan {
                    output,
                    bytes,
                    until,
                }],
            );
            assert_disjoint(requests, &packing);
            assert_eq!(packing.loan.is_some(), packing.bytes() != plain);
            assert!(packing.bytes() <= plain, "{requests:?}");
            if until == requests.len() && plain > 1 << 20 {
                cases.set(cases.get() + 1);
                saved.set(saved.get() + usize::from(packing.bytes() < plain));
            }
        }
    });
    assert!(2 * saved.get() > cases.get(), "{saved:?} of {cases:?}");
}
