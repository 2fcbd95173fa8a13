"""The checks that docx and xlsx share, made before anything is unpacked."""

import zipfile
from typing import BinaryIO

from sortgate.inputs.failures import InputError

# Office wraps an encrypted file in the container of its older formats, in place of a zip archive.
COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def check_package(stream: BinaryIO, name: str, max_unpacked_bytes: int) -> None:
    if stream.read(len(COMPOUND_FILE_SIGNATURE)) == COMPOUND_FILE_SIGNATURE:
        raise InputError(
            f"{name} has a password, or is a renamed .doc or .xls file. Save it again with no password.",
            "encrypted",
        )
    with zipfile.ZipFile(stream) as package:  # zipfile never unpacks more than a member declares.
        if sum(member.file_size for member in package.infolist()) > max_unpacked_bytes:
            raise InputError(
                f"{name} unpacks to more than {max_unpacked_bytes:,} bytes. Split it.", "oversized"
            )
    stream.seek(0)
