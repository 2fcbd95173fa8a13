"""Look at a bundle: `inspect` and `evaluate`."""

import json
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sortgate.cli.common import BundleArgument, EncodingOption, JsonOption, column_option, printable, warn
from sortgate.errors import SortgateError, needs, plural
from sortgate.runtime.bundle import CERTIFICATE, MANIFEST, label_tree, model_files, open_bundle
from sortgate.runtime.certificate import Certificate, percent
from sortgate.runtime.files import read_json, sha256_file
from sortgate.storage import local_bundle

if TYPE_CHECKING:
    from sortgate.certify.evaluate import FreshEvaluation, Retest

_VERDICTS = {"too_few_rows": "TOO FEW ROWS TO TELL", "not_random": "NO RANDOM SAMPLE"}
EXIT_CODES = {"holds": 0, "violated": 3, "too_few_rows": 4, "not_random": 4, "not_certified": 4}


def inspect(location: BundleArgument, as_json: JsonOption = False) -> None:
    """Verify a bundle's hashes, and show its labels, certificate and provenance."""
    bundle = local_bundle(location)
    open_bundle(bundle)
    facts = _facts(bundle)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    width = min(shutil.get_terminal_size().columns, 110)
    wrapper = textwrap.TextWrapper(width, "  ", "    ", break_long_words=False, break_on_hyphens=False)
    print(f"{bundle}: a {facts['kind']} bundle, format {facts['format_version']}\nsha256 {facts['sha256']}")
    for heading, lines in _sections(facts).items():
        print(f"\n{heading}")
        for line in lines:
            print(wrapper.fill(printable(line)))


def _facts(bundle: Path) -> dict[str, Any]:
    manifest, spec = read_json(bundle / MANIFEST), read_json(model_files(bundle).spec)
    return {
        "kind": spec["kind"],
        "format_version": manifest["format_version"],
        "sha256": sha256_file(bundle / MANIFEST),
        "labels": label_tree(spec),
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
    claims = certificate.describe()
    if not certificate.answer.failure:
        claims.append(certificate.scope)
    return {
        "Certificate": claims,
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
    counted = f"{name} ({label['examples']:,})"
    return f"{counted}: {below}" if below else counted


def _flatten(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, start=1):
            yield from _flatten(item, (*path, str(key)))
    elif value is not None:
        yield f"{'.'.join(path)}: {value if isinstance(value, str) else json.dumps(value)}"


def evaluate(
    location: BundleArgument,
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="A labelled table, or a folder of type/subclass/file.")
    ],
    new: Annotated[
        Path | None,
        typer.Option("--recertify", metavar="NEW", help="Write a new bundle, certified on this data."),
    ] = None,
    as_json: JsonOption = False,
    text_column: Annotated[str | None, column_option("The text.")] = None,
    label_column: Annotated[str | None, column_option("The type.")] = None,
    sublabel_column: Annotated[str | None, column_option("The subclass within the type.")] = None,
    spans_column: Annotated[str | None, column_option("The labelled spans, for a tagger.")] = None,
    title_column: Annotated[str | None, column_option("The title, if the model reads one.")] = None,
    group_column: Annotated[str | None, column_option("Rows that share a value count as one.")] = None,
    encoding: EncodingOption = None,
) -> None:
    """Test the certificate on fresh labelled data. Exit code: 0 holds, 3 violated, 4 cannot tell."""
    with needs("evaluate", "sortgate evaluate"):
        from sortgate.certify.evaluate import evaluate, recertify
        from sortgate.data.labels import refuse_joined
        from sortgate.inputs.deciding import labelled_records

    bundle = local_bundle(location)
    if new and new.exists():
        raise SortgateError(f"{new} already exists. Give --recertify a new folder.")
    if new and bundle.resolve() in new.resolve().parents:
        raise SortgateError(f"{new} lies inside the bundle. Give --recertify a folder beside it.")
    given = {"text": text_column, "title": title_column, "group": group_column}
    given |= {"label": label_column, "sublabel": sublabel_column, "spans": spans_column}

    evaluation = evaluate(bundle, labelled_records(bundle, data, given, encoding))
    known = label_tree(read_json(model_files(bundle).spec))
    refuse_joined(((r.id, r.label) for r in evaluation.fresh.rows if r.label and r.label not in known), known)
    result, exit_code = evaluation.to_dict(), EXIT_CODES[evaluation.verdict]
    lines = list(_describe(evaluation))
    for warning in evaluation.warnings:
        warn(warning)
    if new:
        certificate = recertify(evaluation, new)
        result["recertified"] = {"bundle": str(new), "certificate": asdict(certificate)}
        lines += ["", f"Wrote {new}, with a certificate of its own:"]
        lines += (f"  {line}" for line in certificate.describe())
        exit_code = EXIT_CODES["not_certified" if certificate.thresholds.answer is None else "holds"]
    print(json.dumps(result, indent=2) if as_json else "\n".join(lines))
    raise typer.Exit(exit_code)


def _describe(evaluation: "FreshEvaluation") -> Iterator[str]:
    fresh, figures = evaluation.fresh, evaluation.to_dict()
    yield f"Scored {len(evaluation.outcomes):,} of {plural(fresh.read, 'row')}, one of each group."
    yield from (f"  Left out, {reason}: {count:,}" for reason, count in fresh.left_out.items())
    if evaluation.outcomes:
        yield f"Accuracy {figures['accuracy']:.1%}, accepted {figures['coverage']:.1%}."
    yield from (
        f"  {printable(name)}: {share:.1%} right" for name, share in figures.get("fields", {}).items()
    )
    for test, things in ((evaluation.answer, "answers"), (evaluation.sublabel, "subclasses")):
        if test:
            yield ""
            yield from _describe_retest(test, things)


def _describe_retest(test: "Retest", things: str) -> Iterator[str]:
    if test.verdict == "not_certified":
        yield "The bundle has no certificate, so it accepts nothing. Try --recertify with more rows."
        return
    verdict = _VERDICTS.get(test.verdict, test.verdict.upper())
    yield f"{verdict}: the claim that at most {percent(test.risk_budget)} of accepted {things} are wrong."
    if test.accepted:
        yield (
            f"  {test.errors:,} wrong of {test.accepted:,} accepted ({test.risk:.1%}); "
            f"one-sided 95% bounds {test.risk_low:.1%} and {test.risk_high:.1%}."
        )
    else:
        yield "  None was accepted."
    if test.more_rows:
        more = plural(test.more_rows, "more distinct row")
        yield f"  About {more}, added to these, could show that it holds."
    elif test.verdict == "not_random":
        yield "  More such rows will not help. Label a random sample of all inputs, accepted ones too."
    elif test.verdict == "violated":
        yield "  Use --recertify for thresholds that fit this data, or train again with it."
    elif test.verdict == "too_few_rows" and test.accepted:
        yield "  At this rate, more rows would not show that it holds."
