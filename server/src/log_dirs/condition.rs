//! Judges whether a directory hangs or is full. It does no I/O.
//!
//! Time is counted in looks, so a process that was paused or starved does not blame its disks.

use tailrace_metadata::Ailment;

/// So many looks fit in `tailrace.disk.stall.timeout.ms`.
pub const LOOKS_PER_TIMEOUT: u32 = 10;

/// A directory is well again after this many looks with room, and with no write slower than `SLOW`.
const RECOVERY: u32 = 2 * LOOKS_PER_TIMEOUT;
const SLOW: u32 = 3;

/// From here on, producers are not kept waiting.
const REFUSE_FROM: u32 = 3 * LOOKS_PER_TIMEOUT;

#[derive(Default)]
pub struct Condition {
    stuck_for: u32,
    /// For how many more looks it counts as each.
    hung_for: u32,
    full_for: u32,
}

impl Condition {
    /// Takes in `looks` at once, at the last of which the oldest write had lasted `stuck_for`.
    pub fn look(&mut self, looks: u32, stuck_for: u32, has_room: bool) {
        let is_hung = stuck_for >= if self.hung_for > 0 { SLOW } else { LOOKS_PER_TIMEOUT };
        self.hung_for = if is_hung { RECOVERY } else { self.hung_for.saturating_sub(looks) };
        self.full_for = if has_room { self.full_for.saturating_sub(looks) } else { RECOVERY };
        self.stuck_for = stuck_for;
    }

    pub fn ailment(&self) -> Option<Ailment> {
        let full = (self.full_for > 0).then_some(Ailment::Full);
        (self.hung_for > 0).then_some(Ailment::Hung).or(full)
    }

    pub fn refuses_appends(&self) -> bool {
        self.stuck_for >= REFUSE_FROM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disk_that_stays_slow_stays_hung_between_its_writes() {
        let mut condition = Condition::default();
        (0..LOOKS_PER_TIMEOUT).for_each(|stuck_for| condition.look(1, stuck_for, true));
        assert_eq!(condition.ailment(), None);
        condition.look(1, LOOKS_PER_TIMEOUT, true);
        for stuck_for in (0..=SLOW).cycle().take(100) {
            condition.look(1, stuck_for, true);
            assert_eq!(condition.ailment(), Some(Ailment::Hung));
        }
        (0..RECOVERY).for_each(|_| condition.look(1, 0, true));
        assert_eq!(condition.ailment(), None);
    }
}
