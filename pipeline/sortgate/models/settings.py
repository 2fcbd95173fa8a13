"""The `encoder` and `tokenizer` sections of a task."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from sortgate.data.pins import Pin
from sortgate.settings import Settings


class EncoderSettings(Settings):
    pin: Pin | None = None
    """A Hugging Face encoder, on the Hub or in a folder. Null builds a BERT from scratch."""
    layers: PositiveInt | None = None
    """The depth of a new encoder, or how many of a pinned one's first layers to keep."""
    width: Annotated[int, Field(gt=0, multiple_of=32)] | None = None
    """The hidden size of a new encoder. Its heads and feed-forward size follow from it."""

    @model_validator(mode="after")
    def _is_pinned_or_sized(self) -> Self:
        if self.pin and self.width:
            raise ValueError("a pinned encoder has its own width")
        if not self.pin and not (self.layers and self.width):
            raise ValueError("give a pin, or the layers and width of an encoder to train from scratch")
        return self


class TokenizerSettings(Settings):
    """For an encoder trained from scratch. A pinned encoder brings its own tokenizer."""

    vocabulary_size: Annotated[int, Field(ge=64)] = 8000
    """An upper bound: a small corpus yields fewer pieces."""
    fold_digits: bool = False
    """Read every digit as 0, so that numbers differ only in their length."""
