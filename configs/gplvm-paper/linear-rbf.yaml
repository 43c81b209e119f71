# The GP-LVM with the settings of Sun et al. and the linear-rbf kernel.
# This preset reproduces the paper. The default settings give better audio quality.
backend: gplvm
spectrum: {representation: lsf, lsf_order: 16, voiced_only: true}
gplvm:
  kernel: linear-rbf
  style_dimensions: 3
  content_dimensions: 3
  inducing_points: null
  rounds: 5
  steps: 10
  inference: best-point
  trajectory: false
conversion: {postfilter: 0}
