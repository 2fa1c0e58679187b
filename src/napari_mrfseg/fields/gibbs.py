"""The kernels that evaluate a field's conditional distributions (Kovtun's equations 2, 9 and 10).

One portable LLVM vector holds a value for each of the 16 levels, or for 16 classes. Numba's own
loops are over ten times slower here (`benchmarks/sweep.py`). Potentials are summed in the log
domain and their maximum is subtracted before `exp`, so the largest weight is always 1.

The vector intrinsics share this file with the kernels because of numba's cache: see `jit`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.cgutils import get_or_insert_function
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model

from napari_mrfseg._typing import Array, Bytes, Floats, Mask
from napari_mrfseg.jit import helper, kernel

LANE_COUNT = 16
ABSENT_LEVEL = 16  # the level of an invalid pixel, or one outside the image; its table row is 0
TABLE_SIZE = (LANE_COUNT + 1) * LANE_COUNT
IMPOSSIBLE_POTENTIAL = -1e30
SWEEP_BLOCK_SIZE = 32  # the side of the blocks that are activated or deactivated together
BATCH_SIZE = 128  # sites per pass over one texture's tables, which then stay in the L1 cache
TABLES_PER_PASS = 8  # this many accumulators stay in the L1 cache
CACHE_LINE_BYTES = 64
GUIDE_CHANNEL_COUNT = 4  # bytes per pixel of `CouplingTables.guide`

INT32 = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
INTEGER_VECTOR = ir.VectorType(INT32, LANE_COUNT)
u64 = np.uint64  # an unsigned index avoids numba's check for a negative index


class _VectorType(types.Type):  # type: ignore[misc]
    """The numba type of `LANE_COUNT` float32 values in one LLVM vector."""


vector_type = _VectorType("Lanes")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT_VECTOR)
)


def _define_intrinsic(return_type: types.Type, emit: Callable[..., ir.Value]) -> Callable[..., Any]:
    """Return a numba intrinsic that calls `emit(builder, *arguments)`, with arrays as pointers."""

    def resolve_types(_: object, *argument_types: types.Type) -> tuple[Signature, object]:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, _: Signature, packed: Sequence[ir.Value]
        ) -> ir.Value:
            values = [builder.extract_value(packed[0], i) for i in range(len(argument_types))]
            for i, argument_type in enumerate(argument_types):
                if isinstance(argument_type, types.Array):
                    values[i] = context.make_array(argument_type)(context, builder, values[i]).data
            return emit(builder, *values)

        return return_type(types.StarArgTuple.from_types(argument_types)), generate_code

    return cast(Callable[..., Any], intrinsic(resolve_types))


def _create_constant(value: float) -> ir.Value:
    return FLOAT_VECTOR([value] * LANE_COUNT)


def _emit_pointer(builder: ir.IRBuilder, data: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(data, [index]), FLOAT_VECTOR.as_pointer())


def _emit_load(builder: ir.IRBuilder, data: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load(_emit_pointer(builder, data, index), align=4)


def _emit_store(
    builder: ir.IRBuilder, data: ir.Value, index: ir.Value, vector: ir.Value
) -> ir.Value:
    builder.store(vector, _emit_pointer(builder, data, index), align=4)
    return vector


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, order: list[int]) -> ir.Value:
    """Reorder the lanes. An index of `LANE_COUNT` selects 0."""
    return builder.shuffle_vector(vector, _create_constant(0.0), INTEGER_VECTOR(order))


def _emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    first_lane = builder.insert_element(FLOAT_VECTOR(None), scalar, INT32(0))
    return _emit_shuffle(builder, first_lane, [0] * LANE_COUNT)


def _emit_maximum(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _emit_reduce_maximum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Set every lane to the maximum of all lanes."""
    for step in (8, 4, 2, 1):
        swapped = _emit_shuffle(builder, vector, [i ^ step for i in range(LANE_COUNT)])
        vector = _emit_maximum(builder, vector, swapped)
    return vector


def _emit_cumulative_sum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    for step in (1, 2, 4, 8):
        order = [(i & -step) - 1 if i & step else LANE_COUNT for i in range(LANE_COUNT)]
        vector = builder.fadd(vector, _emit_shuffle(builder, vector, order))
    return vector


def _emit_multiply_add(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    """Compute ``a * b + c`` for the three `operands`."""
    function_type = ir.FunctionType(FLOAT_VECTOR, [FLOAT_VECTOR] * 3)
    function = get_or_insert_function(builder.module, function_type, "llvm.fmuladd.v16f32")
    return builder.call(function, list(operands))


def _emit_exp(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Compute exp(x) for x <= 0, with a relative error of 4e-6.

    x is clamped at -60, to avoid denormal numbers.
    """
    clamped = _emit_maximum(builder, vector, _create_constant(-60.0))
    power = builder.fmul(clamped, _create_constant(1.442695041))  # log2(e)
    # Adding this constant leaves the nearest integer in the low bits of the mantissa.
    rounding_offset = _create_constant(1.5 * 2**23)
    rounded = builder.fadd(power, rounding_offset)
    fraction = builder.fsub(power, builder.fsub(rounded, rounding_offset))
    polynomial = _create_constant(0.009582853)
    for coefficient in (0.055906425, 0.240240986, 0.693124193, 1.0):
        constant = _create_constant(coefficient)
        polynomial = _emit_multiply_add(builder, polynomial, fraction, constant)
    integer_part = builder.bitcast(rounded, INTEGER_VECTOR)
    exponent = builder.shl(integer_part, INTEGER_VECTOR([23] * LANE_COUNT))
    result_bits = builder.add(builder.bitcast(polynomial, INTEGER_VECTOR), exponent)
    return builder.bitcast(result_bits, FLOAT_VECTOR)


def _emit_last_lane(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.extract_element(vector, INT32(LANE_COUNT - 1))


def _emit_count_below(builder: ir.IRBuilder, vector: ir.Value, threshold: ir.Value) -> ir.Value:
    is_below = builder.fcmp_ordered("<", vector, _emit_broadcast(builder, threshold))
    bits = builder.bitcast(is_below, ir.IntType(LANE_COUNT))
    return builder.zext(builder.ctpop(bits), ir.IntType(64))


load = _define_intrinsic(vector_type, _emit_load)
store = _define_intrinsic(vector_type, _emit_store)
broadcast = _define_intrinsic(vector_type, _emit_broadcast)
add = _define_intrinsic(vector_type, ir.IRBuilder.fadd)
subtract = _define_intrinsic(vector_type, ir.IRBuilder.fsub)
divide = _define_intrinsic(vector_type, ir.IRBuilder.fdiv)
multiply_add = _define_intrinsic(vector_type, _emit_multiply_add)
maximum = _define_intrinsic(vector_type, _emit_maximum)
reduce_maximum = _define_intrinsic(vector_type, _emit_reduce_maximum)
cumulative_sum = _define_intrinsic(vector_type, _emit_cumulative_sum)
exp = _define_intrinsic(vector_type, _emit_exp)
get_last_lane = _define_intrinsic(types.float32, _emit_last_lane)
count_below = _define_intrinsic(types.int64, _emit_count_below)


class SweepTables(NamedTuple):
    """The potentials of all fields, in the memory layout that `sweep` reads.

    Flat offsets apply to the flattened, padded image. "Padded textures" is the texture count
    rounded up to a multiple of `LANE_COUNT`. Unused lanes of the unary potentials hold
    `IMPOSSIBLE_POTENTIAL`.
    """

    level_count: int
    unary: Floats  # (textures, LANE_COUNT)
    neighbour_starts: Array  # (textures + 1,) each texture's first index in `flat_offsets`
    flat_offsets: Array  # (neighbours,)
    pairwise: Floats  # (neighbours, ABSENT_LEVEL + 1, LANE_COUNT)
    label_unary: Floats  # (padded textures,)
    label_flat_offsets: Array  # (label neighbours,)
    label_pairwise: Floats  # (label neighbours, textures + 1, padded textures); the last row is 0


class CouplingTables(NamedTuple):
    """`Couplings`, in the memory layout that the kernels read. Without any, all arrays are empty.

    Their sum over a site's neighbours is kept in `ChainState.prior`, and updated when a label
    changes. Few labels change in a sweep, so its cost hardly depends on the number of neighbours.
    """

    flat_offsets: Array  # (neighbours,)
    coefficients: Floats  # (3, neighbours), from `Couplings.get_coefficients`
    guide: Array  # (padded pixels,) uint32
    site_indices: Array  # (padded pixels,) int32; -1 where the pixel is not a site


class ChainState(NamedTuple):
    """The arrays of a `GibbsChain`.

    Images are padded with `ABSENT_LEVEL`, and `labels` with the texture count.
    """

    padding: int
    observed: Bytes  # (rows, cols)
    hidden: Bytes  # (textures, rows, cols)
    labels: Bytes  # (rows, cols)
    columns: Array  # (sites,) sorted by row and then by phase
    group_starts: Array  # (rows * phase_count + 1,) each row and phase's first index in `columns`
    phase_count: int  # pixels of one row and phase are never neighbours
    prior: Floats  # (sites, textures); IMPOSSIBLE_POTENTIAL skips that texture's hidden pixel
    marginal_sums: Floats  # (sites, textures) the weighted sum of equation 9 over the sweeps
    origin_row: int  # the position of the image in a larger one
    origin_column: int


@helper
def _hash_bits(bits: np.uint64) -> np.uint64:
    """Apply the output function of SplitMix64 (Steele, Lea and Flood)."""
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@helper
def _draw_uniform(key: np.uint64, index: int) -> np.float32:
    """Return the number at `index` of the random stream `key`, uniform in (0, 1)."""
    bits = _hash_bits(key + u64(index + 1) * u64(0x9E3779B97F4A7C15)) >> u64(40)
    return np.float32(np.int32(bits | u64(1))) * np.float32(2.0**-24)


@helper
def _allocate_aligned(size: int) -> Floats:
    """Return ones that are aligned to a cache line, so that no vector spans two lines."""
    buffer = np.ones(size + LANE_COUNT, np.float32)
    start = (CACHE_LINE_BYTES - np.int64(buffer.ctypes.data) % CACHE_LINE_BYTES) // 4
    return buffer[start : start + size]


@helper
def _subtract_maximum(logits: _VectorType) -> _VectorType:
    result: _VectorType = subtract(logits, reduce_maximum(logits))
    return result


@helper
def _compute_coupling_weights(
    couplings: CouplingTables, pixel: int, colours: Array, weights: Floats
) -> None:
    """Fill `weights` for the neighbours of `pixel`. `colours` is a uint32 buffer of that size."""
    flat_offsets, coefficients, guide, _ = couplings
    for j in range(len(flat_offsets)):
        colours[j] = guide[u64(pixel + flat_offsets[j])]
    centre = guide[u64(pixel)]
    for j in range(len(flat_offsets)):  # separate from the loads above, so that it vectorises
        squared_distance = np.float32(0)
        for shift in range(0, 8 * GUIDE_CHANNEL_COUNT, 8):
            value = np.float32(np.int32(colours[j] >> shift & 255))
            difference = value - np.float32(np.int32(centre >> shift & 255))
            squared_distance += difference * difference
        denominator = np.float32(1) + squared_distance * coefficients[2, j]
        weights[j] = coefficients[0, j] + coefficients[1, j] / denominator


@kernel
def add_coupling_potentials(
    couplings: CouplingTables, state: ChainState, top: int, bottom: int
) -> None:
    """Add to ``state.prior``, in rows `top` to `bottom`, the couplings to the current labels."""
    flat_offsets = couplings.flat_offsets
    labels = state.labels.ravel()
    prior = state.prior
    row_starts = state.group_starts[:: state.phase_count]
    texture_count = prior.shape[1]
    colours = np.empty(len(flat_offsets), np.uint32)
    weights = np.empty(len(flat_offsets), np.float32)
    # Four partial sums hide the latency. Their last column receives the absent neighbours.
    sums = np.empty((4, texture_count + 1), np.float32)
    for row in range(top, bottom):
        first_pixel = (row + state.padding) * state.labels.shape[1] + state.padding
        for site in range(row_starts[row], row_starts[row + 1]):
            pixel = first_pixel + state.columns[u64(site)]
            _compute_coupling_weights(couplings, pixel, colours, weights)
            sums[:] = 0
            for j in range(len(flat_offsets)):
                sums[u64(j & 3), labels[u64(pixel + flat_offsets[j])]] += weights[j]
            for k in range(texture_count):
                prior[u64(site), k] += (sums[0, k] + sums[1, k]) + (sums[2, k] + sums[3, k])


@helper
def _compute_margin(prior: Floats, site: int) -> np.float32:
    """Return the difference between the two largest potentials of `site`."""
    largest = np.float32(IMPOSSIBLE_POTENTIAL)
    runner_up = np.float32(IMPOSSIBLE_POTENTIAL)
    for k in range(prior.shape[1]):
        potential = prior[u64(site), k]
        runner_up = max(runner_up, min(largest, potential))
        largest = max(largest, potential)
    return largest - runner_up


@kernel
def sweep(
    tables: SweepTables,
    state: ChainState,
    couplings: CouplingTables,
    active_blocks: Mask,
    sweep_key: int,
    sweep_weight: float,
    skip_margin: float,
    top: int,
    bottom: int,
) -> None:
    """Sample every site in rows `top` to `bottom` whose block is in `active_blocks`.

    Calls on rows that are further apart than the longest offset, and than twice the longest
    coupling, share no pixel, so they can run concurrently. The random numbers depend only on
    `sweep_key` and a pixel's position. Each step is a separate short loop over a batch of
    independent sites, which the processor can pipeline.

    `sweep_weight` is the weight of this sweep in ``state.marginal_sums``. A site keeps its state
    if one texture's ``state.prior`` exceeds all others by more than `skip_margin`. That test does
    not read the site's own state, so it preserves the stationary distribution.
    """
    level_count = tables.level_count
    unary = tables.unary
    neighbour_starts = tables.neighbour_starts
    flat_offsets = tables.flat_offsets
    pairwise = tables.pairwise
    label_unary = tables.label_unary
    label_flat_offsets = tables.label_flat_offsets
    label_pairwise = tables.label_pairwise
    texture_count = len(unary)
    stride = len(label_unary)  # between sites, in the buffers that have a value per texture

    padding = state.padding
    columns = state.columns
    group_starts = state.group_starts
    phase_count = state.phase_count
    prior = state.prior
    marginal_sums = state.marginal_sums
    origin_row = state.origin_row
    origin_column = state.origin_column
    observed = state.observed.ravel()
    labels = state.labels.ravel()
    hidden = state.hidden.ravel()
    row_stride = state.labels.shape[1]
    pixel_count = state.labels.size

    # One value per site of the batch.
    sites = np.empty(BATCH_SIZE, np.int64)
    pixels = np.empty(BATCH_SIZE, np.int64)  # flat indices in the padded image
    random_keys = np.empty(BATCH_SIZE, np.uint64)
    observed_levels = np.empty(BATCH_SIZE, np.uint8)
    uniforms = _allocate_aligned(BATCH_SIZE)
    # The sites at which the current texture is possible, with space to round up to 4.
    candidates = np.empty(BATCH_SIZE, np.int64)  # indices in the batch
    candidate_pixels = np.empty(BATCH_SIZE + 3, np.int64)
    # One or more vectors per site.
    logits = _allocate_aligned((BATCH_SIZE + 3) * LANE_COUNT)
    cumulative = _allocate_aligned(BATCH_SIZE * stride)
    label_logits = _allocate_aligned(BATCH_SIZE * stride)
    normalisers = _allocate_aligned(BATCH_SIZE * stride)
    label_weights = _allocate_aligned(BATCH_SIZE * stride)
    # One value per coupled neighbour.
    coupling_offsets = couplings.flat_offsets
    site_indices = couplings.site_indices
    neighbour_colours = np.empty(len(coupling_offsets), np.uint32)
    coupling_weights = np.empty(len(coupling_offsets), np.float32)

    for group in range(top * phase_count, bottom * phase_count):
        row = group // phase_count
        site = group_starts[group]
        while site < group_starts[group + 1]:
            # Gather a batch.
            site_count = 0
            while site < group_starts[group + 1] and site_count < BATCH_SIZE:
                col = u64(columns[u64(site)])
                pixel = (row + padding) * row_stride + padding + np.int64(col)
                if not active_blocks[u64(row // SWEEP_BLOCK_SIZE), col // u64(SWEEP_BLOCK_SIZE)]:
                    pass
                elif skip_margin < np.inf and _compute_margin(prior, site) > skip_margin:
                    marginal_sums[u64(site), labels[u64(pixel)]] += np.float32(sweep_weight)
                else:
                    sites[u64(site_count)] = site
                    pixels[u64(site_count)] = pixel
                    observed_levels[u64(site_count)] = observed[u64(pixel)]
                    row_key = u64(sweep_key) ^ (u64(row + origin_row) << u64(32))
                    random_keys[u64(site_count)] = _hash_bits(row_key ^ (col + u64(origin_column)))
                    site_count += 1
                site += 1

            # Sample each hidden image (equation 10), and store its factor of equation 9.
            for k in range(texture_count):
                image = hidden[k * pixel_count :]
                candidate_count = 0
                for i in range(site_count):
                    potential = prior[u64(sites[u64(i)]), u64(k)]
                    label_logits[u64(i * stride + k)] = potential
                    normalisers[u64(i * stride + k)] = 1
                    candidate_pixel = pixels[u64(i)]
                    candidates[u64(candidate_count)] = i
                    candidate_pixels[u64(candidate_count)] = candidate_pixel
                    candidate_count += potential > np.float32(IMPOSSIBLE_POTENTIAL)
                for i in range(candidate_count, candidate_count + 3):
                    candidate_pixels[i] = candidate_pixels[0]
                for i in range(0, candidate_count, 4):  # four independent sums hide the latency
                    pixel_0 = candidate_pixels[u64(i)]
                    pixel_1 = candidate_pixels[u64(i + 1)]
                    pixel_2 = candidate_pixels[u64(i + 2)]
                    pixel_3 = candidate_pixels[u64(i + 3)]
                    sum_0 = sum_1 = sum_2 = sum_3 = load(unary, k * LANE_COUNT)
                    for j in range(neighbour_starts[k], neighbour_starts[k + 1]):
                        offset = flat_offsets[u64(j)]
                        table = j * TABLE_SIZE
                        level_0 = image[u64(pixel_0 + offset)]
                        sum_0 = add(sum_0, load(pairwise, table + level_0 * LANE_COUNT))
                        level_1 = image[u64(pixel_1 + offset)]
                        sum_1 = add(sum_1, load(pairwise, table + level_1 * LANE_COUNT))
                        level_2 = image[u64(pixel_2 + offset)]
                        sum_2 = add(sum_2, load(pairwise, table + level_2 * LANE_COUNT))
                        level_3 = image[u64(pixel_3 + offset)]
                        sum_3 = add(sum_3, load(pairwise, table + level_3 * LANE_COUNT))
                    store(logits, i * LANE_COUNT, sum_0)
                    store(logits, (i + 1) * LANE_COUNT, sum_1)
                    store(logits, (i + 2) * LANE_COUNT, sum_2)
                    store(logits, (i + 3) * LANE_COUNT, sum_3)
                for i in range(candidate_count):
                    store(logits, i * LANE_COUNT, _subtract_maximum(load(logits, i * LANE_COUNT)))
                for i in range(candidate_count):
                    store(cumulative, i * LANE_COUNT, exp(load(logits, i * LANE_COUNT)))
                for i in range(candidate_count):
                    weights = load(cumulative, i * LANE_COUNT)
                    store(cumulative, i * LANE_COUNT, cumulative_sum(weights))
                for i in range(site_count):
                    uniforms[i] = _draw_uniform(random_keys[i], k)
                for i in range(candidate_count):
                    index = candidates[i]
                    total = cumulative[u64(i * LANE_COUNT + LANE_COUNT - 1)]
                    threshold = uniforms[u64(index)] * total
                    drawn_level = count_below(load(cumulative, i * LANE_COUNT), threshold)
                    image[u64(candidate_pixels[i])] = min(drawn_level, level_count - 1)
                    level = observed_levels[u64(index)]
                    if level != ABSENT_LEVEL:
                        label_logits[u64(index * stride + k)] += logits[u64(i * LANE_COUNT + level)]
                        normalisers[u64(index * stride + k)] = total

            # Evaluate equation 9. `label_weights` holds logits until `exp` is applied.
            for i in range(site_count):
                maxima = broadcast(np.float32(IMPOSSIBLE_POTENTIAL))
                for lane in range(0, stride, LANE_COUNT):
                    sums = add(load(label_logits, i * stride + lane), load(label_unary, lane))
                    for j in range(len(label_flat_offsets)):
                        neighbour = u64(pixels[u64(i)] + label_flat_offsets[j])
                        table_row = j * (texture_count + 1) + labels[neighbour]
                        sums = add(sums, load(label_pairwise, table_row * stride + lane))
                    maxima = maximum(maxima, store(label_weights, i * stride + lane, sums))
                store(logits, i * LANE_COUNT, maxima)
            for i in range(site_count):
                maxima = reduce_maximum(load(logits, i * LANE_COUNT))
                for start in range(i * stride, (i + 1) * stride, LANE_COUNT):
                    store(label_weights, start, subtract(load(label_weights, start), maxima))
            for start in range(0, site_count * stride, LANE_COUNT):
                weights = exp(load(label_weights, start))
                store(label_weights, start, divide(weights, load(normalisers, start)))
            for i in range(site_count):
                total = np.float32(0)
                for start in range(i * stride, (i + 1) * stride, LANE_COUNT):
                    sums = add(cumulative_sum(load(label_weights, start)), broadcast(total))
                    total = get_last_lane(store(cumulative, start, sums))

            # Sample the labels, and accumulate their probabilities.
            for i in range(site_count):
                total = cumulative[u64((i + 1) * stride - 1)]
                threshold = _draw_uniform(random_keys[u64(i)], texture_count) * total
                scale = np.float32(sweep_weight) / total
                label = 0
                for start in range(i * stride, (i + 1) * stride, LANE_COUNT):
                    label += count_below(load(cumulative, start), threshold)
                label = min(label, texture_count - 1)
                pixel = pixels[u64(i)]
                old_label = labels[u64(pixel)]
                labels[u64(pixel)] = label
                if len(coupling_offsets) and label != old_label:
                    _compute_coupling_weights(couplings, pixel, neighbour_colours, coupling_weights)
                    for j in range(len(coupling_offsets)):
                        coupled_site = site_indices[u64(pixel + coupling_offsets[j])]
                        if coupled_site >= 0:
                            prior[u64(coupled_site), old_label] -= coupling_weights[j]
                            prior[u64(coupled_site), u64(label)] += coupling_weights[j]
                if observed_levels[u64(i)] != ABSENT_LEVEL:
                    hidden[u64(label * pixel_count + pixel)] = observed_levels[u64(i)]
                for k in range(texture_count):
                    weight = label_weights[u64(i * stride + k)]
                    marginal_sums[u64(sites[u64(i)]), u64(k)] += scale * weight


@kernel
def compute_conditionals(neighbour_levels: Bytes, unary: Floats, pairwise: Floats) -> Floats:
    """Evaluate equation 2: the probability of each level, given a pixel's neighbours.

    Parameters
    ----------
    neighbour_levels : uint8 array of shape (neighbours, pixels)
    unary, pairwise : float32 arrays
        From `pad_texture_tables`.

    Returns
    -------
    probabilities : float32 array of shape (pixels, LANE_COUNT)
    """
    probabilities = np.empty((neighbour_levels.shape[1], LANE_COUNT), np.float32)
    for i in range(len(probabilities)):
        logits = load(unary, 0)
        for j in range(len(neighbour_levels)):
            table_row = j * TABLE_SIZE + neighbour_levels[j, i] * LANE_COUNT
            logits = add(logits, load(pairwise, table_row))
        store(probabilities, i * LANE_COUNT, _subtract_maximum(logits))
    for i in range(len(probabilities)):
        weights = exp(load(probabilities, i * LANE_COUNT))
        total = get_last_lane(cumulative_sum(weights))
        store(probabilities, i * LANE_COUNT, divide(weights, broadcast(total)))
    return probabilities


@kernel
def sum_by_neighbour_level(neighbour_levels: Bytes, values: Floats) -> Floats:
    """Sum the rows of `values`, grouped by the level of each neighbour.

    Parameters
    ----------
    neighbour_levels : uint8 array of shape (neighbours, pixels)
    values : float32 array of shape (pixels, LANE_COUNT)

    Returns
    -------
    sums : float32 array of shape (neighbours, ABSENT_LEVEL + 1, LANE_COUNT)
    """
    neighbour_count = len(neighbour_levels)
    sums = np.zeros((neighbour_count, ABSENT_LEVEL + 1, LANE_COUNT), np.float32)
    for first in range(0, neighbour_count, TABLES_PER_PASS):
        for i in range(len(values)):
            row = load(values, i * LANE_COUNT)
            for j in range(first, min(first + TABLES_PER_PASS, neighbour_count)):
                table_row = j * TABLE_SIZE + neighbour_levels[u64(j), i] * LANE_COUNT
                store(sums, table_row, add(load(sums, table_row), row))
    return sums


def pad_texture_tables(unary: Floats, pairwise: Floats) -> tuple[Floats, Floats]:
    """Pad potentials to the shapes that the kernels read.

    Parameters
    ----------
    unary : array of shape (..., levels)
    pairwise : array of shape (neighbours, levels, levels)
        As from `Field.get_neighbour_tables`.

    Returns
    -------
    unary : float32 array of shape (..., LANE_COUNT)
    pairwise : float32 array of shape (neighbours, ABSENT_LEVEL + 1, LANE_COUNT)
    """
    level_count = unary.shape[-1]
    padded_unary = np.full((*unary.shape[:-1], LANE_COUNT), IMPOSSIBLE_POTENTIAL, np.float32)
    padded_unary[..., :level_count] = unary
    # Align the tables to a cache line, so that no row spans two lines.
    size = len(pairwise) * TABLE_SIZE
    buffer = np.zeros(size + LANE_COUNT, np.float32)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    padded_pairwise = buffer[start : start + size].reshape(-1, ABSENT_LEVEL + 1, LANE_COUNT)
    padded_pairwise[:, :level_count, :level_count] = pairwise
    return padded_unary, padded_pairwise


@kernel
def anneal_sites(
    levels: Bytes,
    sites: Array,
    neighbours: Array,
    is_annealed: Mask,
    unary: Floats,
    pairwise: Floats,
    inverse_temperatures: Floats,
    stream_ids: Array,
    key: int,
) -> Array:
    """Run one Gibbs sweep of one field per inverse temperature, in the order of `sites`.

    `sites` of (sites,) and `neighbours` of (sites, neighbours) index the flat array `levels`.
    `is_annealed` of (sites, neighbours + 1) marks the pair potentials, and in its last column the
    single-site potentials, that the inverse temperature multiplies. A site's random numbers depend
    only on `key`, its entry of `stream_ids` and the sweep.

    Returns the change in the sum of the annealed potentials from the start to each sweep's end.
    """
    neighbour_count = neighbours.shape[1]
    annealed_by_level = _allocate_aligned(LANE_COUNT)
    changes = np.empty(len(inverse_temperatures))
    total_change = 0.0
    for sweep_index, inverse_temperature in enumerate(inverse_temperatures):
        for i in range(len(sites)):
            fixed = load(unary, 0)
            annealed = broadcast(np.float32(0))
            if is_annealed[i, neighbour_count]:
                fixed, annealed = annealed, fixed
            for j in range(neighbour_count):
                potentials = load(
                    pairwise, j * TABLE_SIZE + levels[u64(neighbours[i, j])] * LANE_COUNT
                )
                if is_annealed[i, j]:
                    annealed = add(annealed, potentials)
                else:
                    fixed = add(fixed, potentials)
            store(annealed_by_level, 0, annealed)
            energy = multiply_add(broadcast(inverse_temperature), annealed, fixed)
            cumulative = cumulative_sum(exp(_subtract_maximum(energy)))
            uniform = _draw_uniform(_hash_bits(u64(key) ^ u64(stream_ids[i])), sweep_index)
            level = count_below(cumulative, uniform * get_last_lane(cumulative))
            # Rounding in `cumulative_sum` can select a lane beyond the field's levels.
            while level >= LANE_COUNT or unary[u64(level)] <= np.float32(IMPOSSIBLE_POTENTIAL):
                level -= 1
            site = u64(sites[i])
            total_change += annealed_by_level[u64(level)] - annealed_by_level[levels[site]]
            levels[site] = level
        changes[sweep_index] = total_change
    return changes
