//! A child process, in a process group of its own.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::task::JoinHandle;

use super::peer::{ChildError, Peer, Respond};
use crate::config::Launch;
use crate::platform::{self, Signal};
use crate::rpc::{self, LineReader, Outbox};

/// How long a child gets at each step of being ended: closed stdin, then SIGTERM, then SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Returns the child's stdin.
pub(super) fn spawn(launch: &Launch, dir: &Path, peer: &Arc<Peer>) -> Result<Outbox, ChildError> {
    let dir = launch.cwd.as_ref().map_or_else(|| dir.to_owned(), |cwd| dir.join(cwd));
    let mut command = std::process::Command::new(&launch.target);
    command.args(&launch.args).env_clear().envs(&launch.env).current_dir(&dir);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let cannot_start = |error| {
        let cause = format!("`{}` cannot be started in {}: {error}", launch.target, dir.display());
        ChildError::Unreachable(peer.redactor.text(&cause))
    };
    let group = platform::Group::start().map_err(cannot_start)?;
    group.admit(&mut command);
    let mut process = tokio::process::Command::from(command).spawn().map_err(cannot_start)?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take())
    else {
        unreachable!("all three were piped above")
    };
    let (input, writing) = Outbox::new(stdin);
    let responder = input.clone();
    let respond: Respond = Arc::new(move |line| responder.send_unless_busy(line));
    let reading = tokio::spawn(read(Arc::clone(peer), stdout, stderr, respond));
    tokio::spawn(supervise(Arc::clone(peer), process, group, writing, reading));
    Ok(input)
}

async fn read(peer: Arc<Peer>, stdout: ChildStdout, mut stderr: ChildStderr, respond: Respond) {
    let frames = async {
        let mut lines = LineReader::new(BufReader::with_capacity(rpc::READ_BYTES, stdout));
        while let Ok(Some(line)) = lines.next().await {
            peer.receive(&line, &respond);
            // A child that floods must not keep the thread to itself.
            tokio::task::consume_budget().await;
        }
        peer.closing.cancel();
    };
    let messages = async {
        let mut chunk = vec![0; 8192];
        while let Ok(len @ 1..) = stderr.read(&mut chunk).await {
            peer.keep_output(&chunk[..len]);
        }
    };
    tokio::join!(frames, messages);
}

/// Waits until the child ends or is to be stopped, and then ends all that it has started.
async fn supervise(
    peer: Arc<Peer>,
    mut process: tokio::process::Child,
    group: platform::Group,
    writing: JoinHandle<()>,
    mut reading: JoinHandle<()>,
) {
    peer.closing.run_until_cancelled(process.wait()).await;
    // The task owns stdin, so this closes it.
    writing.abort();
    let _ = tokio::time::timeout(GRACE, process.wait()).await;
    group.signal(Signal::TERM);
    let _ = tokio::time::timeout(GRACE, &mut reading).await;
    let _ = tokio::time::timeout(GRACE, process.wait()).await;
    group.end().await;
    let _ = process.start_kill();
    reading.abort();
    let status =
        process.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    peer.end(&format!("it ended ({status})"));
    peer.closed.cancel();
}
