//! Makes the user's text harmless in a terminal, in HTML and in XML.

use std::borrow::Cow;
use std::fmt;

const ENTITIES: [(char, &str); 5] = [
    ('&', "&amp;"),
    ('<', "&lt;"),
    ('>', "&gt;"),
    ('"', "&quot;"),
    ('\'', "&#39;"),
];

/// Puts text on one line, with a space for each character that a terminal would obey or that XML
/// forbids.
pub fn plain(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{fffe}' | '\u{ffff}');
    text.replace(is_unsafe, " ")
}

/// Displays text safely in an element or an attribute of HTML or XML.
pub struct Escaped<'a>(pub &'a str);

impl<'a> Escaped<'a> {
    pub fn text(&self) -> Cow<'a, str> {
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b" -./:_".contains(&byte);
        if self.0.bytes().all(is_safe) {
            return self.0.into();
        }
        let mut text = plain(self.0);
        for (special, entity) in ENTITIES {
            text = text.replace(special, entity);
        }
        text.into()
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text())
    }
}
