"""Sends the comparisons of syrupy's `snapshot` fixture through the running try."""

from typing import Any

import pytest
from syrupy.assertion import SnapshotAssertion

from harness._plugin.comparing import COMPARISONS

_SWITCHES_THAT_WRITE = ("update_snapshots", "update_new_snapshots_only")


class Snapshot(SnapshotAssertion):
    """What the fixture's object becomes. Those that a test derives from it are of the same class."""

    def __eq__(self, data: Any) -> bool:
        comparisons = self.test_location.item.stash.get(COMPARISONS, None)
        return comparisons.compare(self, data) if comparisons else self.equals_as_usual(data)

    def __ne__(self, data: Any) -> bool:
        return not self.equals_as_usual(data)

    def equals_as_usual(self, data: Any) -> bool:
        return super().__eq__(data)

    def equals_without_writing(self, data: Any) -> bool:
        with pytest.MonkeyPatch.context() as patch:
            for switch in _SWITCHES_THAT_WRITE:
                patch.setattr(self, switch, False, raising=False)
            return self.equals_as_usual(data)
