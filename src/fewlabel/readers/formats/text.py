"""A text file's content: all of it, a glance at its start, or its XML."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from fewlabel.core.files import narrowed, read_text

MOST_BYTES = 1_000_000_000
GLANCE_BYTES = 65_536


def whole_text(path: Path) -> str:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise ValueError(f"it has {size:,} bytes of text, and the limit is {MOST_BYTES:,}. Divide it, or save as EDF")
    if "\0" in (text := read_text(path).rstrip("\0")):  # loggers pad the end of a file
        raise ValueError("it has zero bytes among its text, so it is damaged or is no text. Copy it again")
    return narrowed(text)


def glance(path: Path, size: int = GLANCE_BYTES) -> str:
    """The ASCII characters at the start, which tell what a file is in any encoding. Empty if it cannot be read."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return ""
        with path.open("rb") as file:
            return file.read(size).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""


def xml_root(text: str) -> Element:
    try:
        return ElementTree.fromstring(text.lstrip())
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are never expanded. Export it again") from None
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML at line {error.position[0]}. Is it cut short?") from None
