"""Formula models against Bambi: speed in `__main__`, and agreement in `reference`."""
