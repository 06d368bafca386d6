//! Cinder's language of extra specs.

use std::cmp::Ordering;

use serde_json::{Value, json};

use crate::model::{Metadata, flag_from_text};

/// Returns the key of the first spec that the capabilities do not meet
pub(super) fn first_unmet(specs: &Metadata, mut capabilities: Value) -> Option<&str> {
    // Cinder's drivers spell it both ways, so its scheduler takes either.
    if capabilities["storage_protocol"] == "iSCSI" {
        capabilities["storage_protocol"] = json!(["iSCSI", "iscsi"]);
    }
    let is_met = |key: &str, requirement: &str| {
        let path = match key.split_once(':') {
            None => key,
            Some(("capabilities", path)) => path,
            // Other scopes are for drivers and for other filters.
            Some(_) => return true,
        };
        match path.split(':').try_fold(&capabilities, |value, step| value.get(step)) {
            Some(Value::Array(values)) => values.iter().any(|value| meets(value, requirement)),
            Some(value) => meets(value, requirement),
            None => false,
        }
    };
    specs.iter().find(|(key, requirement)| !is_met(key, requirement)).map(|(key, _)| key.as_str())
}

fn meets(value: &Value, requirement: &str) -> bool {
    let value = match value {
        Value::String(text) => text.clone(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        other => other.to_string(),
    };
    let mut words = requirement.split_whitespace();
    let (Some(operator), Some(operand)) = (words.next(), words.next()) else {
        return value == requirement;
    };
    let as_numbers = || value.parse::<f64>().ok()?.partial_cmp(&operand.parse().ok()?);
    let as_text = value.as_str().cmp(operand);
    let is_true = |text| flag_from_text(text) == Some(true);
    match operator {
        "=" | ">=" => as_numbers().is_some_and(Ordering::is_ge),
        "<=" => as_numbers().is_some_and(Ordering::is_le),
        "==" => as_numbers().is_some_and(Ordering::is_eq),
        "!=" => as_numbers().is_some_and(Ordering::is_ne),
        "s==" => as_text.is_eq(),
        "s!=" => as_text.is_ne(),
        "s<" => as_text.is_lt(),
        "s<=" => as_text.is_le(),
        "s>" => as_text.is_gt(),
        "s>=" => as_text.is_ge(),
        "<in>" => value.contains(operand),
        "<is>" => is_true(&value) == is_true(operand),
        "<or>" => requirement.split_whitespace().skip(1).step_by(2).any(|choice| choice == value),
        _ => value == requirement,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_means_what_it_does_in_cinder() {
        let capabilities = json!({
            "vendor": "Open Source", "gb": 10, "thin": true, "raid": {"level": "5"},
            "protocols": ["iSCSI", "FC"], "storage_protocol": "iSCSI",
        });
        #[rustfmt::skip]
        let cases = [
            ("vendor", "Open Source", true), ("vendor", "Open", false), ("absent", "x", false),
            ("gb", "= 9", true), ("gb", "= 11", false), ("gb", "== 10.0", true), ("gb", "!= 10", false),
            ("gb", ">= 10", true), ("gb", "<= 9", false), ("gb", ">= many", false), ("gb", ">=", false),
            ("gb", "s< 9", true), ("gb", "s>= 9", false), ("gb", "s== 10", true), ("gb", "s!= 10", false),
            ("vendor", "<in> Sour", true), ("vendor", "<in> sour", false),
            ("thin", "<is> True", true), ("thin", "<is> False", false), ("thin", "True", true),
            ("protocols", "FC", true), ("protocols", "<or> NFS <or> FC", true), ("protocols", "<or> NFS", false),
            ("capabilities:raid:level", "5", true), ("capabilities:raid:width", "5", false),
            ("storage_protocol", "iSCSI", true), ("storage_protocol", "iscsi", true), ("storage_protocol", "ISCSI", false),
            ("vendor:anything", "is ignored", true),
        ];
        for (key, requirement, is_met) in cases {
            let specs = Metadata::from([(key.into(), requirement.into())]);
            assert_eq!(
                first_unmet(&specs, capabilities.clone()).is_none(),
                is_met,
                "{key}: {requirement}"
            );
        }
    }
}
