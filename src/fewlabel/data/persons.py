"""Who counts as one person, so that nothing of theirs lies on both sides of a split."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fewlabel.data.sketch import resembles

COPY = "copy: its patient shares a signal with a test patient"


def persons(table: pd.DataFrame) -> pd.Series:
    """A name shared by all patients whom identical signals link."""
    patient, names = pd.factorize(table["patient"].str.casefold(), sort=True)
    linked = table["fingerprint"].ne("").to_numpy()
    first_with_signal = pd.Series(patient).groupby(pd.factorize(table["fingerprint"])[0]).transform("first").to_numpy()
    links = coo_array((np.ones(linked.sum()), (patient[linked], first_with_signal[linked])), shape=(len(names),) * 2)
    component = connected_components(links, directed=False)[1]
    return pd.Series(names[pd.Series(patient).groupby(component[patient]).transform("min")])


def by_person(chosen: pd.Series | NDArray[np.bool_], table: pd.DataFrame) -> pd.Series:
    """All the items of each person who has a `chosen` one."""
    person = pd.factorize(table["person"])[0]
    return pd.Series(np.isin(person, person[np.asarray(chosen)]), table.index)


def copies_of(chosen: pd.Series | NDArray[np.bool_], table: pd.DataFrame) -> pd.Series:
    """The items of others who have a copy of a `chosen` one. In another format or size, it links no two patients."""
    sketches = table["sketch"]
    return by_person(resembles(sketches.mask(chosen, "").tolist(), sketches[chosen].tolist()), table)
