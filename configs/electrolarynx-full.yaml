# The learned mapping at full weight. It has the lowest spectral distortion, but with about a dozen
# training pairs most words become unintelligible.
backend: nmf-gmm
conversion:
  likeness: 1
