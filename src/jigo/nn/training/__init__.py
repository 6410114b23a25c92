"""The training loop, its two compilers and its random number generators."""
