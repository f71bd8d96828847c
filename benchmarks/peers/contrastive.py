"""SimCLR, MoCo, BYOL and SwAV from lightly's parts, and the first three by selfEEG's own `fit`."""

import copy

import selfeeg
import torch
import torchvision
from lightly import loss as losses
from lightly.models.modules import SwaVPrototypes
from lightly.models.utils import update_momentum
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, Dataset

from peers.common import Network, ecg_views, perceptron

QUEUE, PROTOTYPES = 256, 50


class ImagePairs(Dataset):
    def __init__(self, trial, transform=None):
        self.images = [Image.fromarray(it) for it in trial.x.numpy()]
        heavy = {"cj_hue": 0.4, "min_scale": 0.01, "random_gray_scale": 0, "vf_prob": 0.5, "rr_prob": 0.5}
        self.views = transform or SimCLRTransform(trial.crop, **heavy)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.views(self.images[index])


def encoder_and_pairs(trial):
    """Tuned for bfloat16, an image network is also channels-last."""
    if trial.x.ndim == 3:
        return Network(trial), ((ecg_views(x), ecg_views(x)) for x, _ in trial.batches())
    body = nn.Sequential(*list(torchvision.models.resnet18().children())[:-1], nn.Flatten())
    body.to(memory_format=torch.channels_last if trial.bfloat16 else torch.contiguous_format)
    return body, trial.batches(ImagePairs(trial), workers=True)


def simclr(trial, encoder=None, pairs=None, temperature=0.5):
    if encoder is None:
        encoder, pairs = encoder_and_pairs(trial)
    network, loss = nn.Sequential(encoder, perceptron(512, 512, 128)), losses.NTXentLoss(temperature)
    trial.loop(trial.adam(network), lambda first, second: loss(network(first), network(second)), pairs)


def moco(trial):
    encoder, pairs = encoder_and_pairs(trial)
    network = nn.Sequential(encoder, perceptron(512, 512, 128)).to(trial.device)
    slow, loss = copy.deepcopy(network).requires_grad_(False), losses.NTXentLoss(0.3, (QUEUE, 128)).to(trial.device)

    def loss_of(first, second):
        update_momentum(network, slow, 0.99)
        return loss(network(first), slow(second))

    trial.loop(trial.adam(network), loss_of, pairs)


def byol(trial):
    encoder, pairs = encoder_and_pairs(trial)
    network = nn.Sequential(encoder, perceptron(512, 512, 128, norm=True)).to(trial.device)
    slow, guess = copy.deepcopy(network).requires_grad_(False), perceptron(128, 512, 128, norm=True)
    loss = losses.NegativeCosineSimilarity()

    def loss_of(first, second):
        update_momentum(network, slow, 0.99)
        return loss(guess(network(first)), slow(second)) + loss(guess(network(second)), slow(first))

    trial.loop(trial.adam(network, guess), loss_of, pairs)


def swav(trial):
    encoder, pairs = encoder_and_pairs(trial)
    network = nn.Sequential(encoder, perceptron(512, 512, 128, norm=True))
    prototypes, loss = SwaVPrototypes(128, PROTOTYPES), losses.SwaVLoss()

    def loss_of(*views):
        prototypes.normalize()
        return loss([prototypes(nn.functional.normalize(network(it), dim=1)) for it in views], [])

    trial.loop(trial.adam(network, prototypes), loss_of, pairs)


def by_selfeeg(name, trial):
    encoder, head, options = Network(trial), perceptron(512, 512, 128, norm=name == "byol"), {}
    if name == "simclr":
        model, options = selfeeg.ssl.SimCLR(encoder, head), {"cat_augmentations": True}
    elif name == "moco":
        model = selfeeg.ssl.MoCo(encoder, head, feat_size=128, bank_size=2 * trial.batch_size, m=0.99)
    else:
        model = selfeeg.ssl.BYOL(encoder, head, perceptron(128, 512, 128, norm=True), m=0.99)
    register_optimizer_step_post_hook(lambda *_: trial.tick())
    batches = DataLoader(trial.x, trial.batch_size, shuffle=True, drop_last=True)
    with trial.autocast():
        model.fit(batches, 10**6, trial.adam(model), ecg_views, verbose=False, device=trial.device, **options)
