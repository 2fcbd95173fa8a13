import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sortgate.runtime.index import Index

HASHES = st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 9) | st.integers(2**64 - 9, 2**64 - 1))


@settings(derandomize=True, deadline=None, database=None)
@given(HASHES, HASHES)
def test_index_finds_what_a_dictionary_finds(stored, others):
    table, wanted = sorted(set(stored)), stored + others
    places = {value: place for place, value in enumerate(table)}
    found = Index(np.array(table, np.uint64)).find(np.array(wanted, np.uint64))
    assert found.tolist() == [places.get(value, len(table)) for value in wanted]
