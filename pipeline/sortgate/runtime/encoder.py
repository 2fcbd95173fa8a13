"""Turn text into token ids, and run the encoder's ONNX graph on them.

Only sequences of equal length share a batch. So there is no padding and no attention mask, and a sequence's
scores do not depend on the others.
"""

import hashlib
import json
import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from sortgate.errors import SortgateError
from sortgate.runtime.files import read_arrays, sha256_file


class FrozenTokenizer:
    """Turns text into ids and never pads or truncates: callers slice the ids themselves.

    The file is parsed on first use, unless `loaded` is called before.
    """

    def __init__(self, path: Path) -> None:
        self._content = path.read_bytes()
        self.sha256 = hashlib.sha256(self._content).hexdigest()

    def loaded(self) -> Self:
        _ = self._around
        return self

    @cached_property
    def backend(self) -> Tokenizer:
        backend = Tokenizer.from_buffer(self._content)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text is text.
        return backend

    @property
    def opening(self) -> list[int]:
        return self._around[0]

    @property
    def closing(self) -> list[int]:
        return self._around[1]

    @cached_property
    def _around(self) -> tuple[list[int], list[int]]:
        probe = self.backend.encode("a")
        text = [i for i, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: text[0]], probe.ids[text[-1] + 1 :]

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def check(self, sha256: str | None, artefact: str) -> None:
        """Refuse an artefact that was made with another tokenizer."""
        if sha256 != self.sha256:
            raise SortgateError(
                f"{artefact} was made with tokenizer {str(sha256)[:12]}, not {self.sha256[:12]}. "
                "Run `dvc repro` to rebuild it."
            )


Inputs = Mapping[str, Sequence[int]]
"""One sequence: `input_ids`, and whatever else the graph takes per token."""
Outputs = dict[str, NDArray[np.float32]]

EMBEDDING = "text_embedding"
"""The output of a graph that embeds: a sequence's mean hidden state, at length one."""

_KEY_BYTES = 16
_BATCH_TOKENS = 512  # Few enough that the activations stay in the processor's cache.
_SLOWER_FUSED = ["SkipLayerNormFusion"]  # On a CPU, its kernel takes four times as long as its two parts.

# ONNX Runtime reads this once, as it loads, whichever library loads it. So it is set on importing sortgate.
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
os.environ.setdefault(_NO_TELEMETRY, "1")


class Embeddings:
    """A memo of what frozen encoders gave, so that a text is embedded once however many models read it.

    A key is a hash of the encoder's file and of the tokens. The file holds no text, but an embedding can be
    turned back into an approximation of its text, so it is written for its owner alone.
    """

    def __init__(self) -> None:
        self.vectors: dict[bytes, NDArray[np.float32]] = {}

    def __len__(self) -> int:
        return len(self.vectors)

    @staticmethod
    def key(encoder_sha256: str, ids: Sequence[int]) -> bytes:
        return hashlib.sha256(encoder_sha256.encode() + array("i", ids).tobytes()).digest()[:_KEY_BYTES]

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a saved memo. A missing or damaged file gives an empty one."""
        memo = cls()
        try:
            arrays = read_arrays(path)
            vectors = np.split(arrays["values"], arrays["ends"])[:-1]
            memo.vectors = dict(zip(map(bytes, arrays["keys"]), vectors, strict=True))
        except Exception:  # The readers of zip files and of arrays have many errors of their own.
            return cls()
        return memo

    def save(self, path: Path) -> None:
        """Replace the file in one step."""
        vectors = self.vectors.copy()  # Another thread may be adding to it.
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                np.savez(
                    file,
                    keys=np.frombuffer(b"".join(vectors), np.uint8).reshape(-1, _KEY_BYTES),
                    ends=np.cumsum([len(vector) for vector in vectors.values()], dtype=np.int64),
                    values=np.concatenate([np.empty(0, np.float32), *vectors.values()]),
                )
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)


class Graph:
    """An ONNX file, which is loaded on first use unless `loaded` is called before."""

    def __init__(
        self, path: Path, labels: Any = None, sha256: str | None = None, memo: Embeddings | None = None
    ) -> None:
        """Loading fails if the file has other labels or another hash than those that are given."""
        self._path, self._labels, self._sha256, self._memo = path, labels, sha256, memo
        if memo is not None and sha256 is None:
            self._sha256 = sha256_file(path)

    @property
    def labels(self) -> Any:
        return self._labels or _labels_of(self._session)

    def loaded(self) -> Self:
        _ = self._session
        return self

    @cached_property
    def _session(self) -> Any:
        import onnxruntime  # Here, so that the decision logic can be imported without it.

        if os.environ.get(_NO_TELEMETRY) == "1":  # In case it was loaded before sortgate.
            onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Or idle threads burn a core.
        # Planned buffers save no time here, and on a long window they keep attention scores for every layer.
        options.enable_mem_reuse = options.enable_mem_pattern = False
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            options.intra_op_num_threads = int(threads)
        try:
            if self._sha256 and sha256_file(self._path) != self._sha256:
                raise ValueError("it has changed since the bundle was opened")
            session = onnxruntime.InferenceSession(
                str(self._path), options, ["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSED
            )
            labels = _labels_of(session)
        except Exception as error:  # onnxruntime raises bare Exception subclasses.
            raise SortgateError(f"{self._path} cannot be opened: {error!r}") from error
        if labels and self._labels:  # A frozen encoder has none.
            check_labels(self._path, labels, self._labels)
        return session

    def run(self, sequences: Sequence[Inputs]) -> list[Outputs]:
        if not sequences:
            return []
        inputs = [node.name for node in self._session.get_inputs()]
        outputs = [node.name for node in self._session.get_outputs()]
        by_length = defaultdict(list)
        for position, sequence in enumerate(sequences):
            by_length[len(sequence["input_ids"])].append(position)
        results: list[Outputs] = [{} for _ in sequences]
        for length, positions in by_length.items():
            size = max(_BATCH_TOKENS // length, 1)
            for batch in (positions[start : start + size] for start in range(0, len(positions), size)):
                feed = {name: np.array([sequences[i][name] for i in batch], np.int64) for name in inputs}
                for position, *values in zip(batch, *self._session.run(None, feed), strict=True):
                    results[position] = dict(zip(outputs, values, strict=True))
        return results

    def embed(self, sequences: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """Return each sequence's embedding. With a memo, only those that it lacks are computed."""
        if self._memo is None:
            return np.array([output[EMBEDDING] for output in self.run([{"input_ids": s} for s in sequences])])
        known, keys = self._memo.vectors, [self._memo.key(str(self._sha256), ids) for ids in sequences]
        new = {key: {"input_ids": ids} for key, ids in zip(keys, sequences, strict=True) if key not in known}
        for key, output in zip(new, self.run(list(new.values())), strict=True):
            known[key] = output[EMBEDDING]
        return np.array([known[key] for key in keys])


def check_labels(file: Path, found: Any, wanted: Any) -> None:
    if json.dumps(found) != json.dumps(wanted):  # As text, since their order matters too.
        raise SortgateError(f"The labels of {file.name} do not match those in model.json.")


def _labels_of(session: Any) -> Any:
    return json.loads(session.get_modelmeta().custom_metadata_map.get("labels", "null"))
