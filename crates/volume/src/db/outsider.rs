use super::tx::{Access, Connection};
use super::{DatabaseUrl, FromValue, Result};

/// One read-only transaction on another program's database
pub(crate) struct Outsider(Box<dyn Connection>);

impl Outsider {
    pub(crate) fn connect(url: &DatabaseUrl) -> Result<Self> {
        let connection = url.connect()?;
        connection.begin(Access::Read).map(|()| Self(connection))
    }

    /// Runs a query whose columns are all text
    pub(crate) fn texts(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let rows = self.0.query(sql, &[])?.into_iter();
        Ok(rows.map(|row| row.0.map(String::from_value).collect()).collect())
    }
}
