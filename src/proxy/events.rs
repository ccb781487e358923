//! The bodies of HTTP replies: server-sent events, or one JSON document. Both are bounded.

use std::io;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use crate::rpc::{Line, MAX_FRAME_BYTES};

const DEFAULT_RETRY: Duration = Duration::from_secs(1);
/// So that a server cannot make us spin.
const MIN_RETRY_MS: u64 = 50;

pub(super) struct Body {
    input: Box<dyn AsyncBufRead + Send + Unpin>,
    /// Lets a stream that is cut be taken up again.
    pub last_event_id: Option<String>,
    /// How long to wait before that.
    pub retry: Duration,
}

#[derive(Default)]
pub(super) struct Event {
    pub kind: String,
    pub data: Vec<u8>,
}

/// A document from HTTP may span lines; a frame may not.
pub(super) fn as_line(mut json: Vec<u8>) -> Line {
    json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    Line::Whole(json)
}

fn within_limit(len: usize) -> io::Result<()> {
    let too_long = || {
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("the frame is over {} MiB", MAX_FRAME_BYTES >> 20),
        )
    };
    if len < MAX_FRAME_BYTES { Ok(()) } else { Err(too_long()) }
}

impl Body {
    pub fn new(response: reqwest::Response) -> Self {
        let bytes = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
        Self {
            input: Box::new(StreamReader::new(bytes)),
            last_event_id: None,
            retry: DEFAULT_RETRY,
        }
    }

    pub async fn whole(self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        within_limit(self.input.take(MAX_FRAME_BYTES as u64).read_to_end(&mut bytes).await?)?;
        Ok(bytes)
    }

    /// The next event that has data.
    pub async fn event(&mut self) -> io::Result<Option<Event>> {
        let (mut event, mut line) = (Event::default(), Vec::new());
        loop {
            line.clear();
            let len =
                (&mut self.input).take(MAX_FRAME_BYTES as u64).read_until(b'\n', &mut line).await?;
            within_limit(len + event.data.len())?;
            let (field, value) = line.split_at(memchr::memchr(b':', &line).map_or(0, |at| at + 1));
            let text = || String::from_utf8_lossy(value.trim_ascii()).into_owned();
            match field {
                _ if len == 0 => return Ok(None),
                b"" if !value.trim_ascii().is_empty() => {}
                b"" if event.data.trim_ascii().is_empty() => event = Event::default(),
                b"" => return Ok(Some(event)),
                b"data:" => event.data.extend_from_slice(value),
                b"event:" => event.kind = text(),
                b"retry:" if let Ok(ms) = text().parse() => {
                    self.retry = Duration::from_millis(MIN_RETRY_MS.max(ms))
                }
                b"id:" => self.last_event_id = Some(text()),
                _ => {}
            }
        }
    }
}
