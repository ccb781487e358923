//! Failures as EVOKORE's dashboard sends them: a status, and `{error, detail}`.

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::managers::tool::ToolError;
use crate::store::StoreError;

pub(super) type Answer<T = Value> = Result<Json<T>, ApiError>;
/// With `?`, input that does not parse is refused in the same form as all else.
pub(super) type Sent<T> = Result<Json<T>, JsonRejection>;
pub(super) type Asked<T> = Result<Query<T>, QueryRejection>;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Missing(&'static str),
    #[error(transparent)]
    Body(#[from] JsonRejection),
    #[error(transparent)]
    Query(#[from] QueryRejection),
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Body(JsonRejection::BytesRejection(unread)) => unread.status(),
            Self::Invalid(_)
            | Self::Body(_)
            | Self::Query(_)
            | Self::Tool(ToolError::Argument { .. } | ToolError::Refused { .. }) => {
                StatusCode::BAD_REQUEST
            }
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Missing(_) => StatusCode::NOT_FOUND,
            Self::Tool(_) | Self::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let body = json!({"error": status.canonical_reason(), "detail": self.to_string()});
        (status, Json(body)).into_response()
    }
}
