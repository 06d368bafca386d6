"""What a Python program may do around its calls. Each runs under threads and under eventlet."""

import os
import signal

from interop.rpc.peers import equal, unique


def test_a_wait_lets_other_threads_run(stage):
    stage.run("work_while_waiting", stage.rabbit.serve())


def test_ctrl_c_ends_a_wait(stage):
    topic = stage.rabbit.serve(server=(name := unique("server")))
    script = stage.script("wait_for_ctrl_c", topic)
    stage.rabbit.events(1, event="started", server=name)
    os.kill(script.pid, signal.SIGINT)
    equal((script.wait(30), script.output()), (0, "interrupted, and still working\n"))


def test_forked_workers_call_with_ids_of_their_own_and_leave_their_master_whole(stage):
    # This server drops a message whose id it has seen, where the rabbit driver knows only 16.
    driver = stage.driver()
    equal(stage.run("fork_workers", driver.serve()), "")
    equal(len({event["name"] for event in driver.events(30, event="finished")}), 30)


def test_an_exit_in_the_midst_of_calls_is_clean(stage):
    topic = stage.rabbit.serve(server=(name := unique("server")))
    output = stage.run("exit_in_the_midst", topic)
    assert "Fatal" not in output and "panicked" not in output and "atexit" not in output, output
    stage.rabbit.events(1, event="finished", name="last word", server=name)
