"""A simulated ECG cohort from two sites. The heart is a moving dipole, and each lead sees one projection of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from fewlabel.core.files import write_text
from fewlabel.core.progress import progress_bar
from fewlabel.core.tables import write_table
from fewlabel.data.channels import LEADS

Array = NDArray[np.float64]

NOTICE = "Simulated by fewlabel. No real patient is behind these recordings, and their labels are the simulator's."
SECONDS = 10
PREVALENCE = {"AF": 0.18, "1AVB": 0.18, "LBBB": 0.15, "ST elevation": 0.2, "LVH": 0.2}

# Axes: to the patient's left, feet and front. The other four limb leads follow from I and II.
LIMB = np.array([[1, 0], [0, 1], [-1, 1], [-0.5, -0.5], [1, -0.5], [-0.5, 1]]) @ [[1, 0, 0], [0.5, 0.87, 0]]
CHEST_ANGLES = np.radians([115, 90, 70, 50, 25, 0])
CHEST = 1.3 * np.stack([np.cos(CHEST_ANGLES), np.full(6, 0.1), np.sin(CHEST_ANGLES)], axis=1)


@dataclass(frozen=True)
class Site:
    name: str
    rate: int
    unit: str
    per_millivolt: float
    noise: float  # mV
    leads: tuple[str, ...]
    gain: float = 1.0
    turn: float = 0.0  # radians by which its electrodes lie askew


# The second site's files differ as real exports do: in rate, unit, and the order and spelling of leads.
SITES = (
    Site("north", 100, "mV", 1.0, 0.02, LEADS),
    Site("south", 250, "uV", 1000.0, 0.06, tuple(lead.upper() for lead in LEADS[6:] + LEADS[:6])),
)
FAR_SITE = replace(SITES[1], noise=0.15, gain=0.7, turn=0.35)


def simulate_cohort(
    folder: Path, *, labelled: int, unlabelled: int, tested: int, seed: int = 0, apart: bool = False
) -> None:
    """Write WFDB records for that many patients, one or two each, and `labels.csv`.

    If the sites are `apart`, the second is a domain that records otherwise, and has labels only for testing.
    """
    import wfdb

    rng = np.random.default_rng(seed)
    roles = rng.permutation(["train"] * labelled + [""] * unlabelled + ["test"] * tested)
    rows = []
    with progress_bar("Simulating", len(roles)) as advance:
        for number, role in enumerate(roles):
            site, age = SITES[int(rng.random() < 0.4)], int(rng.integers(25, 90))
            if apart and site != SITES[0]:
                site = SITES[0] if role == "train" else FAR_SITE
            # Many findings are mild, which is what makes the task hard.
            severity = {name: rng.uniform(0.3, 1) * (rng.random() < p * age / 57) for name, p in PREVALENCE.items()}
            heart = _Heart(severity, rng)
            label = ";".join(name for name, value in severity.items() if value) or "none"
            facts = {"patient": f"P{number:04d}", "label": label if role else "", "split": role or "train"}
            facts |= {"age": age, "sex": rng.choice(["female", "male"]), "domain" if apart else "site": site.name}
            (folder / site.name).mkdir(parents=True, exist_ok=True)
            for visit in range(1 + (rng.random() < 0.1)):
                name = f"{site.name}/P{number:04d}_{visit + 1}"
                order = [[lead.upper() for lead in LEADS].index(lead.upper()) for lead in site.leads]
                microvolts = np.round(1000 * heart.record(site, rng)[:, order]).astype(np.int16)
                wfdb.write_signals(
                    folder / name,
                    microvolts,
                    fs=site.rate,
                    kind="digital",
                    formats="16",
                    channel_names=site.leads,
                    units=[site.unit] * len(LEADS),
                    adc_gain=[1000 / site.per_millivolt] * len(LEADS),
                    baseline=[0] * len(LEADS),
                    missing="none",
                    comments=[NOTICE],
                )
                rows.append({"file": name} | facts)
            advance(1)
    write_table(folder / "labels.csv", pd.DataFrame(rows))
    write_text(folder / "README.txt", NOTICE + "\n")


class _Heart:
    """One patient's beat, as bell-shaped waves. `severity` is from 0 to 1 for each finding."""

    def __init__(self, severity: dict[str, float], rng: np.random.Generator) -> None:
        self.fibrillating = severity["AF"] > 0
        block, voltage = severity["LBBB"], 1 + 0.9 * severity["LVH"]
        pr = rng.normal(0.15, 0.015) + 0.12 * severity["1AVB"]
        wide = rng.normal(1, 0.08) + 1.1 * block
        injury = 0.25 * severity["ST elevation"] * np.array([[0, 1, 0], [0.2, 0, 1]][rng.integers(2)])
        upright, strained = np.array([0.25, 0.18, 0.12]), np.array([-0.2, -0.1, 0.2])
        strain = max(0.8 * block, 0.4 * severity["LVH"])
        waves = [  # seconds from the R peak, width in seconds, dipole in mV
            (-pr, 0.024, np.array([0.08, 0.12, 0.02]) * (not self.fibrillating)),
            (-0.022 * wide, 0.008 * wide, np.array([-0.12, -0.04, 0.2]) * (1 - block)),
            (0, 0.011 * wide, np.array([0.85, 0.65 * (1 - block), -0.15 - 0.4 * block]) * voltage),
            (0.026 * wide, 0.011 * wide, np.array([-0.15 + 0.6 * block, -0.15, -0.65]) * voltage),
            (0.14, 0.05, injury + rng.normal(0, 0.015, 3)),
            (rng.normal(0.27, 0.015), 0.048, (1 - strain) * upright + strain * strained),
        ]
        self.centres, self.widths, dipoles = (np.array(column) for column in zip(*waves, strict=True))
        dipoles = dipoles * rng.lognormal(0, 0.2, dipoles.shape) * rng.lognormal(0, 0.12)
        self.dipoles = Rotation.from_rotvec(rng.normal(0, 0.22, 3)).apply(dipoles)

    def record(self, site: Site, rng: np.random.Generator) -> Array:
        """(time, leads) in mV."""
        time = np.arange(SECONDS * site.rate) / site.rate
        beat = rng.uniform(0.55, 0.95) if self.fibrillating else rng.uniform(0.65, 1.15)
        peaks = np.cumsum(beat * rng.lognormal(0, 0.2 if self.fibrillating else 0.03, 28)) - 1 - rng.random()
        peaks = peaks[peaks < SECONDS + 1]
        since = time[:, None, None] - peaks[:, None] - self.centres
        dipole = np.exp(-0.5 * np.minimum((since / self.widths) ** 2, 50)).sum(1) @ self.dipoles
        if self.fibrillating:
            dipole += np.sin(2 * np.pi * rng.uniform(5, 8) * time + 2 * np.sin(3 * time))[:, None] * [
                0.005,
                0.02,
                0.025,
            ]
        dipole *= 1 + 0.05 * np.sin(2 * np.pi * rng.uniform(0.2, 0.35) * time)[:, None]  # breathing
        leads = np.concatenate([LIMB, CHEST + rng.normal(0, 0.1, CHEST.shape)])
        wander = np.sin(2 * np.pi * (rng.uniform(0.1, 0.4, 12) * time[:, None] + rng.random(12))) * rng.normal(
            0, 0.08, 12
        )
        askew = Rotation.from_rotvec([0, site.turn, 0]).as_matrix()
        return (
            site.gain * dipole @ askew @ leads.T
            + wander
            + rng.normal(0, site.noise * rng.lognormal(0, 0.4), wander.shape)
        )
