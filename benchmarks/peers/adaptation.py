"""DANN, CDAN, Deep CORAL and MMD by skada's own `fit`, and plain PyTorch loops for the methods that it lacks."""

import copy

import numpy as np
import torch
from lightly.loss import NTXentLoss
from skada import deep
from torch import nn
from torch.nn.functional import cross_entropy, kl_div, normalize, softplus
from torch.optim.optimizer import register_optimizer_step_post_hook

from peers.common import Network, ecg_views, perceptron

CLASSES = 5


class Classifier(nn.Module):
    def __init__(self, trial):
        super().__init__()
        self.encoder = Network(trial)
        self.head = nn.Linear(self.encoder.width, CLASSES)

    def forward(self, x, sample_weight=None):
        return self.head(self.encoder(x))


class Critic(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = perceptron(width, 100, 100, 1)

    def forward(self, x, sample_weight=None):
        """For skada, which wants chances in float32."""
        return self.layers(x).float().sigmoid().flatten()

    def loss(self, ones, zeros):
        return softplus(torch.cat([-self.layers(ones), self.layers(zeros)])).mean()


def by_skada(name, trial):
    network = Classifier(trial)
    width = network.encoder.width * (CLASSES if name == "cdan" else 1)
    method, options = {
        "dann": (deep.DANN, {"domain_classifier": Critic(width)}),
        "cdan": (deep.CDAN, {"domain_classifier": Critic(width), "max_features": width}),
        "coral": (deep.DeepCoral, {}),
        "mmd": (deep.DAN, {}),
    }[name]
    common = {"max_epochs": 10**6, "train_split": None, "verbose": 0, "device": trial.device}
    adam = {"optimizer": torch.optim.AdamW, "optimizer__fused": True, "lr": 1e-3}
    model = method(network, "encoder", batch_size=trial.batch_size, **common, **adam, **options)
    register_optimizer_step_post_hook(lambda *_: trial.tick())
    with trial.autocast():
        model.fit(trial.x.numpy(), trial.y.numpy(), sample_domain=np.resize([1, -2], len(trial.x)))


def both_domains(trial):
    return ((x, y, other, guess) for (x, y), (other, guess) in zip(trial.batches(), trial.batches(), strict=True))


def source_only(trial):
    network = Classifier(trial)
    trial.loop(trial.adam(network), lambda x, y: cross_entropy(network(x), y))


def joint(trial):
    network, projector, contrast = Classifier(trial), perceptron(256, 256, 128), NTXentLoss(0.4)

    def loss_of(x, y, other, _):
        views = [network.encoder(ecg_views(it)) for it in (x, x, other, other)]
        first, second, third, fourth = map(projector, views)
        labelled = cross_entropy(network.head(torch.cat(views[:2])), y.repeat(2))
        return labelled + (contrast(first, second) + contrast(third, fourth)) / 2

    trial.loop(trial.adam(network, projector), loss_of, both_domains(trial))


def against_critic(trial, critic, modules, features_of, loss_of):
    """The critic learns from the same pass that the network then learns from."""
    own, theirs = trial.adam(*modules), trial.adam(critic)
    for x, y, other, guess in both_domains(trial):
        with trial.autocast():
            source, target = features_of(x, other)
        trial.step(theirs, lambda: critic.loss(source.detach(), target.detach()))  # noqa: B023
        trial.step(own, lambda: loss_of(source, target, x, y, other, guess))  # noqa: B023
        trial.tick()


class Attention(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.query, self.key = nn.Conv1d(depth, depth // 2, 1), nn.Conv1d(depth, depth // 2, 1)

    def forward(self, x):
        return (x @ (self.key(x).mT @ self.query(x)).softmax(1)).flatten(1)


def adast(trial):
    """Its phase of self-training."""
    encoder = Network(trial)
    critic, attentions = Critic(encoder.width), [Attention(encoder.depth) for _ in range(2)]
    heads = [nn.Linear(encoder.width, CLASSES) for _ in range(2)]

    def loss_of(source, target, x, y, other, guess):
        labelled = sum(0.1 * cross_entropy(it(source), y) + 0.01 * cross_entropy(it(target), guess) for it in heads)
        return critic.loss(target, source) + labelled + 1e-3 * (heads[0].weight * heads[1].weight).sum().abs()

    def features_of(*domains):
        return [attend(encoder.layers(x)) for attend, x in zip(attentions, domains, strict=True)]

    against_critic(trial, critic, [encoder, *attentions, *heads], features_of, loss_of)


def adda(trial):
    """Its second phase."""
    encoder = Network(trial).to(trial.device)
    frozen, critic = copy.deepcopy(encoder).requires_grad_(False).eval(), Critic(encoder.width)
    for layer in encoder.modules():
        layer.training = not isinstance(layer, nn.Dropout)

    def loss_of(source, target, *_):
        return critic.loss(target, target[:0])

    against_critic(trial, critic, [encoder], lambda x, other: (frozen(x), encoder(other)), loss_of)


def dirtt(trial):
    """Its first phase, with virtual adversarial training in both domains."""
    network = Classifier(trial)
    critic = Critic(network.encoder.width)

    def roughness(x, outputs):
        def moved(direction, length):
            changed = network(x + length * normalize(direction.flatten(1)).view_as(x))
            return kl_div(changed.log_softmax(1), outputs.detach().softmax(1), reduction="batchmean")

        start = torch.randn_like(x, requires_grad=True)
        return moved(*torch.autograd.grad(moved(start, 0.35), start), 3.5)

    def loss_of(source, target, x, y, other, _):
        ours, theirs = network.head(source), network.head(target)
        unclustered = roughness(other, theirs) + cross_entropy(theirs, theirs.softmax(1))
        return cross_entropy(ours, y) + roughness(x, ours) + 0.01 * (critic.loss(target, source) + unclustered)

    against_critic(trial, critic, [network], lambda *domains: map(network.encoder, domains), loss_of)
