import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from sortgate.web.admission import Outline


@given(st.lists(st.text('\\",[{aé\n'), min_size=1), st.integers(1, 9), st.booleans())
def test_outline_counts_values_whatever_strings_hold_and_wherever_pieces_end(texts, step, ascii):
    body, outline = json.dumps({"texts": texts}, ensure_ascii=ascii).encode(), Outline()
    for start in range(0, len(body), step):
        outline.check(body[start : start + step])
    assert outline.marks == len(texts) + 1


def test_values_are_counted_in_utf_16_too():
    with pytest.raises(HTTPException, match="JSON values"):
        Outline().check(json.dumps(['"', *[{}] * 60_000]).encode("utf-16"))
