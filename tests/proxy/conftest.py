import shutil

import pytest

from proxies import CUES, FILLER, Running, chat, tickets
from sortgate.data.fetch import digest


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The pin of a small random encoder, which needs no download."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    from toy import foreign

    folder = tmp_path_factory.mktemp("encoder")
    words = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, *(cue for cues in CUES.values() for cue in cues)]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    foreign("bert", len(words)).save_pretrained(folder)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, mask_token="[MASK]", unk_token="[UNK]"
    ).save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SORTGATE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield {"path": str(folder), "sha256": digest(folder)}


@pytest.fixture(scope="session", autouse=True)
def _patient():
    """On a busy machine, the proxy would relay calls that a test expects it to answer."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("app", "task"):
            patch.setattr(f"sortgate.proxy.{module}.PATIENCE_SECONDS", 60)
        yield


@pytest.fixture
def proxy(tmp_path):
    with Running(tmp_path / "proxy") as running:
        yield running


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory, encoder):
    """It has one task in plain text, whose gate answers."""
    with Running(tmp_path_factory.mktemp("trained")) as running:
        running.sources(map(chat, tickets(120, 0)))
        [task] = running.await_answers(120)
        running.train(task.name, encoder)
        assert "gate" in running.sources(map(chat, tickets(110, 1)))
    return running.folder


@pytest.fixture
def copied(trained_folder, tmp_path):
    return shutil.copytree(trained_folder, tmp_path / "trained")


@pytest.fixture
def trained(copied):
    with Running(copied) as running:
        yield running
