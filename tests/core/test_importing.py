import gc

import pytest

from deluca_lite._importing import collection_paused


@pytest.fixture(autouse=True)
def restored_collector():
    yield
    gc.unfreeze()
    gc.enable()


@pytest.mark.parametrize("enabled", [True, False])
def test_a_failed_import_leaves_the_collector_as_it_was(enabled):
    gc.unfreeze()
    (gc.enable if enabled else gc.disable)()
    with pytest.raises(ImportError, match="enabled: False"), collection_paused():
        raise ImportError(f"enabled: {gc.isenabled()}")
    assert gc.isenabled() == enabled
    assert gc.get_freeze_count() == 0


def test_what_the_program_froze_stays_frozen():
    frozen = []
    gc.freeze()
    with collection_paused():
        later = []
    collected = set(map(id, gc.get_objects()))
    assert id(frozen) not in collected
    assert id(later) in collected
