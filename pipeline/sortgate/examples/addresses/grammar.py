"""Expand the weighted rules of `grammar.yaml`."""

import re
from collections.abc import Mapping, Sequence
from random import Random

from sortgate.examples.addresses.vocabulary import read_yaml

_RULE = re.compile(r"\{(\w+)\}")
_WEIGHTED = re.compile(r"(?:(\d+)\*)?(.*)")


class Grammar:
    def __init__(self, pools: Mapping[str, Sequence[str]], rng: Random) -> None:
        self.pools = dict(pools)
        """Rules whose values are data, and so are never expanded further."""
        self._rng = rng
        self._rules = {name: self._alternatives(rule) for name, rule in read_yaml("grammar.yaml").items()}

    def expand(self, name: str) -> str:
        if name in self.pools:
            return self._rng.choice(self.pools[name])
        return _RULE.sub(lambda inner: self.expand(inner[1]), self._rng.choice(self._rules[name]))

    def _alternatives(self, rule: str) -> list[str]:
        """Each as often as its weight, but none that needs an empty pool."""
        alternatives = []
        for weight, form in (_WEIGHTED.findall(part.strip())[0] for part in rule.split("|")):
            if all(self.pools.get(name, True) for name in _RULE.findall(form)):
                alternatives += [form] * int(weight or 1)
        return alternatives
