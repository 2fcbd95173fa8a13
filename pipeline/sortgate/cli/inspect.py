"""`sortgate inspect`."""

import json
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sortgate.cli.common import BundleArgument, JsonOption, printable
from sortgate.export.publish import local_bundle
from sortgate.runtime.bundle import CERTIFICATE, MANIFEST, label_tree, model_files, open_bundle
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.files import read_json, sha256_file


def inspect(location: BundleArgument, as_json: JsonOption = False) -> None:
    """Verify a bundle's hashes, and show its labels, certificate and provenance."""
    bundle = local_bundle(location)
    open_bundle(bundle)
    facts = _facts(bundle)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    width = min(shutil.get_terminal_size().columns, 110)
    print(f"{bundle}: a {facts['kind']} bundle, format {facts['format_version']}\nsha256 {facts['sha256']}")
    for heading, lines in _sections(facts).items():
        print(f"\n{heading}")
        for line in map(printable, lines):
            print(
                textwrap.fill(
                    f"  {line}",
                    width,
                    subsequent_indent="    ",
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )


def _facts(bundle: Path) -> dict[str, Any]:
    manifest, spec = read_json(bundle / MANIFEST), read_json(model_files(bundle).spec)
    return {
        "kind": spec["kind"],
        "format_version": manifest["format_version"],
        "sha256": sha256_file(bundle / MANIFEST),
        "labels": {name: asdict(label) for name, label in label_tree(spec).items()},
        "inputs": spec["inputs"],
        "certificate": read_json(bundle / CERTIFICATE),
        "provenance": manifest["provenance"],
        "files": {
            name: {"bytes": (bundle / name).stat().st_size, "sha256": sha256}
            for name, sha256 in manifest["files"].items()
        },
    }


def _sections(facts: dict[str, Any]) -> dict[str, list[str]]:
    certificate = Certificate.from_json(facts["certificate"])
    return {
        "Certificate": certificate.describe() + [certificate.scope] * (not certificate.answer.failure),
        "Labels (examples in training)": [_label(name, label) for name, label in facts["labels"].items()],
        "Inputs": list(_flatten(facts["inputs"])),
        "Provenance": list(_flatten(facts["provenance"])),
        "Files (every hash verified)": [
            f"{name:<20} {file['bytes']:>13,} bytes  {file['sha256'][:12]}"
            for name, file in facts["files"].items()
        ],
    }


def _label(name: str, label: dict[str, Any]) -> str:
    below = ", ".join(f"{sublabel} ({count:,})" for sublabel, count in label["sublabels"].items())
    return f"{name} ({label['examples']:,}){below and ': '}{below}"


def _flatten(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, start=1):
            yield from _flatten(item, (*path, str(key)))
    elif value is not None:
        yield f"{'.'.join(path)}: {value if isinstance(value, str) else json.dumps(value)}"
