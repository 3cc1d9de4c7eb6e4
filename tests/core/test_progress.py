"""The progress bar that a terminal shows."""

import logging
import os
import sys

import pytest

from bids_app.core.progress import log, track


def test_bar_counts_makes_way_for_messages_and_is_erased(
    monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    caplog.set_level(logging.INFO, log.name)
    screen, terminal = os.openpty()
    filters = log.filters.copy()
    with open(terminal, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        patch.setattr(log, "handlers", [logging.StreamHandler(stream)])
        for item in track("ab", 2, "Runs"):
            if item == "a":
                log.info("A message.")
        print("End.", file=stream, flush=True)
        shown = b""
        while b"End." not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)

    lines = [line.strip() for line in shown.decode().split("\r")]
    assert lines[0].endswith("] 0 of 2")
    assert lines[1].startswith("Runs [##########          ] 1 of 2, about ")
    assert lines[2:4] == ["", "A message."]
    assert lines[4].startswith("Runs [####################] 2 of 2")
    assert lines[5:7] == ["", "End."]
    assert log.filters == filters
