"""Make a task's tokenizer once: copy a pinned encoder's, or train a SentencePiece unigram model."""

import io
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from sortgate.errors import SortgateError
from sortgate.runtime.files import read_json, write_json
from sortgate.train.settings import TokenizerSettings

_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_NO_TOKENIZER = (
    "The pinned encoder has no tokenizer that can read text. Save its tokenizer into the same folder, with "
    "`tokenizer.save_pretrained`, and run `sortgate pin`. For the Hub, name its files in encoder.pin.files."
)


def copy_tokenizer(encoder: Path, folder: Path) -> None:
    if not copy_bert_tokenizer(encoder, folder):
        _convert_tokenizer(encoder, folder)


def copy_bert_tokenizer(encoder: Path, folder: Path) -> bool:
    """Copy a BERT's tokenizer.json without transformers. Return False if the encoder has no such file."""
    try:
        if read_json(encoder / "config.json")["model_type"] != "bert":
            return False
        tokenizer = Tokenizer.from_file(str(encoder / "tokenizer.json"))
        config = read_json(encoder / "tokenizer_config.json")
        tokens = [config.get("mask_token") or "[MASK]", config.get("unk_token") or "[UNK]"]
        mask, unknown = (tokenizer.token_to_id(t["content"] if isinstance(t, dict) else t) for t in tokens)
    except Exception:  # `tokenizers` raises no narrower one. Transformers will say what is wrong.
        return False
    if tokenizer.get_vocab_size() <= len(tokenizer.get_added_tokens_decoder()) + 1:
        return False
    _save(tokenizer, folder, mask=mask, unknown=unknown)
    return True


def _convert_tokenizer(encoder: Path, folder: Path) -> None:
    from transformers import AutoTokenizer  # Slow to import, and only needed here.

    try:
        pretrained = AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
        tokenizer = pretrained.backend_tokenizer
    except Exception as error:  # `tokenizers` raises no narrower one.
        raise SortgateError(f"{_NO_TOKENIZER}\nLoading it failed with: {error}") from error
    # Without the files, transformers makes one up, of the special tokens and at most a mark for a space.
    if len(tokenizer.get_vocab(with_added_tokens=False).keys() - pretrained.all_special_tokens) <= 1:
        raise SortgateError(_NO_TOKENIZER)
    _save(tokenizer, folder, mask=pretrained.mask_token_id, unknown=pretrained.unk_token_id)


def train_tokenizer(texts: Iterable[str], settings: TokenizerSettings, folder: Path) -> None:
    """Train with SentencePiece, which is deterministic, and save for `tokenizers`, which serving uses."""
    import sentencepiece  # Here, since a pinned encoder needs no such extra.

    digits = [normalizers.Replace(Regex(r"\d"), "0")] if settings.fold_digits else []
    normaliser = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase(), *digits])
    splitter = pre_tokenizers.BertPreTokenizer()
    lines = (
        " ".join(word for word, _ in splitter.pre_tokenize_str(normaliser.normalize_str(line)))
        for text in texts
        for line in text.splitlines()
    )
    trained = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines,
            model_writer=trained,
            vocab_size=settings.vocabulary_size - len(_SPECIAL),
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            max_sentence_length=2**30,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise SortgateError(
            f"The tokenizer cannot be trained; try a larger vocabulary_size. {error}"
        ) from error
    model = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    pieces = [
        (model.id_to_piece(i), model.get_score(i)) for i in range(len(model)) if not model.is_unknown(i)
    ]

    ids = {token: i for i, token in enumerate(_SPECIAL)}
    tokenizer = Tokenizer(models.Unigram([(token, 0.0) for token in _SPECIAL] + pieces, ids["[UNK]"]))
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.normalizer = normaliser
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([splitter, pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    tokenizer.decoder = decoders.Metaspace()
    _save(tokenizer, folder, mask=ids["[MASK]"], unknown=ids["[UNK]"])


def _save(tokenizer: Tokenizer, folder: Path, *, mask: int | None, unknown: int | None) -> None:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    write_json(folder / "special_ids.json", {"mask": mask, "unknown": unknown})
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
