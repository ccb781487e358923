//! The dashboard: its pages, and the routes that they and EVOKORE's clients call.
//!
//! No view logs an event, or a live page would wake itself for ever.

mod activity;
mod approvals;
mod assets;
mod audit;
mod catalogue;
mod error;
mod memory;
mod sessions;
mod socket;
mod visit;
mod work;

use std::sync::Arc;

use axum::Router;
use axum::middleware::map_response;
use axum::routing::{get, post};

use super::Web;

pub(super) fn routes() -> Router<Arc<Web>> {
    assets::routes()
        .route("/api/auth/status", get(visit::status))
        .route("/api/live", get(activity::live))
        .route("/api/state", get(activity::state))
        .route("/api/overview", get(activity::overview))
        .route("/api/approvals", get(approvals::list))
        .route("/api/approvals/approve", post(approvals::approve))
        .route("/api/approvals/deny", post(approvals::deny))
        .route("/api/halt", post(approvals::halt))
        .route("/api/resume", post(approvals::resume))
        .route("/ws/approvals", get(socket::open))
        .route("/api/sessions", get(sessions::list))
        .route("/api/sessions/types", get(sessions::types))
        .route("/api/sessions/{id}/timeline", get(sessions::timeline))
        .route("/api/sessions/{id}/replay", get(sessions::replay))
        .route("/api/sessions/{id}/evidence", get(sessions::evidence))
        .route("/api/audit", get(audit::list))
        .route("/api/audit/summary", get(audit::summary))
        .route("/api/verify", post(audit::verify))
        .route("/api/projects", get(memory::projects))
        .route("/api/memory", get(memory::search))
        .route("/api/memory/correct", post(memory::correct))
        .route("/api/memory/forget", post(memory::forget))
        .route("/api/claims", get(work::claims))
        .route("/api/claims/release", post(work::release))
        .route("/api/jobs", get(work::jobs))
        .route("/api/servers", get(catalogue::servers))
        .route("/api/servers/list", post(catalogue::list_tools))
        .route("/api/skills", get(catalogue::skills))
        .route("/api/skill", get(catalogue::skill))
        .route("/api/clients", get(catalogue::clients))
        .layer(map_response(assets::protect))
}
