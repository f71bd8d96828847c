"""Groups of like items, found without labels."""

import hashlib
import time
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError, cause_of
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.part import Part, identity
from fewlabel.data.windows import Rows
from fewlabel.measure.clusters import Clusters
from fewlabel.measure.labelling import Labelling
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.stored import weights_digest
from fewlabel.report.cluster_examples import write_cluster_examples, write_patches
from fewlabel.report.cluster_maps import recording_maps, write_slide_maps
from fewlabel.report.shareable import write_report
from fewlabel.train.device import choose_device
from fewlabel.workflows.embed import load_encoder
from fewlabel.workflows.explored import PLACE, Explored, described_cohort
from fewlabel.workflows.load import PathLike, ReadingOptions
from fewlabel.workflows.output import Output, provenance
from fewlabel.workflows.spool import spooled

MOST_CLUSTERS = 20_000
FEWEST_FOR_ELBOW = 10
USUAL_COUNT = 50


class Clustering(Output):
    @property
    def assignments(self) -> Path:
        return self.folder / "clusters.csv"

    @property
    def representatives(self) -> Path:
        return self.folder / "representatives.csv"


def cluster(
    model: Pretrained | PathLike,
    data: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    clusters: int | None = None,
    count: int | None = None,
    timeline: bool | None = None,
    seed: int | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ReadingOptions],
) -> Clustering:
    """Group the items of `data` by an encoder's features, and pick `count` that stand for them.

    Slides go by tile and long recordings by window, unless `timeline` is False. The elbow chooses how many
    `clusters`, if that is left out. Only the training part is fitted and sampled, and labels only describe.
    """
    started = time.monotonic()
    output = Clustering(out)
    output.require_free()
    if clusters is not None and not 2 <= clusters <= MOST_CLUSTERS:
        raise UserError(f"--clusters is {clusters:,}. Give from 2 to {MOST_CLUSTERS:,}, or leave it out.")
    if count is not None and count < 1:
        raise UserError(f"--count is {count}. Give 1 or more.")
    with quietly(quiet):
        chosen, seed = choose_device(device), Settings().replaced(seed=seed).seed
        encoder = model if isinstance(model, Pretrained) else load_encoder(model)
        explored = Explored.of(encoder, described_cohort(data, labels, options), timeline)
        fitted, items = explored.training_rows(), len(explored.part)
        distinct = _without_copies(explored.part.table, fitted)
        _require_enough(len(distinct), clusters, count)
        request = digest("cluster", clusters, count, seed, weights_digest(encoder.encoder), _contents(explored))
        if not output.is_due(request):
            return output
        with output.claimed(request):
            say(f"Embedding {items:,} items.")
            vectors = spooled(
                output.checkpoints / "features.f16",
                items,
                encoder.encoder.width,
                lambda first: explored.features(np.arange(first, items), chosen),
            )
            found = Clusters.of(vectors, fitted, clusters, seed, most=count, device=chosen)
            del vectors  # its pages count as memory in use
            say("Writing the tables, maps and pages.")
            picked = found.representatives(distinct, count or max(found.count, USUAL_COUNT))
            results = _figures(explored, found, picked, clusters)
            _write_private(output, explored, found, distinct, picked)
            output.write_results(results := results | provenance(chosen, started))
            write_report(output.report, results)
    return output


def _without_copies(table: pd.DataFrame, rows: Rows) -> Rows:
    copies = table.iloc[rows].duplicated(["fingerprint", *PLACE]) & table["fingerprint"].iloc[rows].ne("")
    return rows[~copies.to_numpy()]


def _require_enough(items: int, clusters: int | None, count: int | None) -> None:
    have = f"there are only {items:,} distinct training items"
    for option, wanted in (("--clusters", clusters), ("--count", count)):
        if wanted and wanted > items:
            raise UserError(f"{option} is {wanted:,}, but {have}. Give fewer.")
    if not clusters and items < FEWEST_FOR_ELBOW:
        raise UserError(
            f"Choosing the number of clusters takes {FEWEST_FOR_ELBOW} items, but {have}. Give --clusters, more "
            "data, or --timeline to cut recordings into windows."
        )


def _contents(explored: Explored) -> str:
    """Equal only for the same items, labels, patients and training part."""
    columns = ["file", "row", *PLACE, "fingerprint", "label", "patient", "split", "problem"]
    whole = hashlib.sha256(explored.held.tobytes() + explored.encoder.manifest.model_dump_json().encode())
    for table in (explored.part.table, explored.lost):
        whole.update(pd.util.hash_pandas_object(table[columns], index=False).to_numpy().tobytes())
    return whole.hexdigest()


def _figures(explored: Explored, found: Clusters, picked: Rows, asked: int | None) -> dict[str, Any]:
    table, manifest = explored.part.table, explored.encoder.manifest
    labels = Labelling.of(table["label"].mask(explored.held, ""))  # a look at test labels would steer later choices
    pieces = {"tiles": table["x"].notna(), "windows": table["start"].notna()}
    data = {
        "input": manifest.contract.describe(),
        "unit": next((name for name, cut in pieces.items() if cut.all()), "items"),
        "items": len(table),
        "fitted": len(found.fitted),
        "recordings": int(explored.recording.max()) + 1,
        "patients_stated": bool(table["patient"].ne("").all()),
        "left_out": explored.lost["problem"].map(cause_of).value_counts().to_dict(),
    }
    sampled = {"count": len(picked), "clusters": len(np.unique(found.found.cluster[picked]))}
    return {
        "command": "cluster",
        "features": manifest.architecture.name,
        "asked": asked,
        "data": data,
        "representatives": sampled,
    } | found.figures(explored.patient, labels)


def _write_private(output: Clustering, explored: Explored, found: Clusters, distinct: Rows, picked: Rows) -> None:
    cohort, contract = explored.cohort, explored.encoder.manifest.contract
    table = explored.part.table.assign(
        cluster=found.found.cluster + 1, distance=found.found.distance.astype(float).round(5)
    )
    places = identity(table)
    known = [name for name in ("label", "patient", "split") if table[name].ne("").any()]
    kept = [*places, "cluster", "distance", *known, "problem", "position"]
    rows = pd.concat([table[kept], explored.lost.reindex(columns=kept)]).sort_values("position", kind="stable")
    write_table(output.assignments, rows.drop(columns="position").astype({"cluster": "Int64"}))
    del rows

    part = Part(table, explored.part.signals)
    sheet = table.iloc[picked][[*places, "label", *(["patient"] * ("patient" in known)), "cluster"]]
    if "x" in places:
        # A slide's label need not hold for one of its tiles, which is labelled as a patch.
        images = write_patches(output.folder / "representatives", part, picked, contract)
        sheet = sheet.assign(label=sheet["label"].where(sheet["x"].isna(), ""), image=images)
    write_table(output.representatives, sheet)

    maps = write_slide_maps(output.folder / "maps", table, cohort), recording_maps(table)
    write_cluster_examples(output.examples, part, contract, *found.in_turns(distinct), maps)
