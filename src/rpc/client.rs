//! A client that makes one request at a time and waits for its reply.

use std::io::{self, BufReader, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Frame, LineReader};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", .0.message)]
    Refused(Error),
    #[error("the server ended before it replied, so the outcome is unknown")]
    NoReply,
    #[error("the connection to the server failed: {0}")]
    Io(#[from] io::Error),
    #[error("the server's reply is not valid: {0}")]
    Invalid(#[from] serde_json::Error),
}

pub struct Client<R, W> {
    pub input: LineReader<BufReader<R>>,
    pub output: W,
    last_id: u64,
    on_notice: fn(&str),
}

impl<R: Read, W: Write> Client<R, W> {
    pub fn new(input: R, output: W, on_notice: fn(&str)) -> Self {
        Self {
            input: LineReader::new(BufReader::with_capacity(super::READ_BYTES, input)),
            output,
            last_id: 0,
            on_notice,
        }
    }

    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T, CallError> {
        self.last_id += 1;
        self.output
            .write_all(super::request(self.last_id, method, &super::raw(params)).as_bytes())?;
        loop {
            let line = self.input.blocking_next()?.ok_or(CallError::NoReply)?;
            match line.frame().map_err(|malformed| CallError::Refused(malformed.error))? {
                Frame { result: Some(result), .. } => {
                    return Ok(serde_json::from_str(result.get())?);
                }
                Frame { error: Some(error), .. } => {
                    return Err(CallError::Refused(serde_json::from_str(error.get())?));
                }
                other => other.notice().inspect(|text| (self.on_notice)(text)),
            };
        }
    }
}
