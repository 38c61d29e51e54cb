"""Python's work beside a call into LLVM."""

import threading
from threading import get_ident

import pytest

from stepwell_llvm.overlap import overlapped


def test_both_run_at_once():
    meeting = threading.Barrier(2, timeout=600)
    assert sorted(overlapped(meeting.wait, meeting.wait)) == [0, 1]


def test_an_interrupt_leaves_no_thread_behind():
    def interrupt():
        begun.set()
        raise KeyboardInterrupt

    begun, before = threading.Event(), threading.enumerate()
    with pytest.raises(KeyboardInterrupt):
        overlapped(interrupt, begun.wait)
    assert set(threading.enumerate()) <= set(before)


def test_an_interrupt_of_the_wait_comes_out_once_the_calls_have_ended(monkeypatch):
    def interrupt_once(thread):
        monkeypatch.undo()
        waited.set()
        raise KeyboardInterrupt

    waited, ended = threading.Event(), []
    monkeypatch.setattr(threading.Thread, "join", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        overlapped(list, lambda: ended.append(waited.wait()))
    assert ended


@pytest.mark.parametrize("order", [1, -1])
def test_an_error_of_either_comes_out(order):
    with pytest.raises(ZeroDivisionError):
        overlapped(*[list, lambda: 1 / 0][::order])


def test_with_no_thread_to_be_had_the_caller_does_both(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert overlapped(get_ident, get_ident) == (get_ident(), get_ident())
