//! Time between two readings of a device's counter, which may have wrapped between them.
//!
//! Intel GPUs before Xe2 count in 32 bits, which last 224 seconds at 19.2 MHz. The counter gives
//! the exact time but for whole wraps, and the host's clock gives the number of those.

use std::time::{Duration, Instant};

use crate::backend::Timestamps;

/// A command's timestamps, and the two moments between which the host knows that it ended.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) times: Timestamps,
    /// The last time that it was seen to be unfinished, which is the best guess at its end.
    pub(crate) pending: Instant,
    pub(crate) complete: Instant,
}

impl Reading {
    /// From the `tick` of `earlier` to that of this one, or zero if this one came first.
    /// `follows` says that this one is known to have ended later.
    pub(crate) fn since(
        &self,
        earlier: &Self,
        tick: fn(&Timestamps) -> u64,
        follows: bool,
    ) -> Duration {
        let clock = &self.times;
        let period = 1i128 << clock.valid_bits.clamp(1, 64);
        let host_ticks = |to: Instant| {
            let ns = |to: Instant, from| to.saturating_duration_since(from).as_nanos() as f64;
            ((ns(to, earlier.pending) - ns(earlier.pending, to)) / clock.ns_per_tick) as i128
        };
        let (guess, most) = (host_ticks(self.pending), host_ticks(self.complete));
        let guess = if follows { guess.max(0) } else { guess };
        // The clocks drift apart, and a command may start just before the one that it follows.
        let slack = period / 64;

        let counted = i128::from(tick(clock)) - i128::from(tick(&earlier.times));
        let mut ticks = counted + (guess - counted + period / 2).div_euclid(period) * period;
        if follows && ticks < -slack {
            ticks += period;
        }
        if ticks > most + slack {
            ticks -= period;
        }
        Duration::from_nanos(clock.ns(ticks.try_into().unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event is `[pending, end, complete]` in seconds, on a counter that wraps after 256.
    fn seconds_between(earlier: [u64; 3], later: [u64; 3], follows: bool) -> u64 {
        let origin = Instant::now();
        let read = |[pending, end, complete]: [u64; 3]| Reading {
            times: Timestamps {
                start: 0,
                end: (end + 250) % 256,
                ns_per_tick: 1e9,
                valid_bits: 8,
            },
            pending: origin + Duration::from_secs(pending),
            complete: origin + Duration::from_secs(complete),
        };
        read(later)
            .since(&read(earlier), |times| times.end, follows)
            .as_secs()
    }

    #[test]
    fn the_hosts_clock_counts_the_wraps() {
        for follows in [false, true] {
            assert_eq!(
                seconds_between([0, 0, 2000], [1000, 1020, 2000], follows),
                1020
            );
            assert_eq!(seconds_between([0, 0, 2000], [0, 10, 2000], follows), 10);
            // The first was queued for long, and the second came right after it.
            assert_eq!(seconds_between([0, 200, 201], [201, 201, 201], follows), 1);
        }
        assert_eq!(seconds_between([1000, 1020, 2000], [0, 0, 2000], false), 0);
        assert_eq!(seconds_between([0, 10, 2000], [0, 0, 2000], false), 0);
    }

    #[test]
    fn the_order_of_a_stream_covers_a_whole_period_unseen() {
        assert_eq!(seconds_between([0, 0, 2000], [0, 240, 2000], true), 240);
        assert_eq!(seconds_between([900, 900, 900], [0, 901, 901], true), 1);
        assert_eq!(seconds_between([0, 1, 2000], [0, 0, 2000], true), 0);
    }
}
