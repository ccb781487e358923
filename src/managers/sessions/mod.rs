//! What agent hosts report through their hooks: it is recorded, and answered with what the agent
//! should know.

mod briefing;
mod calls;
mod evidence;
mod gaps;
mod habits;
mod recorder;
mod report;
mod standing;
mod turns;

pub use self::briefing::{clip, purpose};
pub use self::calls::{OpenCall, OpenCalls};
pub use self::evidence::Evidence;
pub use self::gaps::Gap;
pub use self::habits::Habits;
pub use self::recorder::Recorder;
pub use self::report::{FileUse, Outcome, Reply, Report, Step, ToolUse};
pub use self::standing::Standing;
pub use self::turns::own_words;
use super::tool::{Call, ToolError};
use crate::config::HookSettings;
use crate::store::NewEvent;

/// One report, with all that is needed to answer it.
pub struct Hook {
    pub call: Call,
    pub settings: HookSettings,
    pub recorder: Recorder,
    pub report: Report,
}

impl Hook {
    pub async fn answer(&self) -> Result<Reply, ToolError> {
        gaps::record(self).await?;
        match &self.report.step {
            Step::Before { tool, finding, can_ask } => {
                self.before(tool, finding.as_ref(), *can_ask).await
            }
            Step::After { tool, outcome, injections } => {
                self.after(tool, outcome, injections).await
            }
            Step::Start { source, model } => self.start(source, model.as_deref()).await,
            Step::Prompt { text } => self.prompt(text).await,
            Step::Stop { message, is_continued, may_hold } => {
                self.stop(message, *is_continued, *may_hold).await
            }
            Step::SubagentStart => self.subagent_start(),
            Step::SubagentStop { message } => self.subagent_stop(message).await,
            Step::Compact { trigger, is_certain } => self.compact(trigger, *is_certain).await,
            Step::End { reason } => self.end(reason).await,
        }
    }

    fn observe(&self, event: NewEvent) {
        self.call.services.store.observe(|| event);
    }
}
