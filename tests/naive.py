"""Naive reference implementations of the kernels. They share no code with the package."""

import itertools

import numpy as np


def iter_pairs(offsets, valid):
    """Yield (offset index, first pixel, second pixel) for each pair of valid pixels."""
    pixels = [tuple(pixel) for pixel in np.argwhere(valid).tolist()]
    for row, col in pixels:
        for index, (row_offset, column_offset) in enumerate(offsets):
            if (neighbour := (row + row_offset, col + column_offset)) in pixels:
                yield index, (row, col), neighbour


def compute_energy(field, states, valid):
    """Return the exponent of equation 1, for `states` of shape (..., rows, cols)."""
    total = field.singles[states[..., valid]].sum(axis=-1, dtype=float)
    for index, first, second in iter_pairs(field.offsets, valid):
        total += field.pairs[index, states[..., *first], states[..., *second]]
    return total


def enumerate_states(state_count, shape):
    """Return every image of `shape` with values below `state_count`."""
    states = itertools.product(range(state_count), repeat=np.prod(shape))
    return np.array(list(states)).reshape(-1, *shape)


def compute_coupling_weight(couplings, index, first, second):
    """Return the potential of two pixels with equal labels, at the offset `index`."""
    colours = couplings.guide[..., None].view(np.uint8) / 24
    distance = np.linalg.norm(colours[first] - colours[second])
    falloff = 1 + (distance / couplings.contrasts[index]) ** 2
    return couplings.bases[index] + couplings.gains[index] / falloff


def compute_posterior(textures, label_field, image, *, prior=None, valid=None, couplings=None):
    """Return the marginals of equation 7, as (textures, rows, cols), by exhaustive summation."""
    valid = np.ones(image.shape, bool) if valid is None else valid
    hidden_images = enumerate_states(textures[0].state_count, image.shape)
    hidden_weights = [np.exp(compute_energy(field, hidden_images, valid)) for field in textures]
    label_pairs = list(iter_pairs(label_field.offsets, valid))
    coupled_pairs = [
        (first, second, compute_coupling_weight(couplings, index, first, second))
        for index, first, second in iter_pairs(couplings.offsets if couplings else [], valid)
    ]
    marginals = np.zeros((len(textures), *image.shape))
    for labels in enumerate_states(len(textures), image.shape):
        log_weight = 0.0
        for row, col in np.argwhere(valid):
            log_weight += label_field.singles[labels[row, col]]
            if prior is not None:
                log_weight += prior[labels[row, col], row, col]
        for index, first, second in label_pairs:
            log_weight += label_field.pairs[index, labels[first], labels[second]]
        for first, second, potential in coupled_pairs:
            log_weight += potential * (labels[first] == labels[second])
        weight = np.exp(log_weight)
        for texture_index, weights in enumerate(hidden_weights):
            is_observed = (labels == texture_index) & valid
            is_consistent = (hidden_images[:, is_observed] == image[is_observed]).all(axis=1)
            weight *= weights[is_consistent].sum()
        marginals += weight * (labels == np.arange(len(textures))[:, None, None])
    return marginals / marginals.sum(axis=0)


def compute_conditional(field, states, row, col):
    """Evaluate equation 2 at one pixel."""
    logits = np.array(field.singles, float)
    for (row_offset, column_offset), table in zip(field.offsets, field.pairs, strict=True):
        for sign, oriented_table in ((1, table.T), (-1, table)):
            neighbour_row = row + sign * row_offset
            neighbour_col = col + sign * column_offset
            if 0 <= neighbour_row < states.shape[0] and 0 <= neighbour_col < states.shape[1]:
                logits += oriented_table[states[neighbour_row, neighbour_col]]
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def compute_clique_features(image, step, cell_size):
    """Return the cell means of first and second differences at `step`, and of blob responses."""
    rows, cols = image.shape
    sums = np.zeros((10, rows // cell_size, cols // cell_size))

    def get_pixel(row, col):
        return float(image[np.clip(row, 0, rows - 1), np.clip(col, 0, cols - 1)])

    for row, col in np.ndindex(rows, cols):
        first_differences = []
        second_differences = []
        for row_offset, column_offset in ((0, step), (step, step), (step, 0), (step, -step)):
            forward = get_pixel(row + row_offset, col + column_offset)
            backward = get_pixel(row - row_offset, col - column_offset)
            first_differences.append(forward - backward)
            second_differences.append(forward + backward - 2 * get_pixel(row, col))
        laplacian = np.mean(second_differences)
        sums[:, row // cell_size, col // cell_size] += [
            *np.abs(first_differences),
            *np.abs(second_differences),
            max(laplacian, 0) ** 2,
            min(laplacian, 0) ** 2,
        ]
    return sums / cell_size**2


def apply_recursive_filter(image, coefficients):
    """Filter forwards and backwards, once per (vertical, horizontal) pair of `coefficients`."""
    image = image.astype(float)
    for vertical, horizontal in coefficients:
        for lines, line_coefficients in ((image, horizontal), (image.T, vertical.T)):
            for line, feedback in zip(lines, line_coefficients, strict=True):
                for i in range(1, len(line)):
                    line[i] += feedback[i] * (line[i - 1] - line[i])
                for i in reversed(range(len(line) - 1)):
                    line[i] += feedback[i + 1] * (line[i + 1] - line[i])
    return image
