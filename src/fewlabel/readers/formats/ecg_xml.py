"""ECGs as XML, told apart by their root element."""

import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fewlabel.readers.formats import aecg, muse
from fewlabel.readers.formats.leads import rhythm_strip
from fewlabel.readers.formats.text import whole_text, xml_root
from fewlabel.readers.source import Header, Parsed

DIALECTS = {"RestingECG": muse.strips, "AnnotatedECG": aecg.strips}
# With the roots of Philips and CardioSoft, so that their files are refused by name rather than passed over.
ECG_ROOT = re.compile(rf"<(\w+:)?({'|'.join(DIALECTS)}|restingecgdata|CardiologyXML)[\s>]")


class EcgXml(Parsed):
    version = 2

    def parse(self) -> tuple[Header, Sequence[NDArray[Any]]]:
        root = xml_root(whole_text(self.path))
        if (strips := DIALECTS.get(root.tag.rpartition("}")[2])) is None:
            raise ValueError("it is neither GE MUSE XML nor HL7 aECG. Export it as one of those, or as DICOM")
        return rhythm_strip(strips(root))
