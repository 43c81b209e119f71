import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.linalg import solve_toeplitz

from tests.support import ANALYSIS, PROFILE, UTTERANCE
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.config.schema import AnalysisConfig
from vctool.features.analysis import analyse_audio
from vctool.features.lsf import compute_lsf, convert_lsf_to_mcep, stabilise_lsf
from vctool.speakers.profile import choose_analysis


def test_lsf_are_the_roots_of_the_sum_and_difference_polynomials():
    poles = np.array([0.95, 0.9, 0.85]) * np.exp(1j * np.array([0.3, 0.9, 2.0]))
    polynomial = np.append(np.poly([*poles, *poles.conj()]).real, 0)
    log_envelope = -2 * np.log(np.abs(np.fft.rfft(polynomial, ANALYSIS.fft_size)))[None]
    angles = np.angle([*np.roots(polynomial + polynomial[::-1]), *np.roots(polynomial - polynomial[::-1])])
    lsf = compute_lsf(log_envelope, 6)
    np.testing.assert_allclose(lsf[0], np.sort(angles[(angles > 1e-6) & (angles < np.pi - 1e-6)]), atol=1e-3)
    np.testing.assert_allclose(convert_lsf_to_mcep(lsf, ANALYSIS), ANALYSIS.compute_mcep(log_envelope), atol=5e-3)


@given(arrays(float, (3, 16), elements=st.floats(-5, 5)))
def test_stabilised_lsf_are_strictly_increasing(lsf):
    assert (np.diff(stabilise_lsf(lsf), prepend=0, append=np.pi) > 0.009).all()


def test_high_order_lsf_match_linear_prediction_on_upsampled_speech():
    analysis = choose_analysis(AnalysisConfig(), 48000)
    features = analyse_audio(
        Audio(read_audio(UTTERANCE).resample_to(48000), 48000), analysis, PROFILE, keep_envelope=True
    )
    log_envelope = features.compute_log_envelope().astype(float)
    power = np.exp(log_envelope - log_envelope.max(axis=1, keepdims=True))
    correlations = np.fft.irfft(power)[:, :41] * (1 + 1e-9 * np.eye(41)[0])
    polynomials = np.array([[1, *-solve_toeplitz(row[:-1], row[1:])] for row in correlations])
    expected = analysis.compute_mcep(-2 * np.log(np.abs(np.fft.rfft(polynomials, analysis.fft_size))))
    assert np.median(np.abs(convert_lsf_to_mcep(compute_lsf(log_envelope, 40), analysis) - expected)) < 0.01
