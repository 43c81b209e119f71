# The GP-LVM as Sun et al. set it, with the dual-rbf kernel. For reproducing the paper: the default sounds better.
backend: gplvm
spectrum: {representation: lsf, lsf_order: 16, voiced_only: true}
gplvm:
  kernel: dual-rbf
  style_dimensions: 3
  content_dimensions: 3
  inducing_points: null
  rounds: 5
  steps: 10
  inference: best-point
  trajectory: false
conversion: {postfilter: 0}
