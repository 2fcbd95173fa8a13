"""What a person may do to the gate: approve, stop, roll back, or put in one that labels certified."""

from dataclasses import asdict

from sortgate.errors import SortgateError
from sortgate.live import shelf
from sortgate.live.home import Home
from sortgate.live.log import versions
from sortgate.live.log.database import Log
from sortgate.live.log.versions import SERVED, Service, State, Version
from sortgate.runtime.bundle import MANIFEST, model_digest, read_certificate, read_schema, verify

SNAPSHOT_SOURCE = "log"


def approve(home: Home, log: Log, number: int | None = None) -> Version:
    with log.write() as connection:
        service = versions.read_service(connection, home.question)
        if not (version := service.find(State.WAITING)) or number not in (None, version.number):
            raise SortgateError("No such version is waiting for approval. `sortgate status` says what is.")
        _require_same_question(service, version)
        versions.put_in_service(connection, service, version, "Approved.")
    return version


def stop(home: Home, log: Log) -> Version:
    with log.write() as connection:
        if not (version := versions.read_service(connection, home.question).find(State.SERVING)):
            raise SortgateError("No version is in service, so everything goes to the teacher already.")
        versions.move(connection, version, State.STOPPED, "Stopped by a person.")
    return version


def previous(service: Service) -> Version | None:
    """The latest that served before the one in service; or, if none is, the one that was stopped."""
    current = service.find(State.SERVING)
    earlier = [
        v for v in service.versions if v.state in SERVED and (not current or v.number < current.number)
    ]
    return earlier[-1] if earlier else None


def check_return(service: Service, version: Version) -> None:
    if version.state not in SERVED:
        raise SortgateError(f"Version {version.number} has never been in service, so it cannot return to it.")
    if (alarm := service.last_alarm) and version.number <= alarm.number:
        raise SortgateError(
            f"Version {version.number} was certified before the last alarm, on other traffic. "
            "Run `sortgate learn` for a new one."
        )
    _require_same_question(service, version)


def roll_back(home: Home, log: Log, number: int | None = None) -> Version:
    """No trial is given back: the version returns under the certificate that it had."""
    with log.write() as connection:
        service = versions.read_service(connection, home.question)
        if not (version := previous(service) if number is None else service.version(number)):
            raise SortgateError("No earlier version has served. `sortgate stop` sends all to the teacher.")
        if version.state == State.SERVING:
            raise SortgateError(f"Version {version.number} is in service already.")
        check_return(service, version)
        versions.put_in_service(connection, service, version, "Rolled back to.")
    return version


def adopt(home: Home, log: Log, *, replace: bool) -> Version | None:
    """Put the pipeline's bundle into service, if people's labels certified it.

    Without `replace`, only if no version has ever served, and the model did not learn from the log.
    """
    bundle = home.pipeline_bundle
    with log.read() as connection:
        served = versions.read_service(connection, home.question).find(*SERVED)
    if (served and not replace) or not (bundle / MANIFEST).is_file():
        return None
    sources, certificate = verify(bundle)["provenance"].get("sources", {}), read_certificate(bundle)
    if certificate.trial or certificate.answer.failure or (SNAPSHOT_SOURCE in sources and not replace):
        return None
    if read_schema(bundle).kind != home.classes.kind:
        raise SortgateError(f"{bundle} is not for a {home.classes.kind} task, as classes.yaml is.")
    model, location = model_digest(bundle), shelf.shelve(home, bundle)
    with log.write() as connection:
        service = versions.read_service(connection, home.question)
        gate = service.gate
        is_same = gate and gate.model == model and (not gate.by_people or gate.claims == certificate)
        if (service.find(*SERVED) and not replace) or is_same:
            return None
        version = Version(
            number=service.next_number,
            state=State.WAITING,
            question=home.question,
            model=model,
            location=location,
            certificate=asdict(certificate),
        )
        versions.create(connection, version, "People's labels certified it.")
        versions.put_in_service(connection, service, version, "It needs no trial.")
    return version


def _require_same_question(service: Service, version: Version) -> None:
    if not version.by_people and version.question != service.question:
        raise SortgateError(
            f"Version {version.number} was certified against another teacher, prompt or list of classes."
        )
