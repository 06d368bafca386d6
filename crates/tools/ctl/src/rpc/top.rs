//! `arneb rpc top`

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use arneb_observer::{Latencies, MethodReport, Span};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Print, Stylize};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};

use super::Asker;
use super::table::Table;
use crate::Error;

const PATH: &[&str] = &["rpc", "methods"];
const PERIOD: Duration = Duration::from_secs(1);

/// What the table can be sorted by: the key to press, the name, and the figure
type Order = (char, &'static str, fn(&MethodReport) -> f64);
const ORDERS: [Order; 5] = [
    ('r', "rate", |it| it.rate),
    ('l', "latency", |it| it.latency_ms.map_or(0.0, |latency| latency.p99)),
    ('e', "errors", |it| it.tally.errors as f64),
    ('t', "timeouts", |it| it.tally.timeouts as f64),
    ('o', "open", |it| it.tally.open as f64),
];

pub(super) fn run(asker: &Asker, out: &mut dyn Write) -> Result<(), Error> {
    if asker.source.json || !io::stdout().is_terminal() {
        let print = |out: &mut dyn Write, methods: &Vec<_>| {
            lines(methods, usize::MAX).iter().try_for_each(|line| writeln!(out, "{line}"))
        };
        return asker.show(out, PATH, print).map(drop);
    }
    // A wrong address or login is an error. Later on, the broker may just be restarting.
    let (mut methods, mut problem): (Vec<MethodReport>, _) = (asker.get(PATH)?, None);
    let (mut screen, mut order) = (Screen::enter(out)?, ORDERS[0]);
    loop {
        methods.sort_by(|a, b| order.2(b).total_cmp(&order.2(a)));
        screen.draw(&methods, order, problem.as_ref())?;
        if event::poll(PERIOD)?
            && let Event::Key(key) = event::read()?
        {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                code => order = ORDERS.into_iter().find(|it| code.is_char(it.0)).unwrap_or(order),
            }
        }
        problem = asker.get(PATH).map(|latest| methods = latest).err();
    }
}

/// The table, with names cut to `name_width`
fn lines(methods: &[MethodReport], name_width: usize) -> Vec<String> {
    let mut table = Table::new([
        "TOPIC",
        "METHOD",
        ">RATE/S",
        ">P50",
        ">P90",
        ">P99",
        ">CALLS",
        ">CASTS",
        ">ERRORS",
        ">TIMEOUTS",
        ">OPEN",
        "VHOST",
    ]);
    let cut = |name: &str| match name.chars().count() > name_width {
        true => name.chars().take(name_width - 1).chain(['…']).collect(),
        false => name.to_owned(),
    };
    for MethodReport { vhost, topic, method, tally, rate, latency_ms, .. } in methods {
        let span = |pick: fn(Latencies) -> f64| {
            latency_ms.map_or("-".into(), |it| Span(pick(it)).to_string())
        };
        table.add([
            cut(topic),
            cut(method),
            format!("{rate:.1}"),
            span(|it| it.p50),
            span(|it| it.p90),
            span(|it| it.p99),
            tally.calls.to_string(),
            tally.casts.to_string(),
            tally.errors.to_string(),
            tally.timeouts.to_string(),
            tally.open.to_string(),
            vhost.clone(),
        ]);
    }
    table.lines()
}

/// The whole terminal, which is put back as it was when this is dropped
struct Screen<'a>(&'a mut dyn Write);

impl<'a> Screen<'a> {
    /// What the columns of figures take, about
    const FIGURES_WIDTH: usize = 76;

    fn enter(out: &'a mut dyn Write) -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let mut screen = Self(out);
        execute!(
            &mut screen.0,
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    fn draw(
        &mut self,
        methods: &[MethodReport],
        order: Order,
        problem: Option<&Error>,
    ) -> io::Result<()> {
        // A terminal that does not know its size says zero.
        let size = terminal::size().ok().filter(|&(width, height)| width > 0 && height > 0);
        let (width, height) =
            size.map_or((120, 24), |(width, height)| (width.into(), usize::from(height)));
        let keys = ORDERS.map(|(key, name, _)| format!("{key} {name}")).join(", ");
        let status = problem.map_or_else(
            || format!("By {}. Sort: {keys}. Quit: q", order.1),
            |problem| format!("Out of date: {problem}"),
        );
        let shown = &methods[..methods.len().min(height.saturating_sub(2))];
        let table = lines(shown, (usize::saturating_sub(width, Self::FIGURES_WIDTH) / 2).max(16));
        for (row, line) in (0..).zip([status].into_iter().chain(table)) {
            let line: String = line.chars().take(width).collect();
            let line = if row == 1 { line.reverse() } else { line.stylize() };
            queue!(
                &mut self.0,
                cursor::MoveTo(0, row),
                Clear(ClearType::FromCursorDown),
                Print(line)
            )?;
        }
        self.0.flush()
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        _ = execute!(
            &mut self.0,
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        _ = terminal::disable_raw_mode();
    }
}
