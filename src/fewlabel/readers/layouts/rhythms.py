"""The six rhythm and conduction labels that PTB-XL, Chapman and Ribeiro share, so that a model can cross them."""

from collections.abc import Collection

from fewlabel.readers.sheet import NO_FINDING

# Each source's own codes. In Chapman's table AF is flutter, and three codes share the SNOMED CT code of LBBB.
CODES = {
    "AF": {"ptbxl": "AFIB", "chapman": "AFIB", "ribeiro": "AF", "snomed": "164889003"},
    "SB": {"ptbxl": "SBRAD", "chapman": "SB", "ribeiro": "SB", "snomed": "426177001"},
    "STach": {"ptbxl": "STACH", "chapman": "ST", "ribeiro": "ST", "snomed": "427084000"},
    "1AVB": {"ptbxl": "1AVB", "chapman": "1AVB", "ribeiro": "1dAVb", "snomed": "270492004"},
    "RBBB": {"ptbxl": "CRBBB", "chapman": "RBBB", "ribeiro": "RBBB", "snomed": "59118001 713427006"},
    "LBBB": {"ptbxl": "CLBBB", "chapman": "LBBB LBBBB LFBBB", "ribeiro": "LBBB", "snomed": "164909002 733534002"},
}


def rhythm_label(codes: Collection[str], source: str) -> str:
    found = [name for name, own in CODES.items() if any(code in codes for code in own[source].split())]
    return ";".join(found) or NO_FINDING
