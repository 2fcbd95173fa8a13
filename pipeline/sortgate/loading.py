"""From a bundle, here or published, to a gate."""

import os
import warnings

from sortgate.errors import SortgateError
from sortgate.export.publish import local_bundle
from sortgate.runtime.bundle import open_bundle
from sortgate.runtime.gate import Gate
from sortgate.runtime.origin import origin_of


def load(bundle: str | os.PathLike[str], *, fail_open: bool = False) -> Gate:
    """Verify a bundle and open it: a folder, or `LOCATION@REVISION` as `sortgate publish` prints it.

    One that is missing, damaged or inconsistent raises `SortgateError`. With `fail_open` it warns
    instead, and gives a gate that escalates every input.
    """
    try:
        folder = local_bundle(bundle)
        origin = origin_of(folder)
        return Gate(open_bundle(folder), origin=origin)
    except SortgateError as error:
        if not fail_open:
            raise
        warnings.warn(f"Every input will escalate. {error}", RuntimeWarning, stacklevel=2)
        return Gate(None, str(error))
