"""The messages that oslo.messaging's servers are given."""

import sys
from typing import Any

import oslo_messaging
from oslo_messaging._drivers import base, common

from arneb_messaging import _native, payloads
from arneb_messaging.process import Process


class Request(base.RpcIncomingMessage):
    """A call or a cast. It stays the broker's until the thread that runs it acknowledges it."""

    def __init__(self, job: _native.Job, process: Process, start_lock: Any) -> None:
        received = payloads.Received(job.take_payload())
        # `client_timeout` stays None, or the dispatcher would start a thread to send keep-alives.
        super().__init__(received.context, received.message, received.msg_id or received.unique_id)
        self.unique_id = received.unique_id
        self.reply_q = received.reply_queue
        self._is_call = received.msg_id is not None
        self._job = job
        self._process = process
        self._start_lock = start_lock

    def acknowledge(self) -> None:
        """Raises if the request must not run, which is how the server learns to skip it."""
        # Casts leave the broker one by one, so a handler that crashes takes no others with it.
        # A call takes its turn too, or it would overtake the casts that were sent before it.
        with self._start_lock:
            objection = self._process.wait(self._job.start())
        if objection:
            self._job.release()
            raise oslo_messaging.MessagingException(f"not starting {self.msg_id}: {objection}")

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        """Returns at once: the library gets the reply to its caller."""
        if not self._is_call:
            self._job.release()
            return
        try:
            if failure:
                self._job.fail(common.serialize_remote_exception(failure))
            else:
                self._job.succeed(payloads.dumps(reply))
        except Exception:
            # The value has no JSON form. The caller is told, and need not wait for its timeout.
            self._job.fail(common.serialize_remote_exception(sys.exc_info()))
            raise

    def heartbeat(self) -> None:
        """The library sends the keep-alives, whatever the interpreter is doing."""

    def requeue(self) -> None:
        self._job.release()


class Notification(base.IncomingMessage):
    def __init__(self, notice: _native.Notice) -> None:
        received = payloads.Received(notice.take_payload(), notice.has_envelope())
        super().__init__(received.context, received.message, received.unique_id)
        self.unique_id = received.unique_id
        self._notice = notice

    def acknowledge(self) -> None:
        self._notice.ack()

    def requeue(self) -> None:
        self._notice.release()
