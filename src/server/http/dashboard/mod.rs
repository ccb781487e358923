//! The dashboard.

use std::sync::Arc;

use super::Web;

pub(super) fn routes() -> axum::Router<Arc<Web>> {
    axum::Router::new()
}
