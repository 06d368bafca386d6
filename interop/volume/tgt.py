"""A tgtd of a suite's own."""

import os
import shlex
import shutil

from interop.harness import install
from interop.harness.process import Process, accepts, free_port, run
from interop.harness.suite import Context


class Tgt:
    """Arneb reaches it with `flag` and `env`."""

    def __init__(self, context: Context) -> None:
        self._port = free_port()
        self._log = context.folder / "tgtd.log"
        # Keeps it apart from any tgtd that the machine runs.
        self.env = {"TGT_IPC_SOCKET": str(context.folder / "tgt")}
        self.env["PATH"] = f"{os.environ['PATH']}:/usr/sbin"
        if not (tgtadm := shutil.which("tgtadm", path=self.env["PATH"])):
            raise install.SetupError("tgt is not installed; interop/README.md lists what is needed")
        # Writes down what `ps` would show of each call.
        self.calls = context.folder / "tgtadm.log"
        wrapper = context.new_folder("bin") / "tgtadm"
        log = shlex.quote(str(self.calls))
        wrapper.write_text(f'#!/bin/sh\necho "$@" >>{log}\nexec {tgtadm} "$@"\n')
        wrapper.chmod(0o755)
        self.env["PATH"] = f"{wrapper.parent}:{self.env['PATH']}"
        self.start()
        context.cleanup.callback(lambda: self.process.kill())
        self.flag = f"--iscsi-portal=127.0.0.1:{self._port}"

    def start(self) -> None:
        command = ["tgtd", "--foreground", "--iscsi", f"portal=127.0.0.1:{self._port}"]
        self.process = Process(command, self._log, self.env)
        show = ["tgtadm", "--mode", "system", "--op", "show"]
        self.process.wait_until(
            "tgtd", lambda: accepts(self._port) and run(show, 5, self.env).code == 0
        )
