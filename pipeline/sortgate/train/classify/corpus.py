"""Documents as windows with word boundaries, for the masked objectives."""

from collections.abc import Sequence

from sortgate.runtime.classify.inputs import masked, window_starts
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.text import Document, normalise
from sortgate.train.classify.settings import ClassifierInputSettings
from sortgate.train.masking import NO_WORD, Tokens


def tokenise(
    texts: Sequence[str], tokenizer: FrozenTokenizer, settings: ClassifierInputSettings
) -> list[Tokens]:
    width = settings.window_tokens - len(tokenizer.opening + tokenizer.closing)
    before, after = [NO_WORD] * len(tokenizer.opening), [NO_WORD] * len(tokenizer.closing)
    windows = []
    for text in texts:
        encoding = tokenizer.backend.encode(
            masked(Document(normalise(text)), settings.mask).text, add_special_tokens=False
        )
        ids, words = encoding.ids, [NO_WORD if word is None else word for word in encoding.word_ids]
        for start in window_starts(len(ids), width, settings.overlap_tokens, settings.max_windows):
            part = slice(start, start + width)
            windows.append(
                Tokens(tokenizer.opening + ids[part] + tokenizer.closing, before + words[part] + after)
            )
    return windows
