//! Writing a JSON object from parts that are JSON already, with the spacing that Python uses.

/// An object that is being written
pub(crate) struct Object(String);

impl Object {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        let mut text = String::with_capacity(bytes);
        text.push('{');
        Self(text)
    }

    /// Adds a member whose value is the JSON text `json`
    pub(crate) fn raw(&mut self, key: &str, json: &str) {
        self.key(key);
        self.0.push_str(json);
    }

    /// Adds a member whose value is a string
    pub(crate) fn string(&mut self, key: &str, text: &str) {
        self.key(key);
        self.quote(text);
    }

    /// Adds every member of `object`, which is the text of a JSON object
    pub(crate) fn extend(&mut self, object: &str) {
        let members = object.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if let Some(members) = members.filter(|members| !members.trim_start().is_empty()) {
            self.separate();
            self.0.push_str(members);
        }
    }

    /// Returns how many bytes are written
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn finish(mut self) -> String {
        self.0.push('}');
        self.0
    }

    fn separate(&mut self) {
        if self.0.len() > 1 {
            self.0.push_str(", ");
        }
    }

    fn key(&mut self, key: &str) {
        self.separate();
        self.quote(key);
        self.0.push_str(": ");
    }

    fn quote(&mut self, text: &str) {
        // `fold` has no early exit, so the compiler tests many bytes at once.
        if text.bytes().fold(false, |found, byte| found | matches!(byte, ..b' ' | b'"' | b'\\')) {
            return self.0.push_str(&crate::json::to_text(&text));
        }
        self.0.push('"');
        self.0.push_str(text);
        self.0.push('"');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_joined_as_python_joins_them() {
        let mut object = Object::with_capacity(0);
        object.extend("{ }");
        object.extend(r#"{"a": NaN}"#);
        object.string("b\"", "\n");
        object.raw("c", "[1]");
        object.extend("{}");
        assert_eq!(object.finish(), r#"{"a": NaN, "b\"": "\n", "c": [1]}"#);
    }
}
