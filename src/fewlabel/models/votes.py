"""Guessed classes for a target's items, from the raw outputs of several unlike models."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fewlabel.models.linear import minimise

# Leads are between an item's two likeliest classes, in raw outputs.
MOST_LEAD = 4.0  # on average. A model that was never wrong at home is no surer than this elsewhere
CLEAR_LEAD = 0.9
MOST_UNCLEAR, MOST_ABSENT = 0.18, 0.2  # shares of the items, and of the classes
FEWEST_EXPECTED = 5  # items of a class, for its share to mean anything
SHARPNESS, PULL_TO_MIX = 2.0, 1.2


class Guess(NamedTuple):
    """`targets` is (items, outputs). They are `rebalanced` if the source's class mix could be reached cleanly."""

    targets: Tensor
    rebalanced: bool


def guess(votes: Sequence[Tensor], mix: Tensor | None) -> Guess:
    """Each of `votes` is (items, outputs). `mix` has each class's share of the source, if they form clusters there.

    A shift in the signals moves whole classes across a boundary, and moving the boundaries back restores the mix. If
    the mix truly differs, that fills some class with the fringes of others, and the boundaries stay where they were.
    """
    outputs = torch.stack([it * (MOST_LEAD / _leads(it).mean()).clamp(max=1) for it in votes]).mean(0)
    moved = None if mix is None else _cleanly_moved(outputs, mix.clone())
    return Guess((SHARPNESS * (outputs if moved is None else moved)).softmax(1), moved is not None)


def _cleanly_moved(outputs: Tensor, mix: Tensor) -> Tensor | None:
    """If the whole mix cannot be restored, the classes that need the most help may be absent, and are left alone."""
    common = len(outputs) * mix >= FEWEST_EXPECTED
    for _ in range(1 + int(MOST_ABSENT * len(mix))):
        if common.sum() < 2:
            break
        balanced = _with_mix(outputs, mix, common)
        leads = _leads(moved := _into_gaps(balanced, mix, common))
        typical = torch.stack([leads[moved.argmax(1) == it].median() for it in common.nonzero()])  # NaN, if empty
        if (typical >= CLEAR_LEAD).all() and (leads < CLEAR_LEAD).float().mean() <= MOST_UNCLEAR:
            return moved
        absent = (balanced - outputs)[0].masked_fill(~common, -torch.inf).argmax()
        common[absent], mix[absent] = False, outputs.softmax(1)[:, absent].mean() + 1e-6
        mix[common] *= (1 - mix[~common].sum()).clamp(min=1e-6) / mix[common].sum()
    return None


def _leads(outputs: Tensor) -> Tensor:
    return -outputs.topk(2).values.diff()[:, 0]


def _with_mix(outputs: Tensor, mix: Tensor, common: Tensor) -> Tensor:
    """With an offset for each common class, at which the mean probabilities are `mix`."""
    offset = torch.zeros_like(mix)
    for _ in range(100):
        offset += common * (mix / (outputs + offset).softmax(1).mean(0).clamp(min=1e-9)).log()
    return outputs + offset


def _into_gaps(outputs: Tensor, mix: Tensor, common: Tensor) -> Tensor:
    """With the boundaries moved to where few items lie, as far as the mix stays close."""
    offset = torch.zeros_like(mix)

    def cost() -> Tensor:
        chances = (SHARPNESS * (outputs + common * offset)).softmax(1)
        shares = chances.mean(0) + 1e-6
        return PULL_TO_MIX * (shares * (shares / mix).log()).sum() - chances.square().sum(1).mean()

    minimise(cost, offset)
    return outputs + common * offset
