from .gaussian import GaussianMixture as GaussianMixture
from .lda import LDA as LDA
from .poisson import PoissonMixture as PoissonMixture
