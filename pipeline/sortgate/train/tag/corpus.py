"""Strings as tokens with word boundaries, for the masked objectives."""

import sys
from bisect import bisect
from collections.abc import Sequence

from sortgate.errors import SortgateError
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.tag.inputs import Encoded, encode
from sortgate.train.masking import NO_WORD, Tokens
from sortgate.train.tag.settings import TaggerInputSettings


def tokenise(texts: Sequence[str], tokenizer: FrozenTokenizer, settings: TaggerInputSettings) -> list[Tokens]:
    return [Tokens(item.ids, word_ids(item)) for item in readable(texts, tokenizer, settings).values()]


def readable(
    texts: Sequence[str], tokenizer: FrozenTokenizer, settings: TaggerInputSettings
) -> dict[int, Encoded]:
    """By position, the texts that serving would read. It escalates the rest, so nothing trains on them."""
    encoded = encode(texts, tokenizer, settings.max_tokens)
    kept = {position: item for position, item in enumerate(encoded) if isinstance(item, Encoded)}
    limit = f"inputs.max_tokens ({settings.max_tokens})"
    if not kept:
        raise SortgateError(
            f"Every text is longer than {limit}. Raise it in params.yaml, or split the texts."
        )
    if long := encoded.count("oversized"):
        print(
            f"warning: {long} of {len(texts)} texts are longer than {limit}, and are left out.",
            file=sys.stderr,
        )
    return kept


def word_ids(item: Encoded) -> list[int]:
    return [bisect(item.firsts, i) - 1 if shape else NO_WORD for i, shape in enumerate(item.shape_ids)]
