//! The two eras of MCP, and the few ways in which their results differ.

use crate::rpc::{self, Object, Raw};

/// Keys of `_meta` from 2026-07-28 on.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    /// Up to 2025-11-25: a session that `initialize` opens.
    Handshake,
    /// From 2026-07-28: each request stands alone.
    Inline,
}

impl Era {
    /// Adds what this era requires of the result of `method`, where it is missing.
    pub fn complete(self, method: &str, result: Raw) -> Raw {
        if self == Self::Handshake {
            return result;
        }
        let mut result = Object::of(Some(&result));
        let mut default = |field: &str, value| {
            result.0.entry(field.into()).or_insert(value);
        };
        default("resultType", rpc::raw("complete"));
        if method.ends_with("/list") || method == "resources/read" {
            default("ttlMs", rpc::raw(&0));
            default("cacheScope", rpc::raw("private"));
        }
        rpc::raw(&result)
    }

    /// Takes from a child's result what a client of this era would not accept.
    pub(super) fn translate(self, child: Self, result: Raw) -> Raw {
        if (self, child) != (Self::Handshake, Self::Inline) {
            return result;
        }
        let mut result = Object::of(Some(&result));
        result.0.retain(|field, value| match field.as_str() {
            "resultType" | "ttlMs" | "cacheScope" => false,
            "structuredContent" => value.get().starts_with('{'),
            _ => true,
        });
        rpc::raw(&result)
    }
}
