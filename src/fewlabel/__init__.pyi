# The public names. Each is imported on first use, so that `fewlabel --help` does not wait for torch.
from .core.errors import UserError as UserError
from .core.settings import Settings as Settings
from .data.cohort import Cohort as Cohort
from .models.model import Model as Model
from .models.pretrained import Embedding as Embedding
from .models.pretrained import Pretrained as Pretrained
from .workflows.adapt import adapt as adapt
from .workflows.cache import cache as cache
from .workflows.cluster import Clustering as Clustering
from .workflows.cluster import cluster as cluster
from .workflows.demo import demo as demo
from .workflows.embed import embed as embed
from .workflows.embed import load_encoder as load_encoder
from .workflows.estimators import Classifier as Classifier
from .workflows.estimators import Embedder as Embedder
from .workflows.estimators import Regressor as Regressor
from .workflows.evaluate import evaluate as evaluate
from .workflows.export import export as export
from .workflows.fit import fit as fit
from .workflows.inspect import inspect as inspect
from .workflows.load import from_arrays as from_arrays
from .workflows.load import load as load
from .workflows.output import Output as Output
from .workflows.predict import load_model as load_model
from .workflows.predict import predict as predict
from .workflows.pretrain import pretrain as pretrain
from .workflows.register import register as register
from .workflows.run import Run as Run
from .workflows.sheet import sheet as sheet
from .workflows.shift import shift as shift
from .workflows.similar import similar as similar
from .workflows.study import study as study
from .workflows.suggest import suggest as suggest

__version__: str
