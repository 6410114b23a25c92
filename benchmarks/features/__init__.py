"""Every public feature that has no benchmark of its own, beside a peer or a baseline."""
