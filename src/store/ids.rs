//! Typed ids, and time as it is stored.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! uuid_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub(super) Uuid);

        impl $name {
            pub fn generate() -> Self {
                Self(Uuid::now_v7())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

uuid_id!(
    /// A repository with its clones and worktrees, or a directory outside git.
    ProjectId
);
uuid_id!(
    /// A memory entry, through all its versions.
    NoteId
);

uuid_id!(
    /// One run of a script.
    ExecutionId
);

impl ProjectId {
    /// Stands in for the project of what all of a tenant's projects share.
    pub const GLOBAL: Self = Self(Uuid::nil());
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TenantId(pub(super) u32);

impl TenantId {
    /// The user who owns the home.
    pub const LOCAL: Self = Self(0);
}

/// The start of every key that belongs to a project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub tenant: TenantId,
    pub project: ProjectId,
}

impl Scope {
    pub fn global(self) -> Self {
        Self { project: ProjectId::GLOBAL, ..self }
    }

    pub fn is_global(self) -> bool {
        self.project == ProjectId::GLOBAL
    }

    pub fn to_bytes(self) -> [u8; 20] {
        let mut bytes = [0; 20];
        bytes[..4].copy_from_slice(&self.tenant.0.to_be_bytes());
        bytes[4..].copy_from_slice(self.project.0.as_bytes());
        bytes
    }
}

/// An event's place in the log. The first is 1.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Seq(pub u64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// One run of an agent host, or one command. Hosts choose their own, so it is free text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionId(pub String);

impl SessionId {
    pub fn generate() -> Self {
        Self(Uuid::now_v7().to_string())
    }

    /// The end of the id, since the start of a UUID v7 is only its time.
    pub fn short(&self) -> &str {
        let start = self.0.char_indices().rev().nth(7).map_or(0, |(at, _)| at);
        &self.0[start..]
    }
}

/// 32 hex digits that cannot be guessed, for a holder, an approval or a handle.
pub fn generate_secret() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// Whoever knows a secret. Only this hash of it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HolderId(pub(super) [u8; 16]);

impl HolderId {
    pub fn of_secret(secret: &str) -> Self {
        Self::derive("evokore holder", secret)
    }

    /// Holds the claims that a session takes by editing. No secret gives this id.
    pub fn of_session(session: &SessionId) -> Self {
        Self::derive("evokore session", &session.0)
    }

    fn derive(context: &str, text: &str) -> Self {
        let mut id = [0; 16];
        id.copy_from_slice(&blake3::derive_key(context, text.as_bytes())[..16]);
        Self(id)
    }
}

/// Milliseconds since the Unix epoch. It displays as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        jiff::Timestamp::now().into()
    }

    pub fn after_ms(self, ms: u64) -> Self {
        Self(self.0.saturating_add_unsigned(ms))
    }

    /// Zero when `self` is not later than `earlier`.
    pub fn since(self, earlier: Self) -> std::time::Duration {
        let ms = self.0.saturating_sub(earlier.0).max(0);
        std::time::Duration::from_millis(ms.unsigned_abs())
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        let end = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(end)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}
