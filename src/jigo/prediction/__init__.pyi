from .exchangeability import new_levels as new_levels
from .new_data import program_for as program_for
from .new_data import require_same_sketches as require_same_sketches
from .new_data import sketches as sketches
