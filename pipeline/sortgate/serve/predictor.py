"""The threads in which async handlers run a gate."""

from collections.abc import Sequence

from anyio import CapacityLimiter, to_thread

from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate, chunks
from sortgate.runtime.records import Document
from sortgate.serve.lanes import LANES, lane_for


class Predictor:
    def __init__(self) -> None:
        self._threads = {lane: CapacityLimiter(lane.threads) for lane in LANES}

    def threads_for(self, documents: Sequence[Document]) -> CapacityLimiter:
        return self._threads[lane_for(sum(len(d.text) + len(d.title) for d in documents))]

    async def predict(self, gate: Gate, documents: Sequence[Document]) -> list[Decision]:
        """As `gate.predict`, a chunk at a time: requests take turns, and a cancelled one stops."""
        threads = self.threads_for(documents)
        decisions: list[Decision] = []
        for chunk in chunks(documents):
            decisions += await to_thread.run_sync(gate.predict, chunk, limiter=threads)
        return decisions
