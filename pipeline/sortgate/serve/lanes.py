"""Requests are sorted by size into lanes that share nothing, so a small one never waits behind a large."""

from dataclasses import dataclass

from sortgate.serve.schema import MAX_BODY_BYTES

LEAST_BYTES = 32_000
"""What the shortest body counts as, since a connection and its tasks take memory too."""


@dataclass(frozen=True, kw_only=True)
class Lane:
    max_size: int
    """Of one request: bytes while it waits, and characters when it is computed."""
    room_bytes: int
    """For all its requests together, from their headers to the end of their answers."""
    threads: int


# Parsed, a body takes up to five times its size. onnxruntime spreads one batch over every core, so more
# threads would add little but memory.
LANES = (
    Lane(max_size=64_000, room_bytes=16_000_000, threads=4),
    Lane(max_size=1_000_000, room_bytes=16_000_000, threads=2),
    Lane(max_size=MAX_BODY_BYTES, room_bytes=2 * MAX_BODY_BYTES, threads=1),
)


def lane_for(size: int) -> Lane:
    return next((lane for lane in LANES if size <= lane.max_size), LANES[-1])
