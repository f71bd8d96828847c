import random
from itertools import cycle

import numpy as np
import pytest
import torch
from capture import require_capturable
from helpers import encoder_and_views, source_of, tones
from torch import nn

from fewlabel.augment.views import SIGNAL_TRANSFORMS, ViewPlan
from fewlabel.measure.collapse import health, variety
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import PRETRAINING
from fewlabel.objectives.base import Objective
from fewlabel.objectives.supervised import Supervised
from fewlabel.objectives.tstcc import TSTCC
from fewlabel.train.loop import train
from fewlabel.train.schedule import Schedule


def supervised(kind):
    return lambda encoder, views: Supervised(encoder, nn.Linear(encoder.width, 3), views, kind)


# Those that are not plain pretraining get targets, which is what makes TS-TCC class-aware.
OBJECTIVES = {**PRETRAINING, "class-aware": TSTCC} | {
    kind: supervised(kind) for kind in ("class", "multilabel", "number")
}
EVERY_TRANSFORM = ViewPlan(transforms=dict.fromkeys(SIGNAL_TRANSFORMS, 0.5) | {"permute": 5}, choose=4)


def usual_body(name):
    return "transformer" if name == "mae" else "compact"


# Each objective, each body, and each body's steps. TS-TCC reads those before attention.
PAIRS = [(name, usual_body(name)) for name in OBJECTIVES] + [("mae", "small-transformer")]
PAIRS += [
    (name, body) for name in ("class", "tstcc") for body in BODIES if (name, body) != ("tstcc", "adast-attention")
]


@pytest.mark.parametrize(("name", "body"), list(dict.fromkeys(PAIRS)))
def test_a_step_never_involves_the_host(name, body):
    objective = OBJECTIVES[name](*encoder_and_views(3, 40, body, EVERY_TRANSFORM if body == usual_body(name) else None))
    require_capturable(objective, targets=name not in PRETRAINING)
    assert all(weight.grad is not None for weight in objective.parameters() if weight.requires_grad)


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: torch.rand(()), lambda x: random.random()])
def test_the_check_for_the_host_catches_each_kind_of_fault(fault):
    class Faulty(Objective):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(()))

        def forward(self, batch):
            return self.weight * fault(batch.x)

    with pytest.raises(RuntimeError, match=r"meta|host"):
        require_capturable(Faulty())


@pytest.mark.parametrize(("name", "channels"), list(zip(OBJECTIVES, cycle([1, 12]))))
def test_every_objective_learns_on_odd_lengths_and_fewer_items_than_a_batch(name, channels):
    # MAE sees ten noisy samples of a crop, from which only a slow tone can be told.
    x = tones([0.5, 1, 1.5] * 2 if name == "mae" else [2, 9, 20] * 2, channels=channels, samples=67)
    source = source_of(x, size=64, targets=None if name in PRETRAINING else torch.eye(3).repeat(2, 1))
    objective = OBJECTIVES[name](*encoder_and_views(channels, 45, usual_body(name)))
    losses = train(objective, source, Schedule(steps=120 if name == "mae" else 60, rate=2e-3))
    # MoCo's first steps are easy, since its queue starts with random vectors.
    assert losses[-20:].mean() < 0.85 * losses[:5].max()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_runs_in_bfloat16_and_on_a_single_constant_item(name, monkeypatch):
    monkeypatch.setattr("fewlabel.train.device.has_bfloat16", lambda device: True)
    source = source_of(
        np.ones((1, 3, 40), np.float32), targets=None if name in PRETRAINING else torch.eye(3)[:1], neighbours=True
    )
    objective = OBJECTIVES[name](*encoder_and_views(3, 33, usual_body(name), EVERY_TRANSFORM))
    assert train(objective, source, Schedule(steps=3, rate=1e-3)).isfinite().all()


def test_variety_counts_directions_and_collapse_is_judged_against_the_untrained_encoder():
    torch.manual_seed(0)
    rich, line = torch.randn(500, 10), torch.randn(500, 1) * torch.randn(10)
    assert [variety(it)["rank"] for it in (rich, line)] == pytest.approx([10, 1], abs=0.1)

    def collapsed(before, after):
        return health({"features": variety(before)}, {"features": variety(after)})["collapsed"]

    assert all(collapsed(rich, after) for after in (line, 1 + 1e-3 * rich, torch.ones(500, 10), torch.nan * rich))
    assert not collapsed(rich, rich[:, :3])
    assert not collapsed(line, line)


def test_cutting_the_steps_that_tstcc_masks_changes_no_context():
    objective = PRETRAINING["tstcc"](*encoder_and_views(crop=400, name="tstcc"), positions=True).eval()
    steps, last = torch.randn(6, objective.past + 1, 128), torch.tensor([7, objective.past - 1])
    masked = objective.context(steps[:, :-1], last.repeat_interleave(3))
    torch.testing.assert_close(objective._contexts(steps, last), masked)
