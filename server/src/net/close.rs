//! Why the broker closes a connection.

use std::io;

use tailrace_protocol::wire::WireError;

use super::frames::FrameError;
use super::login::LoginError;
use crate::api::Hangup;

#[derive(Debug, thiserror::Error)]
pub enum Close {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Hangup(#[from] Hangup),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error("it did not authenticate again within connections.max.reauth.ms")]
    Expired,
    #[error("its user has been deleted")]
    Deleted,
    #[error("cannot send a response: {0}")]
    Send(io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it stalled for tailrace.socket.stall.timeout.ms")]
    Stalled,
    #[error("it left while a produce waited for producer_byte_rate")]
    Left,
    #[error("a produce waited for producer_byte_rate while others waited for memory")]
    InTheWay,
}

impl Close {
    /// Whether this is just how clients leave.
    pub fn is_routine(&self) -> bool {
        match self {
            Close::Idle | Close::Left => true,
            Close::Login(LoginError::Left | LoginError::Frame(FrameError::Io(_))) => true,
            Close::Frame(FrameError::Io(error)) | Close::Send(error) => {
                error.raw_os_error().is_some()
            }
            _ => false,
        }
    }
}
