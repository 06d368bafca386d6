use crate::text::Escaped;

/// Aligned columns of escaped text. A heading that begins with `>` aligns its column right
pub(super) struct Table<const N: usize> {
    is_right: [bool; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub(super) fn new(headings: [&str; N]) -> Self {
        let rows = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
        Self { is_right: headings.map(|heading| heading.starts_with('>')), rows }
    }

    pub(super) fn add(&mut self, cells: [String; N]) {
        self.rows.push(cells.map(|cell| Escaped(&cell).to_string()));
    }

    /// The headings, and then the rows
    pub(super) fn lines(&self) -> Vec<String> {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let line = |row: &[String; N]| {
            let cells =
                row.iter().zip(widths).zip(self.is_right).map(|((cell, width), is_right)| {
                    if is_right { format!("{cell:>width$}") } else { format!("{cell:width$}") }
                });
            Vec::from_iter(cells).join("  ").trim_end().to_owned()
        };
        self.rows.iter().map(line).collect()
    }
}
