"""Public sets as their publishers lay them out. To add one, write its `Layout` and add a line to `LAYOUTS`."""

from fewlabel.readers.layouts import (
    bach,
    breakhis,
    breastpathq,
    chapman,
    mitdb,
    nct_crc,
    ptbxl,
    ribeiro,
    sleep,
    uci_har,
)
from fewlabel.readers.layouts.layout import Layout

LAYOUTS: dict[str, Layout] = {
    "bach": bach.LAYOUT,
    "breakhis": breakhis.LAYOUT,
    "breastpathq": breastpathq.LAYOUT,
    "chapman": chapman.LAYOUT,
    "mitdb": mitdb.LAYOUT,
    "nct-crc": nct_crc.LAYOUT,
    "ptbxl": ptbxl.LAYOUT,
    "ribeiro": ribeiro.LAYOUT,
    "shhs": sleep.SHHS,
    "sleep-edf": sleep.SLEEP_EDF,
    "uci-har": uci_har.LAYOUT,
}
