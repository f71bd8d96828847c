"""DICOM waveforms."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.formats.leads import LEAD_CODES, Lead, lead_name, rhythm_strip, scaled
from fewlabel.readers.source import Header, Parsed

LEAD_CODE = re.compile(r"(?:5\.6\.3-9-|2:)(\d+)")  # in the schemes SCPECG and MDC
ONE_BEAT = re.compile("median|average|representative|beat", re.IGNORECASE)


class DicomWaveform(Parsed):
    version = 2

    def parse(self) -> tuple[Header, Sequence[NDArray[Any]]]:
        from pydicom import dcmread
        from pydicom.waveforms.numpy_handler import multiplex_array

        with warnings.catch_warnings(action="ignore"):  # of odd values, which they quote, patients' names included
            dataset = dcmread(self.path, force=True, specific_tags=["WaveformSequence"])
            if not dataset.get("WaveformSequence"):
                raise ValueError("it holds no DICOM waveform. Export the ECG as a waveform, not as an image or PDF")
            if dataset.original_encoding[1] is False:
                raise ValueError("it is big-endian, which DICOM has retired. Export it as little-endian")
            return rhythm_strip(
                [
                    (float(group.get("SamplingFrequency") or 0), _leads(group, multiplex_array(dataset, index)))
                    for index, group in enumerate(dataset.WaveformSequence)
                    if not ONE_BEAT.search(group.get("MultiplexGroupLabel") or "")
                ]
            )


def _leads(group: Any, raw: NDArray[Any]) -> list[Lead]:
    """`raw` is (time, channels), as stored."""
    if group.WaveformSampleInterpretation in ("MB", "AB"):
        raise ValueError("its samples are companded audio. Export them as plain integers")
    values = raw.astype(np.float64)
    if any(padding := group.get("WaveformPaddingValue") or b""):  # zero is also a true sample
        values[raw == np.frombuffer(padding, raw.dtype, 1)] = np.nan
    leads = []
    for channel, samples in zip(group.ChannelDefinitionSequence, values.T, strict=True):
        source, unit = (
            (channel.get(name) or [{}])[0] for name in ("ChannelSourceSequence", "ChannelSensitivityUnitsSequence")
        )
        if channel.get("ChannelOffset"):
            raise ValueError("a lead starts after the others. Export all leads at once")
        code = LEAD_CODE.fullmatch(source.get("CodeValue") or "")
        name = (code and LEAD_CODES.get(int(code[1]))) or lead_name(source.get("CodeMeaning") or "")
        gain = float(channel.get("ChannelSensitivity") or 0) * float(
            channel.get("ChannelSensitivityCorrectionFactor") or 1
        )
        physical = samples * (gain or 1) + float(channel.get("ChannelBaseline") or 0)
        leads.append(scaled(name, physical, (gain and unit.get("CodeValue")) or ""))
    return leads
