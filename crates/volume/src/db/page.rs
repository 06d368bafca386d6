//! Lists whose conditions and order are chosen at run time.

use std::marker::PhantomData;

use super::{Record, Result, ToValue, Tx, Value};

/// The records that meet every condition given so far
pub(crate) struct Selection<R> {
    conditions: Vec<String>,
    params: Vec<Value>,
    record: PhantomData<R>,
}

#[derive(Clone, Copy)]
pub(crate) struct SortKey {
    /// Never null, since the two databases put nulls at different ends
    pub(crate) expression: &'static str,
    pub(crate) is_descending: bool,
}

pub(crate) struct Page<'a> {
    /// Includes `id`, so that no two records tie
    pub(crate) order: Vec<SortKey>,
    /// The id of the last record of the page before
    pub(crate) marker: Option<&'a str>,
    pub(crate) offset: i64,
    pub(crate) limit: i64,
}

impl<R: Record> Selection<R> {
    pub(crate) fn all() -> Self {
        Self { conditions: vec!["1 = 1".into()], params: Vec::new(), record: PhantomData }
    }

    /// Adds a condition, in which `?` stands for `value`
    pub(crate) fn require(&mut self, condition: &'static str, value: &dyn ToValue) {
        let place = self.bind(value.to_value());
        self.conditions.push(condition.replace('?', &place));
    }

    pub(crate) fn compare(
        &mut self,
        column: &'static str,
        operator: &'static str,
        value: &dyn ToValue,
    ) {
        let place = self.bind(value.to_value());
        self.conditions.push(format!("{column} {operator} {place}"));
    }

    /// Requires a text column to contain `part`, in either case
    pub(crate) fn contains(&mut self, column: &'static str, part: &str) {
        let part = part.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let place = self.bind(Value::Text(format!("%{part}%")));
        self.conditions.push(format!("lower({column}) LIKE lower({place}) ESCAPE '!'"));
    }

    pub(crate) fn is_among<'a>(
        &mut self,
        column: &'static str,
        values: impl Iterator<Item = &'a str>,
    ) {
        let places: Vec<_> =
            values.map(|it| self.bind(it.to_value())).chain(["NULL".into()]).collect();
        self.conditions.push(format!("{column} IN ({})", places.join(", ")));
    }

    /// Requires a column of metadata to have this key with this value
    pub(crate) fn has_pair(&mut self, tx: &Tx, column: &'static str, key: &str, value: &str) {
        let (key, value) = (self.bind(key.to_value()), self.bind(value.to_value()));
        let pairs = tx.connection.pairs_in(column);
        self.conditions
            .push(format!("EXISTS (SELECT 1 FROM {pairs} WHERE key = {key} AND value = {value})"));
    }

    /// Selects nothing unless `is_possible`
    pub(crate) fn only_if(&mut self, is_possible: bool) {
        self.conditions.extend((!is_possible).then(|| "1 = 0".into()));
    }

    pub(crate) fn includes(&self, tx: &Tx, id: &str) -> Result<bool> {
        let (conditions, params) = (self.conditions.clone(), self.params.clone());
        let mut narrowed = Self { conditions, params, record: PhantomData };
        narrowed.require("id = ?", &id);
        Ok(narrowed.total(tx, "COUNT(*)")? > 0)
    }

    /// Returns a `COUNT` or a `SUM`
    pub(crate) fn total(&self, tx: &Tx, aggregate: &'static str) -> Result<i64> {
        let sql = self.sql(&format!("CAST(COALESCE({aggregate}, 0) AS BIGINT)"));
        let mut rows = tx.connection.query(&sql, &self.params)?;
        rows.iter_mut().map(|row| row.take::<i64>(aggregate)).sum()
    }

    pub(crate) fn fetch(self, tx: &Tx) -> Result<Vec<R>> {
        self.fetch_with(tx, "")
    }

    pub(crate) fn page(mut self, tx: &Tx, page: &Page) -> Result<Vec<R>> {
        if let Some(marker) = page.marker {
            let keys: Vec<_> = page.order.iter().map(|key| key.expression).collect();
            let sql = format!("SELECT {} FROM {} WHERE id = ?1", keys.join(", "), R::TABLE);
            let Some(row) = tx.run(&sql, &[&marker])?.pop() else { return Ok(Vec::new()) };
            self.start_after(&page.order, row.0);
        }
        let direction = |key: &SortKey| if key.is_descending { "DESC" } else { "ASC" };
        let order: Vec<_> =
            page.order.iter().map(|key| format!("{} {}", key.expression, direction(key))).collect();
        let (limit, offset) = (self.bind(page.limit.to_value()), self.bind(page.offset.to_value()));
        let clauses = format!(" ORDER BY {} LIMIT {limit} OFFSET {offset}", order.join(", "));
        self.fetch_with(tx, &clauses)
    }

    /// Written as `a >= x AND (a > x OR ...)`, so that an index finds where the page starts
    fn start_after(&mut self, order: &[SortKey], marker: impl Iterator<Item = Value>) {
        let places: Vec<_> = marker.map(|value| self.bind(value)).collect();
        let condition = order.iter().zip(places).rfold("1 = 0".into(), |rest, (key, place)| {
            let (column, beyond) = (key.expression, if key.is_descending { '<' } else { '>' });
            format!("{column} {beyond}= {place} AND ({column} {beyond} {place} OR ({rest}))")
        });
        self.conditions.push(condition);
    }

    fn fetch_with(&self, tx: &Tx, clauses: &str) -> Result<Vec<R>> {
        let sql = self.sql(&R::COLUMNS.join(", ")) + clauses;
        tx.connection.query(&sql, &self.params)?.into_iter().map(R::from_row).collect()
    }

    fn sql(&self, columns: &str) -> String {
        format!("SELECT {columns} FROM {} WHERE ({})", R::TABLE, self.conditions.join(") AND ("))
    }

    fn bind(&mut self, value: Value) -> String {
        self.params.push(value);
        format!("?{}", self.params.len())
    }
}
