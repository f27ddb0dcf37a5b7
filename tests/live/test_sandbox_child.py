"""The guarded child process."""

import signal
import threading

import psutil
import pytest

from tests.support.waiting import eventually
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox import Child


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def test_it_gets_its_environment_and_reports_its_own_pid_and_status(log):
    with Child(["/bin/sh", "-c", 'echo "$$ $WORD" >&2; exit 3'], env={"WORD": "hello"}, log=log) as child:
        assert child.wait(10) == 3
        with pytest.raises(TokenherdError, match=f"sh exited with status 3; its log ends: {child.pid} hello"):
            child.raise_if_dead()


def test_a_paused_program_still_ends_on_request(log):
    child = Child(["sleep", "600"], log=log)
    child.signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED, "the pause")

    assert child.stop() == -signal.SIGTERM
    assert child.stop() == -signal.SIGTERM


def test_a_program_that_ignores_the_request_is_killed_with_its_children(log):
    child = Child(["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"], log=log)
    grandchild = psutil.Process(int(eventually(log.read_text, "the grandchild's id")))

    assert child.stop(timeout=0.1) == -signal.SIGKILL

    def grandchild_ended():
        try:
            return grandchild.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(grandchild_ended, "the grandchild to end")


def test_it_outlives_the_thread_that_started_it(log):
    started = []
    thread = threading.Thread(target=lambda: started.append(Child(["sleep", "600"], log=log)))
    thread.start()
    thread.join()
    eventually(lambda: thread.native_id not in [each.id for each in psutil.Process().threads()], "the thread")

    assert started[0].stop() == -signal.SIGTERM


def test_a_missing_program_is_one_line_and_leaves_no_keeper(log, tmp_path):
    before = set(psutil.Process().children())

    with pytest.raises(TokenherdError, match=r"cannot start absent: .*No such file"):
        Child([tmp_path / "absent"], log=log)

    assert set(psutil.Process().children()) <= before
