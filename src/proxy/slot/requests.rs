//! A client's requests to a child, which is started for them if need be.

use std::sync::Arc;
use std::time::Duration;

use super::Slot;
use crate::proxy::Era;
use crate::proxy::catalogue::ChildTool;
use crate::proxy::client::{Asker, Client};
use crate::proxy::peer::{ChildError, Reply};
use crate::rpc::{Object, Raw};
use crate::store::Time;

/// Every child's items go in one reply, which a silent child must not hold up for long.
const LIST_PATIENCE: Duration = Duration::from_secs(5);

impl Slot {
    /// Sends a request, and gives the result in the form of the client's era. A request that is
    /// known not to have arrived is sent once more, to a new connection; no other is.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        params: &Object,
        asker: &Asker,
        tool: Option<&ChildTool>,
    ) -> Reply {
        let mut may_retry = true;
        loop {
            let child = self.running().await?;
            let is_as_judged = |tool: &ChildTool| {
                self.catalogue().is_some_and(|now| {
                    now.tool(&tool.listed_name).is_some_and(|now| now.signature == tool.signature)
                })
            };
            if !tool.is_none_or(is_as_judged) {
                return Err(ChildError::Unreachable(
                    "the tool has just changed; call it again".into(),
                ));
            }
            Self::pass_log_level(&child, &asker.client).await;
            let reply = child
                .request(
                    method,
                    params.clone(),
                    Some(asker),
                    tool.and_then(|tool| tool.header_schema.as_ref()),
                )
                .await;
            let never_arrived =
                matches!(reply, Err(ChildError::Unreachable(_))) && child.peer.ended().is_some();
            if !(never_arrived && std::mem::take(&mut may_retry)) {
                let reply = reply.inspect(|_| self.state.lock().last_reply = Some(Time::now()));
                let era = if asker.inline.is_some() { Era::Inline } else { Era::Handshake };
                return reply.map(|result| era.translate(child.era, result));
            }
        }
    }

    /// Every item of one of its lists.
    pub async fn list(self: &Arc<Self>, method: &str, field: &str) -> Result<Vec<Raw>, ChildError> {
        let listed =
            tokio::time::timeout(LIST_PATIENCE, self.running().await?.list(method, field)).await;
        let listed = listed.unwrap_or_else(|_| {
            Err(ChildError::Unknown(format!("it did not answer within {LIST_PATIENCE:?}")))
        });
        if let Err(ChildError::Unknown(cause)) = &listed {
            self.state.lock().warning = Some(format!("{method} failed: {cause}"));
        }
        Ok(listed?.0)
    }

    pub async fn subscribe(self: &Arc<Self>, client: &Client, uri: &str, wanted: bool) -> Reply {
        let (child, subscription) =
            (self.running().await?, (self.name().to_owned(), uri.to_owned()));
        client.state.lock().subscriptions.remove(&subscription);
        let others_follow = self
            .clients()
            .iter()
            .any(|other| other.state.lock().subscriptions.contains(&subscription));
        let reply = child.subscribe(uri, wanted || others_follow).await?;
        client.state.lock().subscriptions.extend(wanted.then_some(subscription));
        Ok(reply)
    }
}
