//! Where the endpoints of webhooks are configured.

use std::path::PathBuf;

use super::Server;
use crate::managers::webhooks::Source;
use crate::store::TenantId;

impl Server {
    /// Each tenant that may have endpoints, with the config file that names them.
    fn webhook_configs(&self) -> Vec<(TenantId, PathBuf)> {
        let tenants = self.services.store.read(|view| view.tenants()).unwrap_or_default();
        tenants.iter().map(|tenant| (tenant.id, self.home.tenant_config(&tenant.name))).collect()
    }

    /// Brings the senders in step with the files.
    pub(super) fn follow_webhooks(&self) {
        if self.stopping.is_cancelled() {
            return;
        }
        let head = *self.services.store.head().borrow();
        let mut server_variables = self.workspaces.current(&self.home.config()).dotenv.clone();
        server_variables.extend(self.options.env.clone());
        let workspaces: Vec<_> = (self.webhook_configs().into_iter())
            .map(|(tenant, config)| (tenant, self.workspaces.current(&config)))
            .collect();
        let sources: Vec<_> = workspaces
            .iter()
            .map(|(tenant, workspace)| Source {
                tenant: *tenant,
                webhooks: &workspace.config.webhooks,
                is_sound: workspace.config_error.is_none(),
                variables: match *tenant {
                    TenantId::LOCAL => &server_variables,
                    _ => &workspace.dotenv,
                },
                server_variables: &server_variables,
            })
            .collect();
        let webhooks = &self.services.webhooks;
        if let Err(error) = webhooks.configure(&self.services, &sources, head, super::is_native) {
            tracing::error!("the cursor of a webhook could not be read: {error}");
        }
    }

    /// Counts the observations that are still on their way to the log.
    pub(super) async fn has_undelivered(&self) -> bool {
        let _ = self.services.store.flush().await;
        self.follow_webhooks();
        self.services.webhooks.is_busy()
    }
}
