"""A start for EM from the ratings' leading singular vectors.

On sparse ratings, EM fits a random start's noise before any taste can spread between users.
"""

import numpy as np

from streamrec.plugin import Floats
from streamrec_mixtures.em import Tables, normalized
from streamrec_mixtures.observations import Sample

PASSES = 40
SHARPNESS = 2.0
WARM_UP_STEPS = 5


def spectral_start(
    start: Tables, sample: Sample, values: Floats, rank: int, random: np.random.Generator
) -> Tables:
    """`start`, with classes that point in random directions of a truncated SVD."""
    shape = len(start.user_probs), len(start.item_probs)
    users, items = _singular_vectors(sample, values, shape, rank, random)
    tables = start._replace(
        user_probs=_classes(users, start.user_probs.shape[1], random),
        item_probs=_classes(items, start.item_probs.shape[1], random),
    )
    # The response knows nothing of these classes yet, and would scramble them.
    for _ in range(WARM_UP_STEPS):
        tables = tables._replace(response=tables.step(sample, 1.0, 0.0, 0.0).response)
    return tables


def _singular_vectors(
    sample: Sample, values: Floats, shape: tuple[int, int], rank: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Of what the biases leave over, scaled so that the busiest do not take the lead."""
    from scipy.sparse import csr_array

    residuals, scales = values[sample.levels] - values[sample.levels].mean(), 1.0
    for owners in (sample.users, sample.items):
        counts = np.bincount(owners)[owners] + len(owners) / (owners.max() + 1)
        residuals = residuals - np.bincount(owners, residuals)[owners] / counts
        scales = scales / np.sqrt(counts)
    matrix = csr_array((residuals * scales, (sample.users, sample.items)), shape)
    items = random.standard_normal((shape[1], rank))
    for _ in range(PASSES):
        items = np.linalg.qr(matrix.T @ (matrix @ items)).Q
    return matrix @ items, items


def _classes(vectors: Floats, count: int, random: np.random.Generator) -> Floats:
    directions = random.standard_normal((vectors.shape[1], count))
    directions[:, 1::2] = -directions[:, : count - 1 : 2]  # so that no side is without a class
    return normalized(np.exp(SHARPNESS * _unit(vectors) @ _unit(directions.T).T))


def _unit(rows: Floats) -> Floats:
    units: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-100)
    return units
