"""Text in, and writes that either finish or leave the old file as it was."""

import errno
import json
import os
import re
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from fewlabel.core.errors import UserError

ASCII_FOR = {chr(it + 0xFEE0): chr(it) for it in range(0x21, 0x7F)} | {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " "}
NOT_ASCII = re.compile(f"[{''.join(ASCII_FOR)}]")
SCRATCH = re.compile(r"\.[0-9a-f]{32}\.part")  # the name that `atomic` writes under
FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def read_text(path: Path) -> str:
    """A user's text file, in any of the encodings that editors and spreadsheets save."""
    if not path.is_file():
        raise UserError(f"{path} does not exist, or is not a file. Check the path.")
    content = path.read_bytes()
    return (content and UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup) or ""


def narrowed(text: str) -> str:
    """With the ASCII for full-width forms, the typographic minus and the no-break space."""
    return text if text.isascii() else NOT_ASCII.sub(lambda it: ASCII_FOR[it[0]], text)


def read_toml(path: Path) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", read_text(path)).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Put a path with backslashes in single quotes." * ("\\" in text)
        raise UserError(f"{path} is not valid TOML: {error}.{hint}") from None


def require_format(content: dict[str, Any], known: int, path: Path, *, optional: bool = False) -> None:
    if (found := content.get("format", known if optional else None)) != known:
        fix = "Upgrade fewlabel." if isinstance(found, int) else "It must be a bare number."
        raise UserError(f"{path} has format version {found!r}, and this fewlabel reads version {known}. {fix}")


@contextmanager
def atomic(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds. Only its owner can read a `private` one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        scratch.touch(0o600 if private else 0o666)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno in FULL:
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """That of writes which were killed. Nothing else may be writing there."""
    for path in folder.rglob(".*"):
        if SCRATCH.fullmatch(path.name):
            path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """On the disk before it has its name, so that not even a power cut leaves half of it."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
