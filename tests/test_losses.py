"""Each loss against lightly's, or against a slow and obvious version."""

import math

import pytest
import torch
from helpers import encoder_and_views
from lightly.loss import NegativeCosineSimilarity, NTXentLoss, SwaVLoss
from torch import nn
from torch.nn.functional import normalize

import fewlabel as fl
from fewlabel.augment.views import ViewPlan
from fewlabel.data.batches import Batch
from fewlabel.objectives.byol import BYOL, direction_error
from fewlabel.objectives.mae import MAE
from fewlabel.objectives.memory import Follower, Queue
from fewlabel.objectives.moco import info_nce
from fewlabel.objectives.simclr import nt_xent
from fewlabel.objectives.swav import SwAV, sinkhorn, swapped_loss
from fewlabel.objectives.tstcc import TSTCC, class_contrast


def drawn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)), requires_grad=True)


def assert_agree(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    gradients = (torch.autograd.grad(loss, inputs, retain_graph=True) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def weights(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize("pairs", [2, 7, 64])
@pytest.mark.parametrize("temperature", [0.05, 0.5])
def test_nt_xent_agrees_with_lightly_in_value_and_gradient(pairs, temperature):
    views = torch.randn(2, pairs, 16, generator=torch.Generator().manual_seed(pairs), requires_grad=True)
    ours, theirs = nt_xent(*views, temperature=temperature), NTXentLoss(temperature=temperature)(*views)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, views), torch.autograd.grad(theirs, views))


def test_nt_xent_of_identical_views_is_the_log_of_the_candidates():
    assert nt_xent(torch.ones(5, 4), 3 * torch.ones(5, 4)).item() == pytest.approx(math.log(9))


def test_nt_xent_stays_in_float32_under_autocast():
    first, second = torch.randn(2, 8, 16).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        loss = nt_xent(first, second)
    assert torch.equal(loss, nt_xent(first.float(), second.float()))


@pytest.mark.parametrize("temperature", [0.07, 0.5])
def test_mocos_loss_agrees_with_lightly(temperature):
    queries, keys = drawn(2, 6, 16)
    theirs = NTXentLoss(temperature=temperature, memory_bank_size=(20, 16))
    negatives = theirs.memory_bank.bank.clone()
    assert_agree(info_nce(queries, keys, negatives, temperature=temperature), theirs(queries, keys), queries)


def test_byols_loss_agrees_with_lightly_and_pairs_each_view_with_the_other():
    x, flipped = drawn(6, 2, 32), ViewPlan(second={"negate": 1})
    assert direction_error(x[:, 0], -3 * x[:, 0]).item() == pytest.approx(4)
    byol = BYOL(*encoder_and_views(plan=flipped)).eval()
    theirs = sum(
        2 + 2 * NegativeCosineSimilarity()(byol.predictor(byol.online(it)), byol.follower(-it)) for it in (x, -x)
    )
    assert_agree(byol(Batch(x.detach())), theirs, list(byol.online.parameters()))


@pytest.mark.parametrize("queued", [0, 30])
def test_swavs_loss_agrees_with_lightly(queued):
    raw = drawn(2, 12, 10)
    scores, earlier = 0.5 * raw.tanh(), 0.5 * torch.rand(queued, 10)
    theirs = SwaVLoss()(list(scores), [], [earlier, earlier] if queued else None)[0]
    assert_agree(swapped_loss(scores, earlier), theirs, raw)


def test_sinkhorn_spreads_samples_over_prototypes_and_stays_finite():
    scores = torch.rand(40, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(sinkhorn(scores).sum(1), torch.ones(40))
    torch.testing.assert_close(sinkhorn(scores, iterations=500).sum(0), torch.full((8,), 5.0), atol=0.02, rtol=0)
    assert sinkhorn((scores - 0.5).sign().half(), epsilon=0.005).isfinite().all()


def test_swavs_prototypes_learn_only_after_the_first_epoch():
    swav, moved = SwAV(*encoder_and_views(), prototypes=10), []
    swav.size_for(windows=11, batch_size=4)
    for _ in range(3):
        moved.append(torch.autograd.grad(swav(Batch(torch.randn(4, 2, 40))), swav.prototypes)[0].any().item())
        with torch.no_grad():
            swav.after_step(torch.zeros(()))
    assert moved == [False, False, True]
    assert len(swav.queue.vectors) == 6


def test_a_queue_wraps_at_any_size():
    queue = Queue(5, 1)
    for first in (0, 3, 6):
        queue.push(torch.arange(first, first + 3.0)[:, None])
    assert sorted(queue.vectors.flatten().tolist()) == [4, 5, 6, 7, 8]
    queue.push(torch.arange(10, 17.0)[:, None])
    assert sorted(queue.vectors.flatten().tolist()) == [12, 13, 14, 15, 16]


@pytest.mark.parametrize("momentum", [0, 0.9, 1])
def test_a_follower_moves_by_its_momentum_and_learns_nothing_itself(momentum):
    leader = nn.BatchNorm1d(1)
    follower = Follower(leader).train()
    leader.weight.data += 10
    leader.running_mean += 10
    assert not follower(torch.randn(8, 1) + 5).requires_grad
    follower.follow(leader, momentum)
    moved = [follower.network.weight.item() - 1, follower.network.running_mean.item()]
    assert moved == pytest.approx([10 * (1 - momentum)] * 2)


def test_byols_momentum_rises_to_one(monkeypatch):
    byol, seen = BYOL(*encoder_and_views(), momentum=0.9), []
    monkeypatch.setattr(byol.follower, "follow", lambda _, momentum: seen.append(momentum.item()))
    for progress in (0.0, 0.5, 1.0):
        byol.after_step(torch.tensor(progress))
    assert seen == pytest.approx([0.9, 0.95, 1])


@pytest.mark.parametrize("cross_view", [True, False])
@pytest.mark.parametrize("last", [(0, 11), (7, 3)])
def test_ts_tcc_agrees_with_the_papers_equations_as_loops(cross_view, last, monkeypatch):
    encoder, views = encoder_and_views(9, 128, "tstcc", ViewPlan(second={"negate": 1}))
    model, x = TSTCC(encoder, views, horizon=6, cross_view=cross_view).eval(), torch.randn(4, 9, 128)
    assert [weights(part) for part in (model.context, model.guess, model.projector)] == [226_856, 77_568, 8_672]
    steps = [normalize(encoder.body.steps(encoder.scale(view)), dim=2) for view in (x, -x)]
    temporal, contexts = 0, []
    for view, t in enumerate(last):
        # Cut at t rather than masked, and with every token going through every block.
        tokens = torch.cat([model.context.token.expand(4, 1, -1), model.context.embed(steps[view][:, : t + 1])], 1)
        contexts.append(nn.Sequential(*model.context.blocks)(tokens)[:, 0])
        for k in range(6):
            for i in range(4):
                guess = model.guess(contexts[-1][i]).view(6, 128)[k]
                scores = torch.stack([guess @ future for future in steps[view ^ cross_view][:, t + 1 + k]])
                temporal -= torch.log(scores[i].exp() / scores.exp().sum()) / (6 * 4)
    expected = temporal + 0.7 * NTXentLoss(temperature=0.2)(*map(model.projector, contexts))
    monkeypatch.setattr(torch, "randint", lambda high, *_, **__: torch.tensor(last).clamp(max=high - 1))
    assert_agree(model(Batch(x)), expected, list(model.parameters()))


def test_ts_tcc_says_when_the_encoder_has_too_few_steps():
    with pytest.raises(fl.UserError, match="guesses 6 steps ahead, but compact makes only 2"):
        TSTCC(*encoder_and_views(), horizon=6)


@pytest.mark.parametrize("labels", [[0, 1, 0, 2, 1], [0, 0, 0, 0, 0], [0, 1, 2, 3, 4]])
def test_the_class_aware_loss_agrees_with_a_loop(labels):
    views = drawn(2, 5, 8)
    vectors, expected = normalize(views.flatten(0, 1), dim=1), 0
    for i in range(10):
        total = sum((vectors[i] @ vectors[m] / 0.2).exp() for m in range(10) if m != i)
        partners = [q for q in range(10) if q != i and labels[q % 5] == labels[i % 5]]
        expected -= sum(((vectors[i] @ vectors[q] / 0.2).exp() / total).log() for q in partners) / len(partners) / 10
    assert_agree(class_contrast(*views, torch.eye(5)[labels], temperature=0.2), expected, views)


def test_maes_loss_is_the_mean_over_exactly_the_hidden_patches():
    mae, x = MAE(*encoder_and_views(3, 160, "small-transformer", ViewPlan())), torch.randn(2, 3, 160)
    orders = torch.rand(2, 16).argsort(1)
    mae.draw_order = lambda _: orders
    errors = []
    for patches, order in zip(mae.body.patches(mae.encoder.scale(x)), orders.tolist(), strict=True):
        first, *seen = mae.body.tokens(patches[None], torch.tensor([order[:4]]))[0]
        tokens = [first, *(seen[order.index(at)] if at in order[:4] else mae.mask_token for at in range(16))]
        guess = mae.decoder((torch.stack(tokens) + mae.positions)[None])[0, 1:]
        errors += [(guess[at] - patches[at]) ** 2 for at in order[4:]]
    assert_agree(mae(Batch(x)), torch.cat(errors).mean(), mae.positions)


def test_mae_cannot_see_what_it_hides_and_hides_the_same_share_of_each_window(monkeypatch):
    mae = MAE(*encoder_and_views(3, 160, "small-transformer", ViewPlan()))
    assert weights(mae) - weights(mae.encoder) == 102_942 - 4 * 64  # the paper's decoder has four more positions
    masks, fill_in = [], mae.fill_in
    monkeypatch.setattr(mae, "fill_in", lambda patches, *both: masks.append(both) or fill_in(patches, *both))
    mae(Batch(torch.randn(20, 3, 160)))
    ((shown, hidden),) = masks
    assert [len(set(row)) for row in shown.tolist()] == [4] * 20
    assert len(shown.sort().values.unique(dim=0)) > 15
    patches = drawn(20, 16, 30)
    (gradient,) = torch.autograd.grad(fill_in(patches, shown, hidden).square().sum(), patches)
    assert torch.equal(gradient.any(2), torch.zeros(20, 16, dtype=bool).scatter(1, shown, True))


@pytest.mark.parametrize(
    ("name", "ratio", "message"), [("compact", 0.5, "transformer"), ("transformer", 0.99, "shows 0")]
)
def test_mae_refuses_what_it_cannot_mask(name, ratio, message):
    with pytest.raises(fl.UserError, match=message):
        MAE(*encoder_and_views(name=name), ratio=ratio)
