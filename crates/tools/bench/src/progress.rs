use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::peer::Tally;

const REDRAW: Duration = Duration::from_millis(250);
/// The line shows the first of these that is rising
const COUNTED: [&str; 3] = ["delivered", "confirmed", "requests answered"];

/// A line on standard error that is redrawn as a scenario runs, if that is a terminal
pub(crate) struct Progress {
    line: ProgressBar,
    scenario: String,
    /// When the line was last drawn, and the counts then
    drawn: Cell<(Instant, [u64; 3])>,
}

impl Progress {
    pub(crate) fn new(scenario: &str, visible: bool) -> Self {
        let line = if visible { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{spinner} {prefix} [{elapsed}] {wide_msg}");
        let style = style.expect("the template is valid");
        let line = line.with_style(style).with_finish(ProgressFinish::AndClear);
        Self { line, scenario: scenario.to_owned(), drawn: Cell::new((Instant::now(), [0; 3])) }
    }

    pub(crate) fn begin(&self, phase: &str) {
        self.line.set_prefix(format!("{}: {phase}", self.scenario));
    }

    pub(crate) fn update(&self, now: Instant, tally: &Tally) {
        let (then, before) = self.drawn.get();
        if now - then < REDRAW || self.line.is_hidden() {
            return;
        }
        let counts = [tally.checker.delivered, tally.confirmed, tally.calls_answered];
        self.drawn.set((now, counts));
        let moving = (0..counts.len()).find(|&kind| counts[kind] > before[kind]);
        self.line.set_message(match (&tally.blocked, moving) {
            (Some(reason), _) => format!("blocked by the broker: {reason}"),
            (None, None) => "waiting".to_owned(),
            (None, Some(kind)) => {
                let rate = (counts[kind] - before[kind]) as f64 / (now - then).as_secs_f64();
                let (count, rate) = (HumanCount(counts[kind]), HumanCount(rate as u64));
                format!("{count} {}, {rate}/s", COUNTED[kind])
            }
        });
        self.line.tick();
    }
}
