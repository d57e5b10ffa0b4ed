//! Naming the setting by which saved work differs from what is asked for now.

use serde::Serialize;
use serde_json::Value;

/// Such as `epochs was 10, and is now 5`, if anything differs.
pub fn first_difference(then: &impl Serialize, now: &impl Serialize) -> Option<String> {
    // Through text, so that an f32 shows as it was typed.
    let parsed = |text: serde_json::Result<String>| {
        text.and_then(|it| serde_json::from_str(&it)).unwrap_or(Value::Null)
    };
    compare("a setting", &parsed(serde_json::to_string(then)), &parsed(serde_json::to_string(now)))
}

fn compare(name: &str, then: &Value, now: &Value) -> Option<String> {
    if let (Value::Object(old), Value::Object(new)) = (then, now) {
        return old.keys().chain(new.keys()).find_map(|key| compare(key, &then[key], &now[key]));
    }
    let change = format!("{name} was {then}, and is now {now}");
    (then != now).then(|| if change.len() < 120 { change } else { format!("{name} changed") })
}
