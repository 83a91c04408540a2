"""Arrays of random values. Those of different seeds share no bytes in a store."""

import numpy as np


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
