"""The `sweep` section of a task."""

from sortgate.settings import OpenShare, Settings


class SweepSettings(Settings):
    risk_budget: OpenShare = 0.02
    """The certified bound on the share of accepted answers that are wrong."""
    sublabel_risk_budget: OpenShare = 0.05
    """The same for accepted subclasses, where type and subclass must both be right."""
