"""The objectives that adapt, against their definitions."""

import copy
import math
from itertools import product

import numpy as np
import pytest
import torch
from capture import require_capturable
from helpers import CPU, encoder_and_views, source_of, tones
from torch import nn
from torch.nn.functional import cross_entropy

from fewlabel.augment import restyle
from fewlabel.augment.restyle import LogSpectrum, Restyle
from fewlabel.core.errors import UserError
from fewlabel.models.votes import guess
from fewlabel.nets.adast import ADASTBody, Attention
from fewlabel.objectives import ADAPTATION, adast, adversarial
from fewlabel.objectives.adast import similarity
from fewlabel.objectives.adversarial import Discriminator, reversed_gradient
from fewlabel.objectives.moments import coral, mmd
from fewlabel.train import step
from fewlabel.train.loop import train
from fewlabel.train.schedule import Optimiser, Schedule

LABELS = torch.eye(3).repeat(4, 1)
SOURCE, TARGET = tones([2, 6, 14] * 4, 0, 3, 40), 1.5 * tones([2, 6, 14] * 3, 1, 3, 40)


def prepared(name, kind="class", body=None, device=CPU, **options):
    encoder, views = encoder_and_views(3, 40, body or ("adast-attention" if name == "adast" else "adast"))
    other = source_of(TARGET, 16, device)
    objective = ADAPTATION[name](
        encoder,
        nn.Linear(encoder.width, 3),
        views,
        kind,
        other.windows,
        Restyle(torch.full((3, 21), 0.3)),
        **options,
    )
    return objective, source_of(SOURCE, 16, device, LABELS, other=other)


def size(module):
    return sum(weight.numel() for weight in module.parameters())


def changed(module, before):
    return {name for name, value in module.state_dict().items() if not torch.equal(value, before[name])}


@pytest.mark.parametrize(("name", "kind"), list(product(ADAPTATION, ["class", "multilabel"])))
def test_a_step_never_involves_the_host(name, kind):
    objective, _ = prepared(name, kind)
    require_capturable(objective, targets=True)
    assert all(weight.grad is not None for weight in objective.parameters() if weight.requires_grad)


@pytest.mark.parametrize("name", ADAPTATION)
def test_every_method_learns_to_answer_for_the_target(name):
    objective, source = prepared(name)
    train(objective, source, Schedule(steps=45, rate=2e-3, betas=(0.5, 0.99)))
    objective.finish()
    answers = objective.head(objective.encoder(torch.from_numpy(TARGET))).argmax(1)
    assert (answers == torch.arange(9) % 3).sum() >= 8


@pytest.mark.parametrize("name", ADAPTATION)
def test_every_method_runs_in_bfloat16_and_resumes_exactly(name, monkeypatch, tmp_path):
    monkeypatch.setattr("fewlabel.train.loop.STEPS_PER_CHECK", 1)
    monkeypatch.setattr("fewlabel.train.loop.CHECKPOINT_SECONDS", 0)
    schedule, path = Schedule(steps=6, rate=1e-3), tmp_path / "state"

    def stop(taken):
        if taken == 4:
            raise KeyboardInterrupt

    whole = train(*prepared(name), schedule)
    with pytest.raises(KeyboardInterrupt):
        train(*prepared(name), schedule, checkpoint=path, monitors=[stop])
    assert torch.equal(train(*prepared(name), schedule, checkpoint=path), whole)
    monkeypatch.setattr("fewlabel.train.device.has_bfloat16", lambda device: True)
    assert train(*prepared(name), schedule.replaced(steps=3)).isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ADAPTATION)
def test_every_method_is_captured_on_a_gpu(name):
    objective, source = prepared(name, device=torch.device("cuda:0"))
    train(objective, source, Schedule(steps=60, rate=2e-3, betas=(0.5, 0.99)))
    objective.finish()
    answers = objective.head(objective.encoder(torch.from_numpy(TARGET).cuda())).argmax(1).cpu()
    assert (answers == torch.arange(9) % 3).sum() >= 8


def test_the_networks_have_the_papers_sizes():
    sleep, motion = ADASTBody(1, 3000, attention=True), ADASTBody(9, 128)
    assert (size(sleep.layers), size(sleep.attention), size(Discriminator(3712))) == (83_168, 16_512, 381_501)
    assert (size(motion), motion.length, sleep.length) == (200_128, 18, 29)
    assert sleep(torch.zeros(2, 1, 3000)).shape == (2, 3712)


def test_attention_without_queries_gives_the_time_average():
    attention, steps = Attention(8), torch.randn(2, 5, 8)
    for weight in attention.query.parameters():
        nn.init.zeros_(weight)
    torch.testing.assert_close(attention(steps), steps.mean(1, keepdim=True).expand_as(steps))


def test_adasts_loss_is_the_papers():
    objective, source = prepared("adast", source_weight=0.3, target_weight=0.2, penalty=5.0)
    objective.views = nn.Identity()
    objective.before_phase(2)
    source.fill(0)
    batch, (first, second), body = source.batch, objective.classifiers, objective.encoder.body
    own, other = (body.steps(objective.encoder.scale(x)) for x in (batch.x, batch.other.x))
    own, other = objective.source_attention(own).flatten(1), body.attention(other).flatten(1)
    is_source = objective.discriminator(torch.cat([own, other])).sigmoid()[:, 0]
    told = -torch.cat([is_source[:12], 1 - is_source[12:]]).log().mean()
    fooled = -torch.cat([1 - is_source[:12], is_source[12:]]).log().mean()
    guesses = (first(other) + second(other)).argmax(1)
    expected = fooled + 5 * (first.weight.flatten() @ second.weight.flatten()).abs()
    for classifier in (first, second):
        expected += 0.3 * cross_entropy(classifier(own), batch.target) + 0.2 * cross_entropy(classifier(other), guesses)
    phase = objective.phases()[2]
    losses = [update.loss(phase.shared(batch)) for update in phase.updates]
    torch.testing.assert_close(losses, [told, expected])
    objective.finish()
    assert torch.equal(objective.head(other).argmax(1), guesses)


def test_each_of_adasts_updates_changes_only_its_own_weights():
    objective, source = prepared("adast")
    source.fill(0)
    taken = step.Step(objective, objective.phases()[0], source.batch, optimiser=Optimiser(rate=1), capture=False)
    before, seen = copy.deepcopy(objective.state_dict()), []

    def note(*_):
        seen.append(
            {name.split(".")[0] for name in changed(objective, before) & dict(objective.named_parameters()).keys()}
        )
        before.update(copy.deepcopy(objective.state_dict()))

    for optimiser in taken.optimisers:
        optimiser.register_step_post_hook(note)
    taken(1e-3, 0)
    assert seen == [{"discriminator"}, {"encoder", "head", "source_attention", "classifiers"}]


def test_each_domains_attention_learns_from_that_domain_alone():
    objective, source = prepared("adast")
    source.fill(0)
    attentions = objective.source_attention, objective.encoder.body.attention
    for side, features in enumerate(objective.features(source.batch)):
        gradients = torch.autograd.grad(
            features.square().sum(), [it.key.weight for it in attentions], allow_unused=True
        )
        assert [it is not None for it in gradients] == [side == 0, side == 1]


def test_adast_labels_every_target_window_once_a_round_and_leaves_batch_statistics_alone(monkeypatch):
    objective, source = prepared("adast", rounds=3)
    before = copy.deepcopy(objective.state_dict())
    objective.train().before_phase(2)
    assert changed(objective, before) == {"guesses"}
    assert objective.guesses.sum(1).tolist() == [1] * len(TARGET)
    passes, windows = [], objective.target_windows
    monkeypatch.setattr(objective, "target_windows", lambda: passes.append(1) or windows())
    train(objective, source, Schedule(steps=12, rate=1e-3))
    assert len(passes) == 3


def test_all_eight_ablations_run_and_differ():
    runs = {
        tuple(
            train(
                *prepared("adast", body=body, dual_classifiers=dual, self_training=own), Schedule(steps=6, rate=1e-3)
            ).tolist()
        )
        for body, dual, own in product(["adast", "adast-attention"], [False, True], [False, True])
    }
    assert len(runs) == 8


def test_the_classifiers_similarity(monkeypatch):
    monkeypatch.setattr(adast, "COLUMNS_AT_ONCE", 3)
    first, second = torch.randn(2, 4, 10)
    assert similarity(first, second) == similarity(second, first) == similarity(first, -second)
    assert similarity(first, first) == pytest.approx(first.norm() ** 2)
    assert similarity(torch.eye(2), torch.eye(2).flip(0)) == 0
    assert similarity(first, second, matrix=True) == pytest.approx((first.T @ second).abs().sum())


@pytest.mark.parametrize("seed", range(3))
def test_coral_and_mmd_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(7, 5)), rng.normal(1, 2, (4, 5))
    both = [*first, *second]
    typical = sum(((a - b) ** 2).sum() for a in both for b in both) / (11 * 10)

    def mean_kernel(these, those):
        widths = typical * np.array([0.25, 0.5, 1, 2, 4])
        return np.mean([np.exp(-((a - b) ** 2).sum() / widths).sum() for a in these for b in those])

    expected = {
        coral: ((np.cov(first.T) - np.cov(second.T)) ** 2).sum() / (4 * 25),
        mmd: mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second),
    }
    a, b = torch.tensor(first, requires_grad=True), torch.tensor(second)
    for distance, value in expected.items():
        assert [distance(a, b).item(), distance(b, a).item()] == pytest.approx([value] * 2, rel=1e-4)
        assert torch.autograd.grad(distance(a, b), a)[0].abs().min() > 0
        assert [distance(a, a).item(), distance(a * 0, b * 0).item()] == pytest.approx([0, 0], abs=1e-5)
    assert coral(a, a + 3).item() == pytest.approx(0, abs=1e-5)
    assert mmd(a, a + 3) > 1


def test_the_reversal_and_its_strength():
    x = torch.randn(4, requires_grad=True)
    assert torch.equal(y := reversed_gradient(x, 0.3), x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == pytest.approx([-0.3] * 4)
    objective, _ = prepared("dann")
    objective.after_step(torch.tensor(0.2))
    assert objective.strength.item() == pytest.approx(2 / (1 + math.exp(-2)) - 1)


def test_cdan_shows_the_outer_product_with_probabilities_unless_it_is_too_wide(monkeypatch):
    objective, _ = prepared("cdan")
    features = torch.randn(2, objective.encoder.width)
    expected = torch.outer(objective.head(features).softmax(1)[1], features[1]).flatten()
    torch.testing.assert_close(objective.shown(features)[1], expected)
    monkeypatch.setattr(adversarial, "WIDEST_PRODUCT", 100)
    assert prepared("cdan")[0].shown(features).shape == features.shape
    with pytest.raises(UserError, match="classes"):
        prepared("cdan", "number")


def test_adabn_changes_batch_statistics_to_the_targets_and_no_weight():
    objective, _ = prepared("adabn")
    before = copy.deepcopy(objective.state_dict())
    objective.finish()
    assert {name.rpartition(".")[2] for name in changed(objective, before)} == {
        "running_mean",
        "running_var",
        "num_batches_tracked",
    }
    convolution, norm, *_ = objective.encoder.body.layers[0]
    expected = convolution(objective.encoder.scale(torch.from_numpy(TARGET))[:, :, None]).mean((0, 2, 3))
    torch.testing.assert_close(norm.running_mean, expected)


def test_addas_second_phase_leaves_the_classifier_and_the_sources_encoder_alone():
    objective, source = prepared("adda")
    halfway = {}

    def keep(taken):
        if taken == 4:
            halfway.update(copy.deepcopy(objective.state_dict()))

    train(objective, source, Schedule(steps=6, rate=1e-3), monitors=[keep])
    assert {name.split(".")[0] for name in changed(objective, halfway)} == {"encoder", "discriminator"}


def votes_for(counts, bias):
    """Two noisy voters, for which each class's items lead by 4 before the `bias`."""
    truth = torch.repeat_interleave(torch.tensor(counts))
    noise = 0.4 * torch.randn(2, len(truth), 3, generator=torch.Generator().manual_seed(0))
    return truth, list(4 * torch.eye(3)[truth] + torch.tensor(bias) + noise)


def test_the_vote_restores_a_class_that_a_shift_hid():
    truth, votes = votes_for([35, 30, 25], [0, -5.0, 0])
    assert not (votes[0].argmax(1) == 1).all()
    vote = guess(votes, torch.full((3,), 1 / 3))
    assert vote.rebalanced
    assert torch.equal(vote.targets.argmax(1), truth)


def test_the_vote_restores_a_hidden_class_beside_an_absent_one():
    truth = torch.arange(5).repeat(20)
    outputs = (
        4 * torch.eye(6)[truth]
        - 5 * torch.eye(6)[1]
        + 0.2 * torch.randn(100, 6, generator=torch.Generator().manual_seed(0))
    )
    outputs += torch.tensor([1, 0, 0, 0, 0, -4])
    assert torch.equal(guess([outputs], torch.full((6,), 1 / 6)).targets.argmax(1), truth)
    assert not (guess([outputs], None).targets.argmax(1) == 1).any()


@pytest.mark.parametrize("counts", [[90, 0, 0], [60, 30, 0], [45, 45, 0], [75, 10, 5], [2, 1, 0]])
def test_the_vote_keeps_a_class_mix_that_truly_differs(counts):
    truth, votes = votes_for(counts, [0.0, 0, 0])
    assert torch.equal(guess(votes, torch.full((3,), 1 / 3)).targets.argmax(1), truth)


def test_restyling_gives_a_window_the_other_domains_gain_and_spectrum(monkeypatch):
    x = 5 + torch.randn(200, 2, 256)
    other = 0.5 * (x + x.roll(1, -1)) * torch.tensor([[1.0], [3.0]])
    change = (LogSpectrum()(other) - LogSpectrum()(x)).mean(0).view(2, -1)
    monkeypatch.setattr(torch, "rand", lambda *shape, device: torch.full(shape, 1 / restyle.MOST_STRENGTH))
    styled = Restyle(change)(x)
    assert (LogSpectrum()(styled) - LogSpectrum()(other)).mean(0).view(2, -1)[:, :-4].abs().max() < 0.1
    torch.testing.assert_close(styled.mean(-1), x.mean(-1), atol=0.02, rtol=0)


def test_a_noisier_domain_is_imitated_by_noise_rather_than_by_sharper_waves(monkeypatch):
    torch.manual_seed(0)
    x = torch.sin(torch.arange(256) / 3 + 6 * torch.rand(200, 2, 1)) + 0.05 * torch.randn(200, 2, 256)
    own, other = (LogSpectrum()(it).mean(0).view(2, -1) for it in (x, 0.5 * x + 0.1 * torch.randn_like(x)))
    monkeypatch.setattr(restyle, "NOISY_STRENGTHS", (1, 1))
    styled = Restyle(other - own).with_noise(own, x, torch.Generator().manual_seed(0))
    assert (LogSpectrum()(styled).mean(0).view(2, -1) - other).abs().mean() < 0.06
    assert (styled - 0.5 * x).std() == pytest.approx(0.1, abs=0.02)
