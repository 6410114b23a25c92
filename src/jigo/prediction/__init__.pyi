from .exchangeability import new_levels as new_levels
from .programs import program_for as program_for
from .programs import require_same_sketches as require_same_sketches
from .programs import sketches as sketches
