"""Small writers of every format. A signal is (time, channels), in mV."""

import base64

import numpy as np
import pandas as pd

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
STORED_LEADS = ("I", "II", *LEADS[6:])
HAR_CHANNELS = tuple(f"{sensor}_{axis}" for sensor in ("body_acc", "body_gyro", "total_acc") for axis in "xyz")


def twelve_leads(samples=1000, seed=0):
    """Noise in whole microvolts, whose limb leads agree with each other."""
    stored = (np.random.default_rng(seed).normal(0, 0.2, (samples, 8)) / 2).round(3) * 2
    one, two = stored.T[:2]
    return np.c_[one, two, two - one, -(one + two) / 2, one - two / 2, two - one / 2, stored[:, 2:]].round(3)


def write_wfdb(path, signal, rate=100, names=LEADS):
    import wfdb

    count = len(names)
    calibration = {"units": ["mV"] * count, "adc_gain": [1000] * count, "baseline": [0] * count}
    wfdb.write_signals(
        _made(path).with_suffix(""), signal, fs=rate, kind="physical", formats="16", channel_names=names, **calibration
    )
    return path


def write_edf(path, signal, rate=100, names=LEADS, *, annotations=None, onsets=None):
    """EDF or BDF, by the suffix, in records of 1 s.

    `signal` may be a list of channels, and `rate` a list too. `annotations` are (onset, duration, text). `onsets` has
    each record's start in seconds, and makes the file discontinuous.
    """
    import edfio

    is_bdf = path.suffix.lower() == ".bdf"
    file_type, signal_type = (edfio.Bdf, edfio.BdfSignal) if is_bdf else (edfio.Edf, edfio.EdfSignal)
    ranges = {"physical_range": (-32, 32), "digital_range": (-32000, 32000)}
    channels = signal if isinstance(signal, list) else signal.T
    signals = [
        signal_type(values, float(own_rate), label=name, physical_dimension="mV", **ranges)
        for values, own_rate, name in zip(channels, np.broadcast_to(rate, len(names)), names, strict=True)
    ]
    if onsets is not None:  # the text makes room for longer onsets
        annotations = [(0, None, "-" * 12)]
    notes = annotations and [edfio.EdfAnnotation(*annotation) for annotation in annotations]
    file_type(signals, annotations=notes).write(_made(path))
    if onsets is not None:
        content = bytearray(path.read_bytes())
        content[196:197] = b"D"
        start, width = 256 * (len(names) + 2), 3 if is_bdf else 2
        size, before = (len(content) - start) // len(onsets), width * sum(it.samples_per_data_record for it in signals)
        for record, onset in enumerate(onsets):
            note = f"+{onset}\x14\x14".encode().ljust(size - before, b"\0")
            content[start + record * size + before : start + (record + 1) * size] = note
        path.write_bytes(content)
    return path


def write_table(path, signal, rate=100, names=LEADS, **options):
    """With a time column. `options` go to `DataFrame.to_csv`."""
    table = pd.DataFrame(signal, columns=[f"{name} (mV)" for name in names])
    table.insert(0, "time", np.arange(len(signal)) / rate)
    table.to_csv(_made(path), **{"index": False, "sep": "," if path.suffix.lower() == ".csv" else "\t"} | options)
    return path


def write_arrays(path, **arrays):
    """`.npz`, `.mat` or HDF5, by the suffix."""
    if _made(path).suffix.lower() == ".npz":
        np.savez(path, **arrays)
    elif path.suffix.lower() == ".mat":
        from scipy.io import savemat

        savemat(path, arrays)
    else:
        import h5py

        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                file[name] = np.char.encode(values) if np.asarray(values).dtype.kind == "U" else values
    return path


def write_mat73(path, **arrays):
    """As MATLAB does with -v7.3. A list of texts becomes a cell."""
    import h5py

    def add(name, value):
        if isinstance(value, list):
            cells = [add(f"#refs#/{name}{index}", text).ref for index, text in enumerate(value)]
            values, kind = np.array([cells], h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            values, kind = np.array([list(map(ord, value))], np.uint16), "char"
        else:
            values, kind = np.atleast_2d(value).astype(float), "double"
        dataset = file.create_dataset(name, data=values.T)
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        return dataset

    with h5py.File(_made(path), "w", userblock_size=512) as file:
        for name, value in arrays.items():
            add(name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def write_named_array(path, signal, rate=100, names=LEADS):
    return write_arrays(path, signal=signal, fs=rate, channels=list(names), unit="mV")


def write_tracings(path, signals, names=LEADS):
    """The CODE study's layout, with twelve-lead signals put in the order of `names`."""
    tracings = np.zeros((len(signals), 4096, 12), np.float32)
    for tracing, signal in zip(tracings, signals, strict=True):
        tracing[(4096 - len(signal)) // 2 :][: len(signal)] = signal[:, [LEADS.index(name) for name in names]]
    return write_arrays(path, tracings=tracings, exam_id=np.arange(len(signals)))


def write_ts(path, signals, labels=None, tag="classLabel"):
    lines = ["# A comment", "@problemName Test", "@timeStamps false", f"@{tag} {labels is not None}"]
    lines += [f"@univariate {signals[0].shape[1] == 1}", f"@equalLength {len(set(map(len, signals))) == 1}", "@data"]
    for index, signal in enumerate(signals):
        channels = [",".join(map(str, channel)).replace("nan", "?") for channel in signal.T.tolist()]
        lines.append(":".join(channels if labels is None else [*channels, str(labels[index])]))
    _made(path).write_text("\n".join(lines) + "\n")
    return path


def write_har(folder, x, part="train"):
    """`x` is (windows, 9, 128). Returns the file that is discovered."""
    for name, values in zip(HAR_CHANNELS, x.swapaxes(0, 1), strict=True):
        np.savetxt(_made(folder / part / "Inertial Signals" / f"{name}_{part}.txt"), values, "%15.7e")
    np.savetxt(folder / part / f"X_{part}.txt", x[:, 0], "%15.7e")
    for name in ("y", "subject"):
        np.savetxt(folder / part / f"{name}_{part}.txt", 1 + np.arange(len(x)) % 6, "%d")
    return folder / part / "Inertial Signals" / f"body_acc_x_{part}.txt"


def write_muse(path, signal, rate=100, names=LEADS, patient="Doe"):
    """With eight leads at most, after a median beat."""

    def waveform(kind, values):
        leads = "".join(
            f"<LeadData><LeadSampleCountTotal>{len(lead)}</LeadSampleCountTotal>"
            "<LeadAmplitudeUnitsPerBit>0,5</LeadAmplitudeUnitsPerBit>"
            "<LeadAmplitudeUnits>MICROVOLTS</LeadAmplitudeUnits>"
            f"<LeadID>{name}</LeadID>"
            f"<WaveFormData>{base64.encodebytes(lead.tobytes()).decode()}</WaveFormData></LeadData>"
            for name, lead in zip(names, np.rint(values.T * 2000).astype("<i2"), strict=True)
            if name not in LEADS[2:6]
        )
        return f"<Waveform><WaveformType>{kind}</WaveformType><SampleBase>{rate}</SampleBase>{leads}</Waveform>"

    _made(path).write_text(
        '<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE RestingECG SYSTEM "restecg.dtd"><RestingECG>'
        f"<PatientDemographics><PatientLastName>{patient}</PatientLastName></PatientDemographics>"
        f"{waveform('Median', -signal)}{waveform('Rhythm', signal)}</RestingECG>",
        encoding="latin-1",
    )
    return path


def write_aecg(path, signal, rate=100, names=LEADS):
    """With an origin that is not zero, and a representative beat."""

    def series(code, values):
        sequences = [f'<code code="TIME_ABSOLUTE"/><value><increment value="{1000 / rate}" unit="ms"/></value>'] + [
            f'<code code="MDC_ECG_LEAD_{name.upper()}"/><value><origin value="0.1" unit="mV"/>'
            f'<scale value="0.5" unit="uV"/><digits>{" ".join(map(str, lead))}</digits></value>'
            for name, lead in zip(names, np.rint((values.T - 0.1) * 2000).astype(int).tolist(), strict=True)
        ]
        parts = "".join(f"<component><sequence>{sequence}</sequence></component>" for sequence in sequences)
        return f'<code code="{code}"/><component><sequenceSet>{parts}</sequenceSet></component>'

    _made(path).write_text(
        f'<AnnotatedECG xmlns="urn:hl7-org:v3"><component><series>{series("RHYTHM", signal)}<derivation><derivedSeries>'
        f"{series('REPRESENTATIVE_BEAT', -signal[:50])}</derivedSeries></derivation>"
        "</series></component></AnnotatedECG>"
    )
    return path


def write_dicom(path, signal, rate=100, names=LEADS, patient="Doe"):
    """With a correction factor and a baseline, after a median beat. NaN becomes the padding value."""
    from pydicom import Dataset, uid

    def item(**elements):
        dataset = Dataset()
        dataset.update(elements)
        return dataset

    def group(label, values):
        codes = dict(zip(LEADS, [1, 2, 61, 62, 63, 64, 3, 4, 5, 6, 7, 8], strict=True))
        channels = [
            item(
                ChannelSourceSequence=[item(CodeValue=f"2:{codes.get(name, 0)}", CodeMeaning=patient)],
                ChannelSensitivityUnitsSequence=[item(CodeValue="uV")],
                ChannelSensitivity=0.25,
                ChannelSensitivityCorrectionFactor=2,
                ChannelBaseline=100,
            )
            for name in names
        ]
        return item(
            MultiplexGroupLabel=label,
            SamplingFrequency=rate,
            NumberOfWaveformChannels=len(names),
            NumberOfWaveformSamples=len(values),
            ChannelDefinitionSequence=channels,
            WaveformBitsAllocated=16,
            WaveformSampleInterpretation="SS",
            WaveformPaddingValue=b"\0\x80",
            WaveformData=np.nan_to_num(np.rint((values - 0.1) * 2000), nan=-32768).astype("<i2").tobytes(),
        )

    dataset = item(
        SOPClassUID=uid.TwelveLeadECGWaveformStorage,
        SOPInstanceUID="1.2.3",
        PatientName=patient,
        WaveformSequence=[group("MEDIAN BEAT", -signal[:50]), group("RHYTHM", signal)],
    )
    dataset.save_as(_made(path), implicit_vr=True, enforce_file_format=True)
    return path


# By a file name that suits each: the writers that store one signal with its rate, names and unit.
WRITERS = {
    "wfdb.hea": write_wfdb,
    "edf.edf": write_edf,
    "bdf.bdf": write_edf,
    "csv.csv": write_table,
    "tsv.tsv": write_table,
    "txt.txt": write_table,
    "npz.npz": write_named_array,
    "mat.mat": write_named_array,
    "mat73.mat": lambda path, signal, rate=100, names=LEADS: write_mat73(
        path, signal=signal, fs=rate, channels=list(names), unit="mV"
    ),
    "hdf5.h5": write_named_array,
    "muse.xml": write_muse,
    "aecg.xml": write_aecg,
    "dicom.dcm": write_dicom,
}


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
