//! Deletes bootstrap tokens when they expire.

use std::rc::Rc;

use super::bootstrap_token::expiration;
use crate::cache::resource::BOOTSTRAP_TOKENS;
use crate::engine::Context;
use crate::views::Time;
use crate::views::secret::Secret;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(BOOTSTRAP_TOKENS);
    cx.run(BOOTSTRAP_TOKENS, async |cx, secret| {
        match plan(&secret.view()?, cx.now()) {
            Plan::Keep => {}
            Plan::KeepUntil(time) => cx.enqueue_at(&secret.key, time),
            Plan::Delete => cx.delete_unchanged(secret, None).await?,
        }
        Ok(())
    });
}

#[derive(Debug, PartialEq)]
enum Plan {
    Keep,
    KeepUntil(Time),
    Delete,
}

fn plan(secret: &Secret, now: Time) -> Plan {
    match expiration(secret) {
        None => Plan::Keep,
        Some(end) if now < end => Plan::KeepUntil(end),
        Some(_) => Plan::Delete,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::bootstrap_token::fixture;
    use crate::testing::NOW;

    #[test]
    fn a_token_goes_when_it_expires_or_its_time_cannot_be_read() {
        let soon = NOW.plus_seconds(1);
        for (expiration, expected) in [
            (String::new(), Plan::Keep),
            (soon.to_string(), Plan::KeepUntil(soon)),
            (NOW.to_string(), Plan::Delete),
            ("tomorrow".into(), Plan::Delete),
        ] {
            assert_eq!(plan(&fixture(&expiration), NOW), expected, "{expiration}");
        }
    }
}
