//! Who is calling.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::access::Principal;
use super::projects::Place;
use super::remote::RemoteSite;
use crate::platform::Process;
use crate::store::{Actor, HolderId, SessionId, Taker, TenantId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub tenant: TenantId,
    pub session: SessionId,
    /// Its name where a call gives no `agentId`.
    pub agent: String,
    pub holder: Holder,
    pub taker: Taker,
    /// Where its hooks last said that it is.
    pub dir: Option<PathBuf>,
    pub user_home: Option<PathBuf>,
    /// These two are for a caller on another machine.
    pub principal: Option<Principal>,
    pub site: Option<RemoteSite>,
}

/// On whose behalf a caller takes claims.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub id: HolderId,
    /// The holders of the `claim run` commands around it, whose claims do not stand in its way.
    pub ancestors: Vec<HolderId>,
    /// The process that its claims end with.
    pub process: Option<Process>,
    /// Its secret, for a caller that must present it again to renew or release.
    pub handle: Option<String>,
    /// Whether each `agentId` is a separate agent under it. For a command, it is only a name.
    pub has_agents: bool,
}

impl Caller {
    pub fn actor(&self, place: &Place) -> Actor {
        Actor {
            scope: place.scope,
            session: self.session.clone(),
            agent: self.agent.clone(),
            root: place.root.to_string_lossy().into_owned(),
        }
    }
}
