"""A job in numbers, for the results, and in words, for the terminal."""

from typing import Any

from fewlabel.core.errors import some
from fewlabel.data.spans import covers
from fewlabel.models.planner import is_fixed, recipe_for
from fewlabel.train.device import describe_device
from fewlabel.workflows.job import Job
from fewlabel.workflows.request import losses_in


def census(job: Job) -> dict[str, Any]:
    """How many items and patients went where. The items of the parts and of `left_out` add up to `found`.

    Under cross-validation the test items are among those of development, and count once.
    """
    split = job.split
    table, test, outside = split.development.table, split.scored.table, split.outside.table
    labelled = table.iloc[job.development.labelled]
    return {
        "found": len(table) + len(split.test) + len(outside) + len(split.left_out),
        "one_file_per_patient": job.cohort.reading.one_file_per_patient,
        "development": {
            "items": len(table),
            "patients": table.loc[table["patient"].ne(""), "person"].nunique(),
            "labelled": len(labelled),
            "labelled_patients": labelled["person"].nunique(),
            "from_unlabelled_folders": int(table["patient"].eq("").sum()),
        },
        "test": {"items": len(test), "patients": test["person"].nunique(), "folds": split.folds},
        "in_one_fold": _untaught(job),
        "held_out": {"items": len(outside), "patients": outside["person"].nunique()},
        "left_out": split.causes(),
        "lost_tiles": sum((split.development.lost_tiles() | split.test.lost_tiles()).values()),
    }


def _untaught(job: Job) -> list[str]:
    """The classes that some fold is tested on, and could not learn."""
    task = job.development.task
    lost = [task.truth(test.table["label"].tolist()).max(0) > data.truth.max(0) for data, test in job.folds]
    return [name for at, name in enumerate(task.classes) if task.kind != "mask" and any(it[at] for it in lost)]


def describe(job: Job) -> str:
    """The plan, a line for each fact that applies."""
    counts, settings, contract = census(job), job.settings, job.split.contract
    development, held = counts["development"], counts["held_out"]["patients"]
    each = (settings.label_of or "image") if contract.is_image else covers(job.development.part.table)
    origin = job.cohort.labels_from and f"; labels from {job.cohort.labels_from}"
    facts = {
        "Budget": f"{_budget(job)}, on {describe_device(job.device)}",
        "Input": contract.describe(),
        "Predicts": f"{job.development.task.describe()}, for each {each}{origin}",
        "Pixels": settings.task == "mask" and _pixels(job),
        "Development": f"{development['items']:,} items of {development['patients']:,} known patients; "
        f"{development['labelled']:,} labelled",
        "Test": _test(job, counts["test"]["items"], counts["test"]["patients"]),
        "Tries": f"{_tries(job)} with and without {'its earlier' if job.carried else settings.method} pretraining",
        "Views": recipe_for(settings, contract).views.describe(),
        "Held out": held and f"{held:,} patients of {', '.join(settings.hold_out or ())}",
    }
    return "\n".join([*(f"{name:<13}{fact}" for name, fact in facts.items() if fact), *losses_in(job.split)])


def _budget(job: Job) -> str:
    if is_fixed(job.settings, pretrains=not job.carried):
        return "the steps in the settings"
    return f"{job.minutes:g} min" + ("" if job.requested.minutes else " (set another with --minutes)")


def _pixels(job: Job) -> str:
    task, prevalence = job.development.task, job.development.judged.prevalence
    shares = [f"{name} {share:.0%}" for name, share in zip(task.classes, prevalence, strict=True)]
    scored = f"all but {task.classes[0]} are scored" if task.has_background else "only those drawn are scored"
    return f"{some(shares, 10)}; {scored}"


def _test(job: Job, items: int, patients: int) -> str:
    if not items:
        return f"no patient{' whom the encoder has not seen' if job.carried else ''}, so there will be no test score"
    tested = f"{items:,} items of {patients:,} patient{'s' * (patients > 1)}"
    if not job.folds:
        return tested
    where = "once, on patients who are never tested" if job.development.given_pool else "in each fold"
    pretrains = "" if job.carried else f"; it pretrains {where}"
    return f"{tested}, in turn, by {len(job.folds)}-fold cross-validation{pretrains}"


def _tries(job: Job) -> str:
    settings, masks = job.settings, job.settings.task == "mask"
    if not job.starts:
        return f"hand-made features; MiniRocket; the {settings.encoder} encoder"
    how = "frozen," if settings.label_of else "fine-tuned," if masks else "frozen, and fine-tuned if the time allows,"
    return f"{job.starts.describe(masks=masks)}; {how}"
