//! Patterns and resources. An input has one on each line.

use std::sync::{Arc, LazyLock};

use evokore::config::Settings;
use evokore::index::{Index, Meaning};
use evokore::managers::claims::resolve_all;
use evokore::managers::discovery::{Inventory, Surroundings, Toolbox};
use evokore::managers::skills::{Library, Setting};
use evokore::managers::tool::Call;
use evokore::managers::{Caller, Holder, Services};
use evokore::policy::pattern::{MAX_ALTERNATIVES, Name, Pattern, escape, expand_braces};
use evokore::proxy::ChildStatus;
use evokore::store::{ExecutionId, HolderId, SessionId, Store, Taker, TenantId};
use futures_util::future::BoxFuture;

use crate::scratch::{self, PROJECT, USER};

/// Overlap is symmetric, anchors hide none, and two patterns that match one path overlap.
pub fn patterns(text: &str) {
    let [ours, theirs, path, ..] = text.split('\n').collect::<Vec<_>>()[..] else { return };
    assert!(expand_braces(ours).map_or(0, |all| all.len()) <= MAX_ALTERNATIVES);
    assert_eq!(expand_braces(&escape(path)).unwrap(), [escape(path)]);
    assert_eq!(Name::parse(&escape(path)).literal(), Some(path));
    let [ours, theirs] = [ours, theirs].map(Pattern::parse);
    assert!(ours.overlaps(&ours));
    let overlap = ours.overlaps(&theirs);
    assert_eq!(overlap, theirs.overlaps(&ours));
    let (a, b) = (ours.anchor(), theirs.anchor());
    assert!(!overlap || a.starts_with(&b) || b.starts_with(&a), "anchors {a:?} and {b:?}");
    // A longer path would also meet the folders that it passes through.
    if !path.is_empty() && path.chars().all(char::is_alphanumeric) && !text.contains('/') {
        let path = Pattern::parse(path);
        assert!(overlap || !ours.overlaps(&path) || !theirs.overlaps(&path));
    }
}

/// Overlap is symmetric, and two spellings of one resource conflict.
pub fn resources(text: &str) {
    static CALL: LazyLock<(tokio::runtime::Runtime, Call)> = LazyLock::new(|| {
        let runtime = scratch::runtime();
        let call = runtime.block_on(call());
        (runtime, call)
    });
    let (runtime, call) = &*CALL;
    let resolve =
        |text: &str| runtime.block_on(resolve_all(call, Some(text.into()), Vec::new())).ok()?.pop();
    let Some((ours, theirs)) = text.split_once('\n') else { return };
    let Some((ours, theirs)) = resolve(ours).zip(resolve(theirs)) else { return };
    assert!(ours.overlaps(&ours));
    assert_eq!(ours.overlaps(&theirs), theirs.overlaps(&ours));
    assert!(ours.identity != theirs.identity || ours.overlaps(&theirs), "{ours:?} {theirs:?}");
}

async fn call() -> Call {
    let home = scratch::home();
    let store = Store::open(&home.store()).unwrap();
    let (index, _) = Index::start(store.clone(), home.index()).unwrap();
    let meaning = Meaning::new(store.clone(), || USER.join("none"));
    let services = Arc::new(Services::new(home, store, index, meaning));
    let id = HolderId::of_secret("");
    let caller = Arc::new(Caller {
        tenant: TenantId::LOCAL,
        session: SessionId::generate(),
        agent: "fuzzer".into(),
        holder: Holder { id, ancestors: Vec::new(), process: None, handle: None, has_agents: true },
        taker: Taker::Main,
        dir: None,
        user_home: Some(USER.clone()),
        principal: None,
        site: None,
    });
    Call {
        place: services.projects.place(&caller, &PROJECT, true).await.unwrap(),
        services,
        caller,
        toolbox: Arc::new(NoTools),
        tool: "claim_acquire",
        cancelled: Default::default(),
        recorded: false.into(),
    }
}

struct NoTools;

#[rustfmt::skip]
impl Toolbox for NoTools {
    fn inventory(&self) -> BoxFuture<'_, Arc<Inventory>> { unreachable!() }
    fn servers(&self) -> BoxFuture<'_, (Vec<ChildStatus>, Option<String>)> { unreachable!() }
    fn activate(&self, _: Vec<String>) {}
    fn note_described(&self) {}
    fn surroundings(&self) -> Surroundings { unreachable!() }
    fn settings(&self) -> Settings { unreachable!() }
    fn start_script(&self, _: &Call, _: String) -> ExecutionId { unreachable!() }
    fn start_plugins(&self) -> BoxFuture<'_, Vec<(ChildStatus, usize)>> { unreachable!() }
    fn skill_setting(&self) -> Setting { unreachable!() }
    fn swap_skills(&self, _: Arc<Library>) -> Option<Arc<Library>> { unreachable!() }
}
