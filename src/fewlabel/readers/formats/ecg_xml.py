"""ECGs as XML, told apart by their root element."""

import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fewlabel.readers.formats import aecg, muse
from fewlabel.readers.formats.leads import rhythm_strip
from fewlabel.readers.formats.text import whole_text
from fewlabel.readers.source import Header, Parsed

DIALECTS = {"RestingECG": muse.strips, "AnnotatedECG": aecg.strips}
# With the roots of Philips and CardioSoft, so that their files are refused by name rather than passed over.
ECG_ROOT = re.compile(rf"<(\w+:)?({'|'.join(DIALECTS)}|restingecgdata|CardiologyXML)[\s>]")


class EcgXml(Parsed):
    version = 2

    def parse(self) -> tuple[Header, Sequence[NDArray[Any]]]:
        from defusedxml import DefusedXmlException, ElementTree

        try:
            root = ElementTree.fromstring(whole_text(self.path).lstrip())
        except DefusedXmlException:
            raise ValueError("it declares XML entities, which are never expanded. Export it again") from None
        except ElementTree.ParseError as error:
            raise ValueError(f"it is not well-formed XML at line {error.position[0]}. Is it cut short?") from None
        if (strips := DIALECTS.get(root.tag.rpartition("}")[2])) is None:
            raise ValueError("it is neither GE MUSE XML nor HL7 aECG. Export it as one of those, or as DICOM")
        return rhythm_strip(strips(root))
