//! A consumer's `disposition`.

use arneb_amqp::TableBuf;
use arneb_amqp10::descriptor::*;
use arneb_amqp10::{Frame, Value, convert, put_frame};
use arneb_core::Outcome;
use arneb_engine::Request;
use arneb_session::Context;

use super::Open;
use crate::fault::{Fault, NOT_IMPLEMENTED};

/// Of the annotations of one outcome, which are copied for each message that it covers
const ANNOTATION_BYTES_MAX: usize = 4096;

/// With the headers that the messages are to get. `None` if the state is no outcome yet
#[inline]
fn outcome_of(state: Value<'_>, is_settled: bool) -> Result<Option<(Outcome, TableBuf)>, Fault> {
    let outcome = match state.as_described() {
        Some((ACCEPTED, _)) => Outcome::Ack,
        Some((REJECTED, _)) => Outcome::Reject,
        Some((RELEASED, _)) => Outcome::Requeue,
        Some((MODIFIED, fields)) => {
            fields.check()?;
            let [has_failed, is_undeliverable, annotations] = fields.items().fields()?;
            let headers = convert::annotations_to_table(annotations.items());
            if headers.as_table().as_bytes().len() > ANNOTATION_BYTES_MAX {
                return Err(Fault::new(
                    NOT_IMPLEMENTED,
                    format_args!("an outcome's annotations may take {ANNOTATION_BYTES_MAX} bytes"),
                ));
            }
            let back = if has_failed.is_true() { Outcome::Retry } else { Outcome::Requeue };
            return Ok(Some((
                if is_undeliverable.is_true() { Outcome::Reject } else { back },
                headers,
            )));
        }
        None | Some((RECEIVED, _)) if is_settled => Outcome::Requeue,
        None | Some((RECEIVED, _)) => return Ok(None),
        Some(_) => {
            return Err(Fault::new(
                NOT_IMPLEMENTED,
                "transactions and other outcomes are not supported",
            ));
        }
    };
    Ok(Some((outcome, TableBuf::default())))
}

impl Open {
    #[inline]
    pub(super) fn settle(&mut self, cx: &mut Context, frame: &Frame<'_>) -> Result<(), Fault> {
        let [role, first, last, settled, state] = frame.fields.fields()?;
        // As a sender, the client can only agree with what the broker has settled.
        let Some((outcome, headers)) =
            outcome_of(state, settled.is_true())?.filter(|_| role.is_true())
        else {
            return Ok(());
        };
        let first = first.as_u32().ok_or_else(|| Fault::missing("first"))?;
        let last = last.as_u32().unwrap_or(first);
        let unsettled = &mut self.sessions[&frame.channel].unsettled;
        // The ids wrap around.
        let ranges = if first <= last {
            [Some(first..=last), None]
        } else {
            [Some(first..=u32::MAX), Some(0..=last)]
        };
        for range in ranges.into_iter().flatten() {
            for (_, (channel, tag)) in unsettled.extract_if(range, |_, _| true) {
                match headers.as_table().is_empty() {
                    true => cx.settle(channel, tag, outcome),
                    false => {
                        cx.tell(channel, Request::Modify { tag, headers: headers.clone(), outcome })
                    }
                }
            }
        }
        if !settled.is_true() {
            put_frame(cx.outbox.bytes(), frame.channel, DISPOSITION, 0, |fields| {
                fields.all([
                    Value::Bool(false),
                    Value::Uint(first),
                    Value::Uint(last),
                    Value::Bool(true),
                    state,
                ]);
            });
        }
        Ok(())
    }
}
