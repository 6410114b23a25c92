from .base import SampleConfig as SampleConfig
from .base import Sampler as Sampler
from .base import Seed as Seed
from .gradient_based import Conditionals as Conditionals
from .proposals import Proposal as Proposal
from .registry import METHODS as METHODS
from .registry import config_for as config_for
from .registry import sampler_for as sampler_for
