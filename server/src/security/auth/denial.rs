//! Why a mechanism turns a client away.

/// It is for the log, and never for the client.
#[derive(Debug, PartialEq, Eq)]
pub struct Denial {
    /// As the client gave it.
    pub user: Option<String>,
    pub why: &'static str,
}

impl Denial {
    pub const MALFORMED: Denial = Denial { user: None, why: "the message is malformed" };

    pub fn of(user: &str, why: &'static str) -> Denial {
        Denial { user: Some(user.chars().take(100).collect()), why }
    }

    pub fn bad_login(user: &str, is_known: bool) -> Denial {
        Denial::of(user, if is_known { "wrong password" } else { "unknown user" })
    }

    /// No user may act as another.
    pub fn check_identity(user: &str, acting_as: &str) -> Result<(), Denial> {
        if acting_as.is_empty() || acting_as == user {
            return Ok(());
        }
        Err(Denial::of(user, "it asks to act as another user"))
    }
}
