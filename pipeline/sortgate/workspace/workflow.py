"""The GitHub Actions workflow that checks a workspace's pull requests."""

import json
from importlib import metadata, resources

from sortgate.storage.remote import without_login

PATH = ".github/workflows/sortgate.yaml"


def render() -> str:
    template = resources.files(__package__).joinpath("workflow.yaml").read_text("utf-8")
    return template.replace("INSTALLED_FROM", _installed_from().replace("'", "''"))


def _installed_from() -> str:
    """The commit that pip installed, if another machine could fetch it. See PEP 610."""
    origin = json.loads(metadata.distribution("sortgate").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not origin["url"].startswith("https://"):
        return ""
    return f"{origin['vcs_info']['vcs']}+{without_login(origin['url'])}@{origin['vcs_info']['commit_id']}"
