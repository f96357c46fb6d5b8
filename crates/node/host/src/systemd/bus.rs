//! Calls systemd and logind over the system D-Bus, with a timeout on every call.

use std::io;
use std::time::Duration;

use serde::Serialize;
use zbus::match_rule::Builder;
use zbus::{Connection, DBusError, DynamicType, MatchRule, Message, MessageStream, OwnedVariant};

use crate::Error;

/// How long any one reply may take.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(25);

pub(crate) const SYSTEMD: Service = Service {
    name: "org.freedesktop.systemd1",
    path: "/org/freedesktop/systemd1",
    interface: "org.freedesktop.systemd1.Manager",
};

pub(crate) const LOGIND: Service = Service {
    name: "org.freedesktop.login1",
    path: "/org/freedesktop/login1",
    interface: "org.freedesktop.login1.Manager",
};

/// A D-Bus object that we call.
#[derive(Clone, Copy)]
pub(crate) struct Service {
    name: &'static str,
    path: &'static str,
    interface: &'static str,
}

impl Service {
    pub async fn call<B>(
        self,
        connection: &Connection,
        method: &'static str,
        body: &B,
    ) -> Result<Message, Error>
    where
        B: Serialize + DynamicType + Sync,
    {
        with_timeout(
            method,
            connection.call_method(
                Some(self.name),
                self.path,
                Some(self.interface),
                method,
                body,
            ),
        )
        .await
    }

    pub async fn property<T>(self, connection: &Connection, name: &'static str) -> Result<T, Error>
    where
        T: TryFrom<OwnedVariant, Error = zbus::Error>,
    {
        let properties = Self {
            interface: "org.freedesktop.DBus.Properties",
            ..self
        };
        let reply = properties
            .call(connection, "Get", &(self.interface, name))
            .await?;
        reply
            .body()
            .deserialize::<OwnedVariant>()
            .and_then(T::try_from)
            .map_err(Error::bus(name))
    }

    /// A match rule for one of this service's signals.
    pub fn signal<'a>(self, name: &'static str) -> Builder<'a> {
        let signals = MatchRule::builder().msg_type(zbus::message::Type::Signal);
        signals
            .sender(self.name)
            .path(self.path)
            .interface(self.interface)
            .member(name)
    }

    /// A match rule for the bus's signal that this service has come or gone.
    pub fn restarts<'a>(self) -> Builder<'a> {
        let bus = Self {
            name: "org.freedesktop.DBus",
            path: "/org/freedesktop/DBus",
            interface: "org.freedesktop.DBus",
        };
        bus.signal("NameOwnerChanged").arg(0, self.name)
    }
}

pub(crate) async fn connect() -> Result<Connection, Error> {
    with_timeout("Hello", Connection::system()).await
}

pub(crate) async fn listen(
    connection: &Connection,
    rule: Builder<'_>,
) -> Result<MessageStream, Error> {
    let rule = rule.build().map_err(Error::bus("AddMatch"))?;
    with_timeout(
        "AddMatch",
        MessageStream::for_match_rule(rule, connection, None),
    )
    .await
}

async fn with_timeout<T>(
    call: &'static str,
    answer: impl Future<Output = zbus::Result<T>>,
) -> Result<T, Error> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, answer).await;
    answer
        .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
        .map_err(Error::bus(call))
}

/// The D-Bus name of the error that the other side replied with, if it replied.
fn reply_name(error: &Error) -> Option<String> {
    let Error::Bus { cause, .. } = error else {
        return None;
    };
    match &**cause {
        zbus::Error::MethodError(name, ..) => Some(name.to_string()),
        zbus::Error::FDO(standard) => Some(standard.name().to_string()),
        _ => None,
    }
}

/// Whether the other side replied with the D-Bus error of this name.
pub(crate) fn is_reply(error: &Error, name: &str) -> bool {
    reply_name(error).as_deref() == Some(name)
}

/// Whether a call failed because the bus or the service was unavailable, and so is worth retrying.
pub(crate) fn is_transient(error: &Error) -> bool {
    const UNAVAILABLE: [&str; 7] = [
        ".NoReply",
        ".ServiceUnknown",
        ".NameHasNoOwner",
        ".Disconnected",
        ".TimedOut",
        ".Timeout",
        ".Spawn.",
    ];
    matches!(error, Error::Bus { .. })
        && reply_name(error).is_none_or(|name| UNAVAILABLE.iter().any(|end| name.contains(end)))
}
