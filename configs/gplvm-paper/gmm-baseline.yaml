# The baseline of Sun et al.: an unregularised frame-wise joint GMM on line spectral frequencies.
# The best value of gmm.mixtures depends on the amount of training data.
backend: gmm
spectrum: {representation: lsf, lsf_order: 16, voiced_only: true}
gmm: {mixtures: 2, iterations: 50, regularised: false, trajectory: false}
conversion: {postfilter: 0}
