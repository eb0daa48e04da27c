"""The conformance suite for pytest. Inherit it, and supply a `storage` fixture.

class TestMyStorage(archiver.testing.StorageConformance):
    @pytest.fixture
    def storage(self, tmp_path):
        return MyStorage(f"my://{tmp_path}")
"""

import pytest

from archiver.plugin_host import conformance
from archiver.storage.contract import Storage

__all__ = ["StorageConformance"]


class StorageConformance:
    """One test for each rule of the contract. Each works under a scratch prefix, and cleans up."""

    @pytest.mark.parametrize("rule", conformance.RULES, ids=lambda rule: rule.__name__)
    def test_keeps_the_contract(self, storage: Storage, rule: conformance.Rule) -> None:
        conformance.check(storage, rule)
