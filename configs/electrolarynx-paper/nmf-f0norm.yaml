# The system NMF+F0 norm of Li et al., "Mandarin Electrolaryngeal Voice Conversion with
# Combination of Gaussian Mixture Model and Non-negative Matrix Factorization".
backend: nmf-gmm
electrolarynx:
  spectrum: nmf
  pitch: normalised
  energy: false
  context: false
  dictionary: learned
  atoms: 100
conversion:
  postfilter: 0
