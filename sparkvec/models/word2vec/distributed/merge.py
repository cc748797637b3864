"""Merging the replicas' deltas of a row: their sum where they are independent, their mean where they are redundant.

Near its optimum a row descends a quadratic whose curvature is proportional to M, the second moment of the rows that
it is multiplied with. Along an eigenvector of M with eigenvalue λ, one replica covers the fraction 1 − e⁻ʰ of the
distance, where h = cumulative learning rate · the row's curvature weight · λ. K replicas in sequence would cover
1 − e⁻ᴷʰ. So the sum S of their deltas dₖ is scaled by

    (1 − e⁻ᴷʰ) / (K (1 − e⁻ʰ))

which is 1 for small h and 1/K for large h. The norm of the row's step is then clipped to √Σ|dₖ|².
"""

from typing import NamedTuple

import numpy as np

from sparkvec.numerics.jit import float32, int64, kernel
from sparkvec.numerics.layout import Float32Array, Float64Array, Int64Array
from sparkvec.numerics.quantization import QuantizedRows, get_row_scale


class ReplicaDeltas(NamedTuple):
    """The replicas' updates to some rows of one matrix."""

    base: Float32Array  # the rows before the round
    delta_sum: Float32Array  # S
    squared_norm_sum: Float32Array  # Σ|dₖ|²
    curvature_weight: Float32Array  # a row's expected curvature for one prediction, per unit of λ


class Curvature(NamedTuple):
    """The eigensystem of M. `merge_deltas` expects eigenvalues multiplied by the cumulative learning rate."""

    eigenvectors: Float32Array
    eigenvalues: Float32Array


@kernel
def accumulate_deltas(deltas: ReplicaDeltas, ids: Int64Array, rows: QuantizedRows) -> None:
    """Add one replica, given its deltas of the rows `ids`."""
    for i in range(len(ids)):
        row = rows[i]
        delta_sum = deltas.delta_sum[ids[i]]
        scale = get_row_scale(rows, i)
        squared_norm = 0
        for j in range(len(delta_sum)):
            delta_sum[j] += float32(row[j]) * scale
            squared_norm += int64(np.int32(np.int32(row[j]) * np.int32(row[j])))  # an integer sum vectorises
        deltas.squared_norm_sum[ids[i]] += float32(squared_norm) * scale * scale


def estimate_curvature(rows: Float32Array, weights: Float64Array) -> Curvature:
    """The eigensystem of the rows' weighted second moment."""
    weighted_rows = rows * np.sqrt(weights / weights.sum()).astype(np.float32)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh((weighted_rows.T @ weighted_rows).astype(np.float64))
    return Curvature(eigenvectors.astype(np.float32), np.maximum(eigenvalues, 0).astype(np.float32))


def merge_deltas(deltas: ReplicaDeltas, replica_count: int, curvature: Curvature | None) -> Float32Array:
    """The rows after the round; without a curvature, the plain mean."""
    if curvature is None:
        return deltas.base + deltas.delta_sum / np.float32(replica_count)
    unique_weights, weight_indices = np.unique(deltas.curvature_weight, return_inverse=True)  # few, as counts repeat
    h = np.outer(unique_weights, curvature.eigenvalues) + np.float32(1e-7)
    step = deltas.delta_sum @ curvature.eigenvectors
    step *= (np.expm1(-replica_count * h) / (replica_count * np.expm1(-h)))[weight_indices]
    squared_norms = np.einsum("ij,ij->i", step, step) + np.float32(1e-30)
    step *= np.sqrt(np.minimum(deltas.squared_norm_sum, squared_norms) / squared_norms)[:, None]
    rows: Float32Array = step @ curvature.eigenvectors.T
    rows += deltas.base
    return rows
