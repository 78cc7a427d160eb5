"""Unpacks a gzip or zip file, and decrypts a PGP message. The content is never written to disk."""

import gzip
import io
import lzma
import re
import subprocess
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from positions_pipeline.errors import DeliveryError, SourceRefusedError
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import PGP_KEY_NAME
from positions_pipeline.sources.formats.file import DAMAGED, MIB, File

# The first bytes of each format that is not text.
GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
BROKEN = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError, zipfile.error)
# These unsupported formats are zip files too. Each is recognised by a file that it contains.
_UNSUPPORTED = {
    "xl/workbook.bin": "a binary workbook (xlsb)",
    "content.xml": "an OpenDocument file (ods)",
    "word/document.xml": "a Word document",
}
# A real table shrinks about tenfold. Only a small file may have shrunk more than this.
_MOST_SHRINKING, _SHARE_OF_A_SMALL_FILE = 100, 16
# Armour, or the packet that holds a session key: its tag, its length and its version.
_START = re.compile(
    rb"(\xef\xbb\xbf)?\s*-----BEGIN PGP MESSAGE|(\xa8\x03PGP)?(\x84.|\x85..|\xc1..?)[\x03\x06]",
    re.S,
)
_ADVICE = {
    "NEED_PASSPHRASE|pkdecrypt_failed": "Set `pgp_passphrase` to the key's passphrase.",
    "NO_SECKEY": "It is encrypted to another key than `pgp_key`. Ask which key was used.",
}


def unpack(file: File) -> File:
    """Returns the file inside a gzip or zip. Any other file, xlsx included, is left as it is."""
    try:
        if file.content.startswith(GZIP):
            file = replace(file, content=gunzipped(file))
        return replace(file, content=_only_file(file)) if file.content.startswith(ZIP) else file
    except BROKEN as error:
        raise damaged(file, error) from None


def most_unpacked(file: File) -> int:
    limit = file.feed.max_unpacked_bytes
    return min(limit, max(_MOST_SHRINKING * len(file.content), limit // _SHARE_OF_A_SMALL_FILE))


def require_unpackable(file: File, size: int) -> None:
    if size > most_unpacked(file):
        kind = f"a file that has shrunk over {_MOST_SHRINKING} times"
        raise file.past_its_share(kind, _SHARE_OF_A_SMALL_FILE, "If it is real,")


def gunzipped(file: File) -> bytes:
    size = 0
    with gzip.GzipFile(fileobj=io.BytesIO(file.content)) as stream:
        # It is measured first, so that a file past the limit takes no memory.
        while chunk := stream.read(MIB):
            size += len(chunk)
            require_unpackable(file, size)
        stream.rewind()
        unpacked = io.BytesIO()
        unpacked.writelines(iter(lambda: stream.read(MIB), b""))
    return unpacked.getvalue()


def open_zip(file: File) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(file.content))
    for member in _UNSUPPORTED.keys() & archive.namelist():
        problem = f"this is {_UNSUPPORTED[member]}, a format that is not supported. Ask for xlsx."
        raise file.refuse(problem)
    require_unpackable(file, sum(member.file_size for member in archive.infolist()))
    return archive


def damaged(file: File, error: Exception) -> DeliveryError:
    return file.refuse(f"it cannot be unpacked ({redact(str(error))}). {DAMAGED}")


def _only_file(file: File) -> bytes:
    archive = open_zip(file)
    if "[Content_Types].xml" in archive.namelist():
        return file.content
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX/" not in m.filename]
    if len(members) != 1:
        names = ", ".join(member.filename for member in members[:5])
        raise file.refuse(f"the zip holds {len(members)} files ({names}). Send one alone.")
    with archive.open(members[0]) as stream:
        inside = stream.read(members[0].file_size + 1)  # the stated size limits what is unpacked
    if inside.startswith(ZIP):
        open_zip(replace(file, content=inside))
    return inside


def decrypted(file: File) -> File:
    """Returns what a PGP message holds. Any other file is left as it is."""
    if not _START.match(file.content[:1000]):
        return file
    if not file.feed.pgp_key:
        raise file.refuse("this is a PGP message. Set `pgp_key` (--pgp-key) to your secret key.")
    # GnuPG unpacks the message too, so it is told where to stop.
    feed, too_much = file.feed, most_unpacked(file) + 1
    options = ["--pinentry-mode", "loopback", "--max-output", str(too_much)]
    try:
        with _keyring(file.feed.pgp_key) as gpg:
            result = gpg.decrypt(file.content, passphrase=feed.pgp_passphrase, extra_args=options)
    except (OSError, ValueError) as error:
        problem = f"it cannot be decrypted ({error}). Check `pgp_key`, and that GnuPG is installed."
        raise SourceRefusedError(f"{file.feed.name}: {file.name}: {problem}") from None
    require_unpackable(file, too_much if "--max-output" in result.stderr else len(result.data))
    if not result.ok or "BADSIG" in result.stderr:
        advice = (said for sign, said in _ADVICE.items() if re.search(sign, result.stderr))
        raise file.refuse(f"it cannot be decrypted. {next(advice, DAMAGED)}")
    return replace(file, content=result.data)


@contextmanager
def _keyring(key: str) -> Iterator[Any]:
    """Yields GnuPG with the user's own keyring, or with a temporary one that has only `key`."""
    import gnupg

    if PGP_KEY_NAME.fullmatch(key):
        yield gnupg.GPG()
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        gpg = gnupg.GPG(gnupghome=home)
        try:
            secret = key.encode() if "-----BEGIN" in key else Path(key).read_bytes()
            if not gpg.import_keys(secret).sec_read:
                raise ValueError("it holds no secret key")
            yield gpg
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=False)
