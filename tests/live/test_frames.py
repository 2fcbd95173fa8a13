"""Tables of pandas and Arrow, given to a router."""

import asyncio

import pandas as pd
import pyarrow as pa
import pytest

from lives import logged, make_task, truth
from sortgate import Router

FRAME = pd.DataFrame({"subject": ["Hi", None, None], "body": ["an invoice", None, "a note"]}, index=[5, 3, 8])


@pytest.fixture
def router(tmp_path):
    with Router(make_task(tmp_path), teacher=truth) as router:
        yield router


async def in_a_notebook(router, frame):
    return router.route_table(frame).answers


@pytest.mark.parametrize(
    "route",
    [
        Router.route,
        lambda router, frame: asyncio.run(router.aroute(frame)),
        lambda router, frame: asyncio.run(in_a_notebook(router, frame)),
    ],
)
def test_dataframe_is_answered_on_its_index(router, route):
    answered = route(router, FRAME)
    assert answered["label"].to_dict() == {5: "invoice", 3: "unknown", 8: "letter"}
    assert (answered.loc[3, "reasons"], answered["version"].isna().all()) == ("empty", True)
    assert {(row.title, row.text) for row in logged(router.task) if row.text} == {
        ("Hi", "an invoice"),
        ("", "a note"),
    }


def test_arrow_table_is_answered_from_the_named_column(router):
    answered = router.route(pa.table({"text": ["a note"], "said": ["an invoice"]}), text_column="said")
    assert answered.select(["label", "request_id"]).to_pylist() == [{"label": "invoice", "request_id": 1}]


def test_cell_that_is_no_text_is_refused_before_any_call(router):
    with pytest.raises(TypeError, match="Input 5000 holds int"):
        router.route(pd.DataFrame({"text": [*["a note"] * 5000, 7]}))
    assert not logged(router.task)
