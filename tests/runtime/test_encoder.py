import numpy as np
import pytest

from sortgate.runtime.encoder import Embeddings


@pytest.fixture
def memo():
    memo = Embeddings()
    memo.vectors[Embeddings.key("first", [1, 2])] = np.arange(3, dtype=np.float32)
    memo.vectors[Embeddings.key("second", [1, 2])] = np.ones(5, np.float32)
    return memo


def test_memo_of_two_encoders_comes_back_from_a_file_that_only_its_owner_reads(memo, tmp_path):
    memo.save(tmp_path / "memo")
    loaded = Embeddings.load(tmp_path / "memo")
    assert len(loaded) == 2
    assert all(np.array_equal(loaded.vectors[key], vector) for key, vector in memo.vectors.items())
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-30], lambda data: b"not a memo"])
def test_missing_or_damaged_file_gives_an_empty_memo(memo, tmp_path, damage):
    path = tmp_path / "memo"
    assert len(Embeddings.load(path)) == 0
    memo.save(path)
    path.write_bytes(damage(path.read_bytes()))
    assert len(Embeddings.load(path)) == 0
