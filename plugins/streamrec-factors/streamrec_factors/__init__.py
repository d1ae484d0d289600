"""Models that explain ratings by effects, latent factors or item weights."""

from streamrec.plugin import Model, hookimpl
from streamrec_factors.bayesian import BayesianFactorization
from streamrec_factors.ease import Ease
from streamrec_factors.effects import GlobalEffects
from streamrec_factors.lsi import Lsi
from streamrec_factors.mf import MatrixFactorization
from streamrec_factors.rbm import Rbm

STREAMREC_API = 1


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [GlobalEffects, Lsi, MatrixFactorization, BayesianFactorization, Rbm, Ease]
