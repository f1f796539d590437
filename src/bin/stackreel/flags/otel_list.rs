//! The lists in OpenTelemetry's variables. The fuzz target `push` includes this file, so it uses nothing else of
//! the command.

use percent_encoding::percent_decode_str;

/// Reads `key=value,key=value`, which is %-encoded.
pub fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let each = text.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        decode(key).zip(decode(value))
    });
    each.collect()
}
