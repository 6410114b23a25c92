from .conditionals import Update as Update
from .conditionals import UserUpdate as UserUpdate
from .coupling import FEW_VALUES as FEW_VALUES
from .coupling import require_unimodal_priors as require_unimodal_priors
from .nuts_step import NutsStep as NutsStep
from .sweep import Sweep as Sweep
from .sweep import needs_gibbs as needs_gibbs
