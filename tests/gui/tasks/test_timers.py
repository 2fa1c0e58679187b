import gc
from threading import Thread

from qtpy.QtCore import QCoreApplication, QEvent
from qtpy.QtWidgets import QWidget

from napari_mrfseg.gui.tasks.timers import call_later, create_timer


def test_deferred_call_runs_only_while_its_owner_exists(qtbot):
    deleted_owner = QWidget()
    live_owner = QWidget()
    calls = []
    call_later(deleted_owner, lambda: calls.append("deleted"))
    call_later(live_owner, lambda: calls.append("live"), delay_ms=1)
    deleted_owner.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    qtbot.waitUntil(lambda: "live" in calls)
    assert calls == ["live"]


def test_timer_is_deleted_on_the_main_thread_after_a_worker_collects_its_owner(qtbot):
    calls = []

    class Poller:
        def __init__(self):
            self.cycle = self
            self.timer = create_timer(self.poll, 0, single_shot=False)

        def poll(self):
            calls.append("poll")

    poller = Poller()
    poller.timer.destroyed.connect(lambda: calls.append("destroyed"))
    poller.timer.start()
    qtbot.waitUntil(lambda: bool(calls))
    calls.clear()
    del poller
    worker = Thread(target=gc.collect)
    worker.start()
    worker.join()
    assert calls == []
    qtbot.waitUntil(lambda: calls == ["destroyed"])
