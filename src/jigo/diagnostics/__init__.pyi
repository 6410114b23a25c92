from . import psis as psis
from .ess_rhat import MIN_DRAWS as MIN_DRAWS
from .ess_rhat import Diagnostics as Diagnostics
from .ess_rhat import diagnose as diagnose
from .ess_rhat import ess_mean as ess_mean
from .ess_rhat import mcse as mcse
from .psis import LARGEST_RELIABLE_K as LARGEST_RELIABLE_K
from .psis import smooth as smooth
