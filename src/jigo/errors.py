"""The exception and the warning that jigo raises."""


class ModelError(ValueError):
    """The model or its data cannot be right. The message says where, and what to do."""


class ConvergenceWarning(UserWarning):
    """The fit should not be trusted yet. The message names the variables and the remedy."""
