//! Where `throttle_time_ms` is in a response. It is known only once the response has been encoded.

/// The field's place in the body of an API's response, and the first version that has it.
#[derive(Clone, Copy, Debug)]
pub enum ThrottleField {
    Absent,
    First {
        since: i16,
    },
    /// No tagged field may follow it.
    Last {
        since: i16,
    },
    AfterErrorCode,
    /// That of ApiVersions, where features follow it in flexible versions.
    AfterApiKeys,
}

impl ThrottleField {
    /// Sets the field, if this version has it.
    pub fn set(self, body: &mut [u8], version: i16, is_flexible: bool, time_ms: i32) {
        let last = body.len().saturating_sub(4 + usize::from(is_flexible));
        let (since, at) = match self {
            ThrottleField::Absent => return,
            ThrottleField::First { since } => (since, 0),
            ThrottleField::Last { since } => (since, last),
            ThrottleField::AfterErrorCode => (0, 2),
            // Before it are a code and under 127 APIs of 7 bytes.
            ThrottleField::AfterApiKeys if is_flexible => {
                (1, 3 + 7 * usize::from(body.get(2).map_or(0, |count| count.saturating_sub(1))))
            }
            ThrottleField::AfterApiKeys => (1, last),
        };
        if let Some(field) = body.get_mut(at..at + 4).filter(|_| version >= since) {
            field.copy_from_slice(&time_ms.to_be_bytes());
        }
    }
}
