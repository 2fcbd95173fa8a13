from itertools import chain, islice

import numpy as np
import pytest

from sortgate.data import rows
from sortgate.data.rows import TrainingText, write_shards
from sortgate.train import batches
from sortgate.train.batches import Tokens, batches_by_length, streamed
from sortgate.train.settings import LoopSettings

LENGTHS = list(range(1, 1004))


def lengths_of_batches(**settings):
    examples = [Tokens(range(length), ()) for length in LENGTHS]
    made = batches_by_length(examples, LoopSettings(**settings), np.random.default_rng(0))
    return [[len(example.ids) for example in batch] for batch in made]


@pytest.mark.parametrize("size", [{"batch_size": 8}, {"batch_tokens": 4000}], ids=str)
def test_batches_hold_every_example_once_with_little_padding_and_in_no_order_of_length(size):
    made = lengths_of_batches(**size)
    assert sorted(chain(*made)) == LENGTHS
    assert sum(max(batch) * len(batch) for batch in made) < 1.1 * sum(LENGTHS)
    assert abs(np.corrcoef(range(len(made)), list(map(max, made)))[0, 1]) < 0.3
    assert made == lengths_of_batches(**size)


@pytest.mark.parametrize("limit", [600, 4000])
def test_token_limit_counts_padding_and_only_a_lone_sequence_passes_it(limit):
    made = lengths_of_batches(batch_tokens=limit)
    assert all(max(batch) * len(batch) <= limit or len(batch) == 1 for batch in made)
    assert np.mean(list(map(sum, made))) > 0.7 * limit


@pytest.fixture
def feed(tmp_path, monkeypatch):
    """A thousand numbers in several shards, pools and blocks, and the texts that have been tokenised."""
    for module, name, value in (
        (rows, "_GROUP_CHARACTERS", 150),
        (rows, "_SHARD_GROUPS", 4),
        (rows, "_POOL_BYTES", 2000),
        (batches, "_BLOCK_TEXTS", 100),
    ):
        monkeypatch.setattr(module, name, value)
    write_shards(tmp_path, map(str, range(1000)))
    assert len(list(tmp_path.rglob("*.parquet"))) > 3
    tokenised = []

    def tokenise(texts):
        tokenised.extend(texts)
        return [Tokens([int(number)], ()) for number in texts]

    return streamed(TrainingText(tmp_path), tokenise, LoopSettings(batch_size=10, epochs=2)), tokenised


def test_each_pass_of_a_stream_reads_every_text_once_in_an_order_of_its_own(feed):
    numbers = list(islice((tokens.ids[0] for batch, _ in feed[0].read() for tokens in batch), 2000))
    assert sorted(numbers[:1000]) == sorted(numbers[1000:]) == list(range(1000))
    assert numbers[:1000] != numbers[1000:]
    assert feed[0].epochs == pytest.approx([100, 100], rel=0.15)


def test_stream_goes_on_from_any_position_and_tokenises_one_block_at_a_time(feed):
    feed, tokenised = feed
    whole = list(islice(feed.read(), 150))
    for done in range(0, 140, 7):
        tokenised.clear()
        rest = feed.read(whole[done][1])
        assert next(rest) == whole[done + 1]
        assert len(tokenised) <= 200
        assert list(islice(rest, 8)) == whole[done + 2 : done + 10]
