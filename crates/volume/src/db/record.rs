//! Structs that are rows.

use super::tx::Params;
use super::{DatabaseError, Result, Row, Tx, Value};

/// For one statement. Both databases take many more, but parse those slowly.
const PARAMS_MAX: usize = 999;

/// A row of a table whose first column, `id`, is its key
pub(crate) trait Record: Sized {
    const TABLE: &'static str;
    const COLUMNS: &'static [&'static str];
    /// Runs with the row before and after every insert, update and delete
    const ON_CHANGE: Option<OnChange<Self>> = None;

    fn id(&self) -> &str;
    fn from_row(row: Row) -> Result<Self>;
    fn values(&self) -> Vec<Value>;
}

pub(crate) type OnChange<R> = fn(&Tx, Option<&R>, Option<&R>) -> Result<()>;

/// Declares a [`Record`] whose fields are named as its columns
macro_rules! record {
    (
        $(#[doc = $doc:literal])*
        #[table($table:literal $(, on_change = $on_change:path)?)]
        struct $name:ident { $($(#[doc = $field_doc:literal])* $field:ident: $type:ty,)+ }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone)]
        pub(crate) struct $name {
            $($(#[doc = $field_doc])* pub(crate) $field: $type,)+
        }

        impl $crate::db::Record for $name {
            const TABLE: &'static str = $table;
            const COLUMNS: &'static [&'static str] = &[$(stringify!($field)),+];
            $(const ON_CHANGE: Option<$crate::db::OnChange<Self>> = Some($on_change);)?

            fn id(&self) -> &str {
                &self.id
            }

            fn from_row(mut row: $crate::db::Row) -> $crate::db::Result<Self> {
                Ok(Self { $($field: row.take(concat!($table, ".", stringify!($field)))?,)+ })
            }

            fn values(&self) -> Vec<$crate::db::Value> {
                vec![$($crate::db::ToValue::to_value(&self.$field)),+]
            }
        }
    };
}

pub(crate) use record;

impl Tx<'_> {
    /// Returns the records that `clauses` pick: `WHERE`, `ORDER BY` and `LIMIT`
    pub(crate) fn select<R: Record>(
        &self,
        clauses: &'static str,
        params: Params,
    ) -> Result<Vec<R>> {
        let sql = format!("SELECT {} FROM {} {clauses}", R::COLUMNS.join(", "), R::TABLE);
        self.run(&sql, params)?.into_iter().map(R::from_row).collect()
    }

    pub(crate) fn exists<R: Record>(&self, clauses: &'static str, params: Params) -> Result<bool> {
        Ok(!self.run(&format!("SELECT id FROM {} {clauses} LIMIT 1", R::TABLE), params)?.is_empty())
    }

    pub(crate) fn find<R: Record>(&self, id: &str) -> Result<Option<R>> {
        Ok(self.select("WHERE id = ?1", &[&id])?.pop())
    }

    /// Returns a record that another refers to, and that therefore exists
    pub(crate) fn get<R: Record>(&self, id: &str) -> Result<R> {
        self.find(id)?.ok_or_else(|| DatabaseError::Failed(format!("{} lacks {id}", R::TABLE)))
    }

    pub(crate) fn insert<R: Record>(&self, record: &R) -> Result<()> {
        let places: Vec<_> = (1..=R::COLUMNS.len()).map(|n| format!("?{n}")).collect();
        let (columns, places) = (R::COLUMNS.join(", "), places.join(", "));
        let sql = format!("INSERT INTO {} ({columns}) VALUES ({places})", R::TABLE);
        self.connection.query(&sql, &record.values())?;
        R::ON_CHANGE.map_or(Ok(()), |on_change| on_change(self, None, Some(record)))
    }

    /// Inserts many in few statements, and runs no [`Record::ON_CHANGE`]
    pub(crate) fn insert_all<R: Record>(&self, records: &[R]) -> Result<()> {
        let (columns, width) = (R::COLUMNS.join(", "), R::COLUMNS.len());
        for batch in records.chunks(PARAMS_MAX / width) {
            let row = |row| {
                Vec::from_iter((1..=width).map(|n| format!("?{}", row * width + n))).join(", ")
            };
            let rows = Vec::from_iter((0..batch.len()).map(row)).join("), (");
            let sql = format!("INSERT INTO {} ({columns}) VALUES ({rows})", R::TABLE);
            self.connection.query(&sql, &Vec::from_iter(batch.iter().flat_map(R::values)))?;
        }
        Ok(())
    }

    pub(crate) fn update<R: Record>(&self, record: &R) -> Result<()> {
        if let Some(on_change) = R::ON_CHANGE {
            on_change(self, Some(&self.get(record.id())?), Some(record))?;
        }
        let assignments: Vec<_> =
            R::COLUMNS.iter().zip(1..).skip(1).map(|(name, n)| format!("{name} = ?{n}")).collect();
        let sql = format!("UPDATE {} SET {} WHERE id = ?1", R::TABLE, assignments.join(", "));
        self.connection.query(&sql, &record.values()).map(drop)
    }

    /// Does nothing if the record is gone already
    pub(crate) fn delete<R: Record>(&self, id: &str) -> Result<()> {
        if let Some(on_change) = R::ON_CHANGE {
            on_change(self, self.find(id)?.as_ref(), None)?;
        }
        self.run(&format!("DELETE FROM {} WHERE id = ?1", R::TABLE), &[&id]).map(drop)
    }
}
