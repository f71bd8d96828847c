"""The ways to get a predictor from signals. To add one, write its function and add a line to `CANDIDATES`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fewlabel.core.progress import say
from fewlabel.data.development import Development
from fewlabel.data.spans import covers
from fewlabel.models import described
from fewlabel.models.beats import from_ecgs, has_heartbeats, on_beats
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.planner import SHARES, Planner, rocket_features
from fewlabel.models.predictor import Architecture, Predictor
from fewlabel.models.student import unlabelled_windows
from fewlabel.models.workbench import Fitted, Workbench
from fewlabel.nets.minirocket import MiniRocket

ROCKET_STRIDES = (1, 2, 3, 5, 8, 16)
FEWEST_ROCKET_READINGS = 32
MOST_BEAT_FEATURES = 5000
FEWEST_BEAT_STEPS = 100  # for a second set of networks to be worth their time
FEWEST_BEAT_PATIENTS = 20  # with fewer, a candidate that only knows their shapes can pass its trial by luck
# With so many labelled patients and few others, pretraining only gets what learning from the labels does not need.
PLENTY_PATIENTS, WITH_PLENTY = 1000, {"beat_scratch": 4, "scratch": 4, "pretrain": 0.3, "beat_pretrain": 0.5}
IDLE_SHARE = 0.4  # of its time, for networks on whichever view of an ECG MiniRocket did clearly worse on
CLEARLY_WORSE = 1.1  # times the loss

Fit = Callable[[Budgeted, str], Fitted]


@dataclass(frozen=True)
class Candidate:
    title: str
    fit: Fit
    pretrained: bool = False  # whether it draws on the data without their labels
    trained: bool = False  # whether its features learn from labels
    blended: bool = True  # False for one that is only there to compare with
    on_trial: bool = False  # it is blended only if it does about as well as the best of the others


def untrained_rocket(bench: Workbench, planner: Planner, windows: int) -> Predictor:
    """With the finest stride at which so many `windows` go through it in its share of the time."""

    def untrained(stride: int) -> Predictor:
        features = planner.settings.rocket_features or 0
        return bench.untrained(Architecture(name=MiniRocket.name, features=features, stride=stride))

    def finest_affordable_stride() -> int:
        widest = max(bench.development.contract.samples // FEWEST_ROCKET_READINGS, 1)
        *finer, coarsest = [stride for stride in ROCKET_STRIDES if stride <= widest]
        seconds = planner.seconds_for("rocket") / 2  # the head takes the rest
        return next((it for it in finer if windows * bench.seconds_per_window(untrained(it)) <= seconds), coarsest)

    return _drawn(bench, untrained(planner.decide("rocket_stride", finest_affordable_stride)))


def _drawn(bench: Workbench, predictor: Predictor) -> Predictor:
    assert isinstance(predictor.features, MiniRocket)
    predictor.features.draw(bench.development.pool.sample.to(bench.device), bench.seed("minirocket"))
    return predictor


def minirocket(bench: Budgeted, title: str) -> Fitted:
    windows = bench.development.labelled_windows + bench.to_score
    return bench.probe(untrained_rocket(bench, bench.planner, windows), title)


def beat_rocket(bench: Budgeted, title: str) -> Fitted:
    data = bench.development
    features = min(
        rocket_features(len(data.examples[1]), data.contract), bench.settings.rocket_features or 0, MOST_BEAT_FEATURES
    )
    return bench.probe(_drawn(bench, bench.untrained(Architecture(name=MiniRocket.name, features=features))), title)


def random_probe(bench: Budgeted, title: str) -> Fitted:
    return bench.probe(bench.untrained(), title)


def scratch(bench: Budgeted, title: str) -> Fitted:
    return bench.supervise(bench.untrained(), "scratch", title)


def probe(bench: Budgeted, title: str) -> Fitted:
    return bench.kept("probe", lambda: bench.probe(bench.starting_from(bench.pretrained), title))


def finetune(bench: Budgeted, title: str) -> Fitted:
    """From the probe: a head that knows nothing would wreck the features while it learns (arXiv 2202.10054)."""
    probed = probe(bench, title)
    return bench.supervise(probed.predictor, "finetune", title, probed.by_fold)


def _of_beats(fit: Fit) -> Fit:
    return lambda bench, title: from_ecgs(fit(on_beats(bench), title), bench.development.contract)


def signal_shares(development: Development, *, pretrains: bool) -> dict[str, float]:
    """Of the time, for the stages that these data have."""
    beats = has_heartbeats(development.contract)
    runs = {"beat_scratch": beats, "beat_pretrain": beats and pretrains, "beat_finetune": beats and pretrains}
    runs |= {"pretrain": pretrains, "student": len(unlabelled_windows(development)) > 0}
    plenty = len(set(development.person)) >= PLENTY_PATIENTS and 2 * development.labelled_windows > len(
        development.pool
    )
    times = WITH_PLENTY if plenty else {}
    return {stage: share * times.get(stage, 1) for stage, share in SHARES.items() if runs.get(stage, True)}


def signal_candidates(bench: Budgeted) -> Iterator[tuple[str, Candidate]]:
    """Each is to be fitted before the next is asked for, since what is tried depends on the time left."""
    # A beat's own shape mostly tells whose it is. Only the hand-made features compare it with its neighbours.
    of_beats = covers(bench.development.part.table) == "beat"
    by_luck = len(set(bench.development.person)) in range(2, FEWEST_BEAT_PATIENTS)
    for name, candidate in CANDIDATES.items():
        if name.startswith("beat_") and not _tries_on_beats(bench, candidate):
            continue
        if candidate.pretrained and (on_beats(bench) if name.startswith("beat_") else bench).collapsed:
            say(f"  {candidate.title}: left out, since the encoder collapsed")
        elif of_beats and name not in ("trees", "linear"):
            yield name, replace(candidate, on_trial=True, blended=candidate.blended and not by_luck)
        else:
            yield name, candidate


def _tries_on_beats(bench: Budgeted, candidate: Candidate) -> bool:
    if not has_heartbeats(bench.development.contract) or (candidate.pretrained and bench.carried):
        return False
    if not (candidate.trained or candidate.pretrained):
        return True
    planner = bench.planner
    if planner.settings.beat_scratch_steps is None:
        _favour_the_better_view(bench)
        if planner.seconds_for("beat_scratch") < FEWEST_BEAT_STEPS * on_beats(bench).supervised_step_seconds:
            planner.decide("beat_scratch_steps", lambda: 0)
    settings = planner.settings
    later = (settings.beat_pretrain_steps, settings.beat_finetune_steps if candidate.trained else None)
    if settings.beat_scratch_steps == 0:
        planner.shares = {stage: it for stage, it in planner.shares.items() if not stage.startswith("beat_")}
    return 0 not in (settings.beat_scratch_steps, *(later if candidate.pretrained else ()))


def _favour_the_better_view(bench: Budgeted) -> None:
    """Labels of rhythm need the whole strip, and those of shape only the beat."""
    if bench.planner.repeats > 1:  # these labels will also score the folds, so they must not shape the plan
        return
    losses = {view: bench.loss(bench.fitted[name]) for view, name in (("beat_", "beat_rocket"), ("", "minirocket"))}
    if losses[worse := max(losses, key=losses.__getitem__)] > CLEARLY_WORSE * min(losses.values()):
        for stage in {worse + it for it in ("scratch", "pretrain", "finetune")} & set(bench.planner.shares):
            bench.planner.shares[stage] *= IDLE_SHARE


# In the order that they run: the cheap ones first.
CANDIDATES = {
    "trees": Candidate("Hand-made features, trees", described.forest),
    "linear": Candidate("Hand-made features, linear model", described.linear),
    "beat_rocket": Candidate("Median beat: MiniRocket, linear model", _of_beats(beat_rocket)),
    "minirocket": Candidate("MiniRocket, linear model", minirocket),
    "random_probe": Candidate("Untrained encoder, linear probe", random_probe, blended=False),
    "beat_scratch": Candidate("Median beat: network from scratch", _of_beats(scratch), trained=True),
    "scratch": Candidate("Network from scratch", scratch, trained=True),
    "beat_probe": Candidate("Median beat: pretrained encoder, linear probe", _of_beats(probe), pretrained=True),
    "beat_finetune": Candidate(
        "Median beat: pretrained encoder, fine-tuned", _of_beats(finetune), pretrained=True, trained=True
    ),
    "probe": Candidate("Pretrained encoder, linear probe", probe, pretrained=True),
    "finetune": Candidate("Pretrained encoder, fine-tuned", finetune, pretrained=True, trained=True),
}
