//! When a server has failed often enough to be left alone.

/// The last 20 outcomes, newest in the lowest bit; a set bit is a failure.
#[derive(Debug, Default)]
pub(crate) struct Failures(u32);

impl Failures {
    const WINDOW: u32 = 20;

    /// Notes an outcome, and says whether it opens the breaker: it is the last of `in_a_row`
    /// failures, or brings them to half of the window.
    pub fn trips(&mut self, failed: bool, in_a_row: u32) -> bool {
        self.0 = (self.0 << 1 | u32::from(failed)) & ((1 << Self::WINDOW) - 1);
        failed && (self.0.trailing_ones() >= in_a_row || self.0.count_ones() >= Self::WINDOW / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_trip(outcomes: impl IntoIterator<Item = bool>) -> Option<usize> {
        let mut failures = Failures::default();
        outcomes
            .into_iter()
            .position(|failed| failures.trips(failed, 3))
    }

    #[test]
    fn trips_on_a_run_or_on_half_of_the_window() {
        assert_eq!(first_trip([true, true, false, true, true, true]), Some(5));
        assert_eq!(first_trip((0..100).map(|n| n % 2 == 0)), Some(18));
        assert_eq!(first_trip((0..100).map(|n| n % 3 == 0)), None);
    }
}
