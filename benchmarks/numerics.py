"""The numerical kernels against other implementations, on real speech and one thread.

python benchmarks/numerics.py arctic:bdl:slt
"""

import warnings
from itertools import count

import numpy as np
from common import SpeakerPair, create_parser, create_temporary_directory, measure_best_seconds, print_header, print_row
from fastdtw import fastdtw
from scipy.linalg import cho_factor, cho_solve
from scipy.special import kl_div
from sklearn.decomposition import NMF
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import vctool
from vctool.alignment.parallel_corpus import Pair, ParallelCorpus, stack_aligned_frames
from vctool.arrays import softmax
from vctool.backends.electrolarynx.dictionaries import compute_amplitudes
from vctool.dsp.dtw import compute_dtw_path
from vctool.dsp.trajectory import append_deltas
from vctool.learning.gplvm import initialise_latents
from vctool.learning.kronecker import Posterior
from vctool.learning.mixture import fit_mixture, run_m_step
from vctool.learning.nmf import compute_activations, normalise_row_sums
from vctool.storage import archive


def extract_cepstra(features):
    return append_deltas(features.mcep[:, 1:25])


def time_em_iteration(pairs: list[Pair]) -> tuple[float, float]:
    frames = np.hstack(stack_aligned_frames(pairs, extract_cepstra, extract_cepstra, max_row_count=40_000))
    mixture = fit_mixture(frames, 32, prior_rows=150, iteration_count=2, seed=0)
    short_fit, long_fit = (
        GaussianMixture(32, max_iter=k, tol=0, init_params="random_from_data", reg_covar=1e-4, random_state=0)
        for k in (2, 6)
    )
    seconds = [
        measure_best_seconds(lambda peer_model=peer_model: peer_model.fit(frames.astype(float)), 1)
        for peer_model in (short_fit, long_fit)
    ]
    vctool_seconds = measure_best_seconds(
        lambda: run_m_step(frames, softmax(mixture.build_density().compute_log_joint(frames)), prior_rows=150)
    )
    return vctool_seconds, (seconds[1] - seconds[0]) / 4


def time_nmf_activations(pairs: list[Pair]) -> tuple[float, float]:
    training_frames, test_frames = (
        np.vstack([compute_amplitudes(pair.source) for pair in part]) for part in (pairs[:3], pairs[3:6])
    )
    peer_model = NMF(100, solver="mu", beta_loss="kullback-leibler", init="nndsvda", random_state=0).fit(
        training_frames
    )
    divergence = kl_div(test_frames, peer_model.transform(test_frames) @ peer_model.components_).sum()
    atoms = normalise_row_sums(peer_model.components_)
    steps = next(
        k
        for k in count(3, 3)
        if kl_div(test_frames, compute_activations(test_frames, atoms, k) @ atoms).sum() <= divergence
    )
    return measure_best_seconds(lambda: compute_activations(test_frames, atoms, steps)), measure_best_seconds(
        lambda: peer_model.transform(test_frames), 3
    )


def time_dtw(pairs: list[Pair]) -> tuple[float, float]:
    sequence_pairs = [
        (extract_cepstra(pair.source).astype(float), extract_cepstra(pair.target).astype(float)) for pair in pairs[:10]
    ]
    return tuple(
        measure_best_seconds(lambda warp=warp: [warp(*sequences) for sequences in sequence_pairs], 3)
        / len(sequence_pairs)
        for warp in (compute_dtw_path, fastdtw)
    )


def time_likelihood(pairs: list[Pair], inducing_points: int | None) -> tuple[float, float]:
    """Four styles (each speaker twice, with noise) by the contents of three sentences."""
    observed = np.array(
        stack_aligned_frames(pairs[:3], extract_cepstra, extract_cepstra, stride=2, max_row_count=10_000) * 2, float
    )[:, :, :16]
    observed += np.random.default_rng(0).normal(0, 0.1, observed.shape) - observed.mean(axis=1, keepdims=True)
    latents = initialise_latents(observed, "dual-rbf", 3, 3)
    contents = observed.shape[1]
    candidates = np.linspace(0, contents - 1, inducing_points or contents).astype(int)

    def evaluate_structured():
        posterior = Posterior(latents, observed, candidates)
        return posterior.compute_negative_log_likelihood(), posterior.compute_gradient()

    def evaluate_dense():
        """Up to the gradient on the kernel matrix, which favours it."""
        matrix = np.kron(
            latents.style_kernel(latents.styles, latents.styles),
            latents.content_kernel(latents.contents, latents.contents),
        )
        inverse = cho_solve(cho_factor(matrix + latents.noise * np.eye(len(matrix))), np.eye(len(matrix)))
        solved = inverse @ observed.reshape(len(matrix), -1)
        return solved.shape[1] * inverse - solved @ solved.T

    return measure_best_seconds(evaluate_structured), measure_best_seconds(evaluate_dense, 2)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pair", type=SpeakerPair.parse, metavar="CORPUS:SOURCE:TARGET")
    pair = parser.parse_args().pair
    with create_temporary_directory() as directory:
        vctool.align(pair.directories, directory / "aligned.npz", ids=pair.read_ids("train"))
        pairs = archive.load(directory / "aligned.npz", "alignment", ParallelCorpus).get_pairs(0)
    cases = {
        "EM iteration, 32 full mixtures, 96 dimensions, against scikit-learn": time_em_iteration,
        "NMF activations to the same divergence, against scikit-learn": time_nmf_activations,
        "Exact DTW of two sentences, against fastdtw": time_dtw,
        "GP-LVM likelihood and gradient, exact, against the dense equations": lambda pairs: time_likelihood(
            pairs, None
        ),
        "The same with 96 inducing points": lambda pairs: time_likelihood(pairs, 96),
    }
    print_header(["Work", "Ours, ms", "Theirs, ms", "Times faster"])
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for operation, measure in cases.items():
            vctool_seconds, peer_seconds = measure(pairs)
            print_row(operation, 1000 * vctool_seconds, 1000 * peer_seconds, peer_seconds / vctool_seconds)


if __name__ == "__main__":
    main()
