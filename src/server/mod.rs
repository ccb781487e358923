//! The one server of a home: it owns the store, the index and the children.

mod arguments;
mod connection;
pub mod contents;
mod exchange;
mod forward;
mod gate;
pub mod greeting;
pub mod halting;
pub mod hook;
mod http;
mod lifecycle;
pub mod logins;
mod methods;
pub mod operator;
mod overview;
mod passthrough;
mod pipeline;
mod plugins;
pub mod reference;
mod registry;
mod schema;
mod scripts;
mod session;
mod setup;
mod skills;
pub mod status;
mod toolbox;
mod webhooks;
mod workspace;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::connection::GOODBYE;
pub use self::http::LINK;
use self::workspace::Workspaces;
use crate::config::{Environment, Home, HttpSettings, Retention};
use crate::index::{Index, Meaning};
use crate::managers::access::Principal;
use crate::managers::halt;
use crate::managers::{Services, claims, evidence, fleet, memory};
use crate::platform::{self, EndSignals, Listener};
use crate::policy::paths;
use crate::policy::rate::Buckets;
use crate::proxy::{Logins, Pool};
use crate::rpc::{self, Raw};
use crate::store::{Actor, ProjectId, Scope, SessionId, Store, StoreError, TenantId};

/// Longer than a stopping server can take to finish its calls.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const HOME_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("another server has this home already")]
    AlreadyServed,
    #[error("another server holds server.lock but does not answer; end that process")]
    Locked,
    #[error("{0}")]
    Http(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn is_native(tool: &str) -> bool {
    registry::find(tool).is_some()
}

pub fn native_names() -> impl Iterator<Item = &'static str> {
    registry::TOOLS.iter().map(|tool| tool.name)
}

/// A native tool as `tools/list` shows it.
pub fn native_listing(tool: &str) -> Option<Raw> {
    registry::find(tool).map(|tool| rpc::raw(&tool.listing()))
}

pub struct Options {
    /// Whether a client started it, so that an explicit `serve` may take over.
    pub started_itself: bool,
    /// Exit after this long with no client.
    pub idle_exit: Option<Duration>,
    /// Where the model is, unless the home's config names a folder.
    pub model_cache: PathBuf,
    pub user_home: Option<PathBuf>,
    /// Where the children of remote callers start.
    pub dir: PathBuf,
    pub http: Option<HttpSettings>,
    /// The process's variables, which lie over those of the home's `.env`.
    pub env: Environment,
}

struct Server {
    home: Home,
    options: Options,
    services: Arc<Services>,
    workspaces: Arc<Workspaces>,
    pool: Pool,
    logins: Logins,
    hooks: hook::Hooks,
    web: tokio::sync::Mutex<Option<Arc<http::Web>>>,
    buckets: Mutex<Buckets>,
    started: Instant,
    clients: watch::Sender<usize>,
    stopping: CancellationToken,
}

/// Serves until stopped, signalled or idle. `ready` is called once clients can connect.
pub async fn serve(home: Home, options: Options, ready: impl FnOnce()) -> Result<(), ServeError> {
    platform::prepare_for_serving()?;
    let mut signals = EndSignals::catch()?;
    let lock = lock_home(&home).await?;
    let store = Store::open(&home.store())?;
    let (index, follower) = Index::start(store.clone(), home.index())?;
    if let Some(halt) = store.read(|view| view.halt(TenantId::LOCAL))? {
        let _ = halt::publish_halt(&home, Some(&halt));
    }
    let listener = listen(&home)?;
    let workspaces = Arc::new(Workspaces::default());
    let meaning = Meaning::new(store.clone(), {
        let (workspaces, home) = (Arc::clone(&workspaces), home.clone());
        let (cache, user_home) = (options.model_cache.clone(), options.user_home.clone());
        move || {
            workspaces
                .current(&home.config())
                .config
                .model_folder
                .as_ref()
                .map_or(cache.clone(), |folder| {
                    paths::resolve(folder, home.path(), user_home.as_deref())
                })
        }
    });
    let services = Arc::new(Services::new(home.clone(), store.clone(), index, meaning));
    if let Err(error) = evidence::provide_key(&services, own_actor("signing")) {
        tracing::error!("there is no key to sign the log with: {error}");
    }
    let (clients, stopping) = (watch::Sender::new(0), CancellationToken::new());
    let server = Arc::new(Server {
        home,
        options,
        logins: Logins::new(store.clone(), Arc::clone(&services.sealer)),
        services,
        workspaces,
        pool: Pool::default(),
        hooks: hook::Hooks::default(),
        web: Default::default(),
        buckets: Mutex::default(),
        started: Instant::now(),
        clients,
        stopping,
    });
    tracing::info!("evokore {} is serving {}", crate::VERSION, server.home.path().display());
    if let Some(settings) = server.options.http.clone() {
        http::serve(&server, settings)
            .await
            .inspect_err(|_| drop(fs::remove_file(server.home.socket())))?;
    }
    scripts::take_over(&server)?;
    ready();

    let retain = async || drop(server.retain(false).await);
    tokio::select! {
        () = server.accept(listener, &lock) => {}
        () = server.idle() => {}
        () = server.stopping.cancelled() => {}
        _ = signals.next() => {}
        () = memory::purge_expired(&server.services) => {}
        () = server.services.meaning.follow() => {}
        () = fleet::supervise(&server.services) => {}
        () = server.services.scripts.runners.tidy() => {}
        () = claims::sweep_regularly(&server.services) => {}
        () = evidence::sign_regularly(&server.services, retain) => {}
        () = server.services.webhooks.supervise(|| server.follow_webhooks()) => {}
        () = server.services.telemetry.save_regularly() => {}
    }
    if server.still_has_home(&lock) {
        let _ = fs::remove_file(server.home.socket());
    }
    server.stopping.cancel();
    tokio::join!(fleet::close(&server.services), scripts::close(&server));
    let _ = server.clients.subscribe().wait_for(|&clients| clients == 0).await;
    server.services.webhooks.close();
    server.services.telemetry.save_or_warn().await;
    if server.still_has_home(&lock)
        && let Err(error) = evidence::sign(&server.services).await
    {
        tracing::error!("the log could not be signed: {error}");
    }
    follower.stop().await;
    Ok(store.close()?)
}

/// Waits for a server that is on its way out.
async fn lock_home(home: &Home) -> Result<File, ServeError> {
    let (lock, deadline) =
        (platform::open_private(&home.server_lock())?, Instant::now() + LOCK_PATIENCE);
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(_) if platform::connect(&home.socket()).is_ok() => {
                return Err(ServeError::AlreadyServed);
            }
            Err(_) if Instant::now() > deadline => return Err(ServeError::Locked),
            Err(_) => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    }
}

/// For what the server does unasked.
fn own_actor(agent: &str) -> Actor {
    let scope = Scope { tenant: TenantId::LOCAL, project: ProjectId::GLOBAL };
    Actor { scope, session: SessionId("evokore".into()), agent: agent.into(), root: String::new() }
}

fn listen(home: &Home) -> io::Result<Listener> {
    // A crashed server leaves its socket behind.
    let _ = fs::remove_file(home.socket());
    platform::listen(&home.socket())
}

/// Counts a client for as long as it lives.
struct Attendance(Arc<Server>);

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.clients.send_modify(|clients| *clients -= 1);
    }
}

impl Server {
    fn attend(self: &Arc<Self>) -> Attendance {
        self.clients.send_modify(|clients| *clients += 1);
        Attendance(Arc::clone(self))
    }

    /// Returns when the server stops, or the principal's grant is no longer as it was.
    async fn until_dismissed(&self, principal: &Principal) {
        let mut changes = self.services.access_changed.subscribe();
        let following = async {
            while self.services.store.read(|view| principal.is_current(view)).unwrap_or(true) {
                // Nothing announces an expiry.
                let _ = tokio::time::timeout(Duration::from_secs(60), changes.changed()).await;
            }
        };
        self.stopping.run_until_cancelled(following).await;
    }

    /// Returns only if the home has been deleted.
    async fn accept(self: &Arc<Self>, mut listener: Listener, lock: &File) {
        loop {
            match tokio::time::timeout(HOME_CHECK_INTERVAL, listener.accept()).await {
                Ok(Ok((socket, _))) => {
                    let attendance = self.attend();
                    tokio::spawn(async move { connection::serve(&attendance.0, socket).await });
                }
                Ok(Err(error)) => {
                    tracing::warn!("a client could not connect: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(_) if !self.still_has_home(lock) => return,
                Err(_) if !self.home.socket().exists() => {
                    listener = listen(&self.home).unwrap_or(listener)
                }
                Err(_) => {}
            }
        }
    }

    /// The home's own config says how the log is kept, whichever config a client has.
    fn follow_retention(&self) -> Retention {
        let retention = self.workspaces.current(&self.home.config()).config.retention.clone();
        self.services.store.record_metadata_only(retention.metadata_only);
        retention
    }

    async fn retain(&self, now: bool) -> Result<(), StoreError> {
        evidence::retain(&self.services.store, own_actor("retention"), self.follow_retention(), now)
            .await
    }

    fn still_has_home(&self, lock: &File) -> bool {
        let stamp = |file: io::Result<fs::Metadata>| file.ok().as_ref().map(platform::change_stamp);
        stamp(lock.metadata()) == stamp(fs::metadata(self.home.server_lock()))
    }

    /// Returns once there has been no client, job, running script or undelivered event for the idle time.
    async fn idle(&self) {
        let mut clients = self.clients.subscribe();
        loop {
            let Services { fleet, scripts, .. } = &*self.services;
            scripts.until(|| !scripts.is_busy()).await;
            fleet.until(|| !fleet.is_busy()).await;
            let _ = clients.wait_for(|&clients| clients == 0).await;
            if tokio::time::timeout(
                self.options.idle_exit.unwrap_or(Duration::MAX),
                clients.changed(),
            )
            .await
            .is_err()
                && !self.has_undelivered().await
                && *clients.borrow() == 0
                && !fleet.is_busy()
                && !scripts.is_busy()
            {
                return;
            }
        }
    }
}
