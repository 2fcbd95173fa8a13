"""The `graph` section of a task."""

from sortgate.settings import Settings, Share

PARITY_TOLERANCE = 1e-4
"""How far the ONNX graph may be from the checkpoint. It is a promise, and so no param."""


class GraphSettings(Settings):
    try_int8: bool = True
    """Ship 8-bit weights if validation shows that they agree with fp32."""
    min_agreement: Share = 0.99
    """The share of validation rows on which the two must give the same answer."""
    max_accuracy_drop: Share = 0.005
