"""Gaussian processes beside GPyTorch, scikit-learn, tinygp and celerite2."""
