"""A user's own encoders and objectives."""

from collections.abc import Callable
from functools import partial
from typing import cast

from torch import nn

from fewlabel.core.errors import UserError
from fewlabel.core.registry import taken
from fewlabel.nets.descriptors import Descriptors
from fewlabel.nets.encoder import BODIES
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.nets.own import OwnBody
from fewlabel.nets.texture import Texture
from fewlabel.objectives import ADAPTATION, PRETRAINING
from fewlabel.objectives.adaptation import Adaptation
from fewlabel.objectives.base import Pretraining

Builder = Callable[..., nn.Module]


def register[Own: Builder](own: Own) -> Own:
    """Make an encoder or an objective known in this process, by its `__name__`. It also serves as a decorator.

    An objective is a subclass of `Pretraining` or `Adaptation`. An encoder is a class or a function that takes the
    numbers of channels and samples, and gives a module from (batch, channels, samples) to (batch, features).

    Giving one as `encoder` or `method` registers it too. A saved model holds only the encoder's name, so another
    process must register that encoder before it loads the model.
    """
    name, parents = getattr(own, "__name__", ""), getattr(own, "__mro__", ())
    if not name.isidentifier():
        raise UserError(
            f"Give a class or a named function that builds the network, not a {type(own).__name__} object: each fold "
            "builds its own, and a saved model knows it by name."
        )
    if Pretraining in parents:
        PRETRAINING.add(name, cast(type[Pretraining], own))
    elif Adaptation in parents:
        ADAPTATION.add(name, cast(type[Adaptation], own))
    elif name in (MiniRocket.name, Descriptors.name, Texture.name):
        raise taken(name)
    else:
        BODIES.add(name, partial(OwnBody, own))
    return own
